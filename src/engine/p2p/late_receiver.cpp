// How a Sender tells from its waits for grants that its receiver is late, so that messages for a
// GPU gain by going eagerly.
#include "engine/p2p/sender.h"

namespace weft::engine {
namespace {

// A message that waits more than one hop for its grant was ready before its receive was posted, and
// would have gained by going eagerly. An EFA hop takes about 16 us. One such wait proves little,
// because the first message of every collective may have one.
constexpr std::chrono::microseconds kOverOneHop{20};
// A message that has waited this long goes eagerly itself. If its grant is just about to come, that
// costs one hop, which is little beside such a wait.
constexpr std::chrono::microseconds kLongWait{100};

}  // namespace

// While the worker has writes in flight, a wait may come from the load and not from a late
// receiver, and eager sends would add to that load.
bool Sender::has_waited_long() const {
  return pools_.load == 0 && refused_at_ == counters.messages &&
         waited(pools_.clock.now()) >= kLongWait;
}

// Takes note of how long the message that is starting has waited for its grant.
void Sender::judge_wait(Duration wait) {
  if (wait < kOverOneHop) return;
  if ((wait >= kLongWait && pools_.load == 0) || counters.messages == after_wait_) {
    receiver_is_late_ = true;
    goes_at_once_ = counters.messages + 1;
  }
  after_wait_ = counters.messages + 1;
}

}  // namespace weft::engine
