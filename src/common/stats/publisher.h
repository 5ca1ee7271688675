// The thread that answers `weft stats`. It takes a snapshot only when the tool asks for one.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "common/stats/snapshot.h"
#include "common/unique_fd.h"

namespace weft::stats {

class Publisher {
 public:
  explicit Publisher(std::function<Snapshot()> take_snapshot);
  ~Publisher();

 private:
  void run();
  void answer(std::uint64_t query) const noexcept;

  const std::function<Snapshot()> take_snapshot_;
  const UniqueFd memfd_;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace weft::stats
