// The thread that answers peers while NCCL is not calling. Transfers never wait for it.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace weft::plugin {

class Worker;

// Runs only while it has workers, since before ABI v11 nothing else says when to stop.
class Backstop {
 public:
  explicit Backstop(bool enabled) : enabled_(enabled) {}

  void watch(Worker& worker);
  void forget(Worker& worker);  // On return, the thread no longer uses it.

 private:
  struct Watched {
    Worker* worker;
    std::uint32_t passes;
  };

  void run();
  static bool visit(Watched& watched);
  void stop();

  std::mutex control_;  // Serialises starting and stopping; the thread never takes it.
  bool enabled_;
  std::thread thread_;

  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::vector<Watched> watched_;
};

}  // namespace weft::plugin
