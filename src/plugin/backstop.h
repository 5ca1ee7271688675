// The backstop: a thread that runs progress passes on workers that NCCL is not calling, so that
// their peers still get answers. No ordinary transfer waits for it.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace weft::plugin {

class Worker;

// The thread runs only while some worker is open, because before ABI v11 no call from NCCL says
// when to stop it.
class Backstop {
 public:
  explicit Backstop(bool enabled) : enabled_(enabled) {}

  void watch(Worker& worker);
  void forget(Worker& worker);  // On return, the thread no longer uses the worker.

 private:
  struct Watched {
    Worker* worker;
    // The engine's count of progress passes at the end of the last visit.
    std::uint32_t passes;
    std::uint32_t closes_answered = 0;  // Engine::closes_answered() at the last visit.
    unsigned quick_visits = 0;          // The quick visits that are left after an answered Close.
  };

  void run();
  static bool visit(Watched& watched);
  void stop();

  // Serialises starting and stopping the thread, which never takes this mutex itself.
  std::mutex control_;
  bool enabled_;
  std::thread thread_;

  // Guards the members below. The thread holds it while it visits the workers.
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::vector<Watched> watched_;
};

}  // namespace weft::plugin
