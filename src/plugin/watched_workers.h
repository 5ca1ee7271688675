// An inquiry's access to the process's workers: what they see of their peers, what their links
// carry, and their means to send a message. The caller serialises all calls.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "diagnosis/observation.h"
#include "engine/peer/observer.h"

namespace weft::plugin {

class Worker;

class WatchedWorkers {
 public:
  void watch(Worker& worker, std::vector<std::string> nics);
  void forget(const Worker& worker);

  // Gives one contact for each other process. Sets `moved` if a message has moved since the last
  // call. A worker whose lock stays busy is described as it was last seen.
  std::vector<diagnosis::Contact> contacts(ProcessId self, bool& moved);
  // Queues a message, to go by the worker that had waited longest for that process at the last
  // contacts(). It is dropped if no worker was connected to that process then.
  void send(ProcessId to, std::string_view message);
  void flush();

  void start_measuring(Time now);
  // Notes which links have data to deliver. It does nothing unless they are being measured.
  void sample(Time now);
  std::vector<diagnosis::Link> stop_measuring(Time now);

 private:
  struct Watched {
    Worker* worker;
    std::vector<std::string> nics;  // Indexed by rail.
    std::uint64_t advances = 0;
    std::vector<engine::PeerView> peers{};
    std::vector<std::pair<wire::WorkerId, std::string>> unsent{};
    // What had been sent to each peer when the measuring began, and how long each rail was busy
    // since.
    std::map<wire::WorkerId, engine::PeerView> sent_before{};
    std::map<std::pair<wire::WorkerId, unsigned>, Duration> busy{};
  };

  std::vector<Watched> watched_;
  std::map<ProcessId, std::pair<const Worker*, wire::WorkerId>> routes_;
  bool measuring_ = false;
  Time measuring_since_{}, sampled_at_{};
};

}  // namespace weft::plugin
