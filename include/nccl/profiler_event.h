// The data that Weft gives an NCCL profiler plugin with each ncclProfileNetPlugin event.
#pragma once

#include <cstdint>

namespace weft::abi {

// The id of Weft's profiler events. The upper 16 bits say that the event is Weft's, and the lower
// 16 give the version of ProfilerEvent.
inline constexpr std::int64_t kProfilerEventId = 'W' << 16 | 1;

// Describes one send or receive, when it starts and again when it stops. The struct is valid only
// during the callback that it is passed to.
struct ProfilerEvent {
  // 1 for a send, and 0 for a receive.
  std::uint8_t sending;
  std::uint8_t tagged;  // 1 for the tagged protocol, and 0 for the write protocol.
  // The number of rails that both ends of the connection have, including any that is down or is
  // only a standby.
  std::uint8_t rails;
  // 1 if the transfer failed. Set only when the event stops.
  std::uint8_t failed;
  std::int32_t tag;          // NCCL's tag when the event starts, and 0 when it stops.
  std::uint64_t connection;  // An id that both ends of the connection share.
  // The size of the message in bytes. When a receive starts, this is the capacity of its buffer.
  // When a failed transfer stops, it is 0.
  std::uint64_t bytes;
  const char* peer;  // The remote process, as "host:pid" or "host:pid (rank 5)".
};

}  // namespace weft::abi
