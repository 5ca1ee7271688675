// The NCCL communicators of this process, and the collectives that it has entered in each. Weft's
// profiler plugin writes them, and inquiries read them. Thread-safe.
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <thread>

#include "common/stats/snapshot.h"
#include "diagnosis/observation.h"

namespace weft::diagnosis {

// One rank of a communicator.
class Communicator {
 public:
  // The strings are NCCL's own, which last as long as the communicator.
  struct Call {
    const char *function, *type;
    std::uint64_t count;
    int root;
  };

  // `ranks` is zero if NCCL does not say. A communicator is ignored until it has been named.
  void name(std::uint64_t id, int rank, int ranks);
  // Records a call of the application.
  void enter(const Call& call, Time now);
  // Records a launch, with NCCL's number for it among the launches of that function. Before 2.28
  // NCCL reports no calls. It also reports a CUDA graph's launches, but only on some ranks, with a
  // number that does not advance, and on a thread of CUDA's. Counts are not compared after those.
  void launch(const Call& call, std::uint64_t sequence, Time now);

 private:
  friend class Communicators;
  static constexpr std::size_t kRemembered = 512;
  struct Entry {
    Call call;
    Time at;
  };

  void append(const Call& call, Time now);

  mutable std::mutex mutex_;
  stats::Communicator facts_;
  bool named_ = false;
  std::vector<Entry> entries_ = std::vector<Entry>(kRemembered);  // Indexed by number, modulo size.
  std::vector<std::pair<const char*, std::uint64_t>> sequences_;  // The latest of each function.
  std::vector<std::thread::id> launchers_;
  bool has_graphs_ = false;
  bool may_have_graphs_ = false;  // True if the latest launch was the first on its thread.
};

class Communicators {
 public:
  // The process's own. They are never destroyed, because NCCL may call while the process exits.
  static Communicators& own();

  Communicator& open();
  void close(const Communicator& communicator);

  // Records whether the process's latest call was a send or a receive, which are not counted.
  void note_call(bool is_send_or_receive) {
    last_was_send_or_receive_.store(is_send_or_receive, std::memory_order_relaxed);
  }
  bool last_was_send_or_receive() const { return last_was_send_or_receive_; }
  // Records that NCCL may no longer report every collective, so that counts are never compared
  // again.
  void distrust_counts() { distrusted_ = true; }

  std::vector<stats::Communicator> list() const;
  // One for each communicator with several ranks, the most recently used first. If the process has
  // several ranks in a communicator, the one that has entered the fewest collectives stands for it.
  std::vector<Position> positions() const;
  History history(std::uint64_t communicator, std::uint64_t last) const;

 private:
  mutable std::mutex mutex_;
  std::list<Communicator> all_;
  std::atomic<bool> last_was_send_or_receive_ = false, distrusted_ = false;
};

}  // namespace weft::diagnosis
