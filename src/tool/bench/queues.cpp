// Completes receives into GPU memory, each of which needs a flush after it arrives.
#include "tool/bench/queues.h"

#include <algorithm>

#include "common/format.h"

namespace weft::bench {

void throw_wrong_size(int peer, std::size_t sent, int reported) {
  throw std::runtime_error(
      formatted("rank {} sent {} bytes, but the plugin's test reported {}", peer, sent, reported));
}

// Tests the oldest receive that was not yet known to have arrived, and returns true if it has
// arrived. In that case iflush is called, unless the messages were empty, and the flush's request
// replaces the receive's in the queue. As in NCCL, later receives are tested while the flush runs.
bool ReceiveQueue::flush_next_arrival() {
  const std::size_t next = completed() + flushing_;
  if (next == posted()) return false;
  auto& [room, sizes] = arrival_at(next);
  loader::Request*& request = request_at(next);
  sizes.fill(-1);
  if (!is_done(request, sizes.data())) return false;

  cut(room);
  bool empty = true;
  for (std::size_t i = 0; i < group_; ++i) {
    std::span<std::byte>& bytes = buffers_[i].bytes;
    bytes = bytes.first(std::min<std::size_t>(std::max(sizes[i], 0), bytes.size()));
    empty &= bytes.empty();
  }
  request = nullptr;
  if (!empty)
    require("iflush", plugin_.iflush(comm_, std::span(buffers_).first(group_), request), peer_);
  ++flushing_;
  return true;
}

bool ReceiveQueue::complete_after_flush(std::size_t expected_bytes) {
  const bool arrived = flush_next_arrival();
  if (flushing_ == 0) return false;
  loader::Request* flush = request_at(completed());
  if (flush != nullptr && !is_done(flush, nullptr)) return arrived;
  check(arrival_at(completed()).sizes, expected_bytes);
  --flushing_;
  pop();
  return true;
}

}  // namespace weft::bench
