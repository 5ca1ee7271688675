// The thread that answers `weft stats`, `weft why` and `weft drill`. It takes a snapshot only when
// the tool asks for one.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "common/stats/drill.h"
#include "common/stats/snapshot.h"
#include "common/unique_fd.h"

namespace weft::stats {

class Publisher {
 public:
  // What the thread asks of its process.
  struct Source {
    std::function<Identity()> identity;
    std::function<Snapshot()> take_snapshot;
    std::function<void(const DrillRequest&)> begin_drill;
    std::function<void(std::uint64_t request)> ask_why;
  };

  explicit Publisher(Source source);
  ~Publisher();

 private:
  void run();
  void write_identity() const noexcept;
  void answer(std::uint64_t query) const noexcept;
  std::optional<DrillRequest> take_drill_request() const;

  const Source source_;
  const UniqueFd memfd_, drill_memfd_;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace weft::stats
