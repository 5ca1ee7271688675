// What the two ends of a connection have in common.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "common/list.h"
#include "common/serial.h"
#include "engine/connection/connection.h"
#include "engine/p2p/transfer_trace.h"
#include "engine/transport.h"

namespace weft::engine {

inline constexpr auto kFirstEntry = near_wrap<std::uint32_t>(40);
inline constexpr auto kFirstEager = near_wrap<std::uint32_t>(10);

// Eager sends that a sender has not yet seen the grants of.
inline constexpr unsigned kMaxUnbound = 16;

struct Buffer {
  std::span<std::byte> bytes;
  std::int32_t tag;
  const Memory* memory;  // Ignored when `bytes` is empty.

  bool registered() const { return bytes.empty() || (memory && memory->contains(bytes)); }
  bool on_gpu() const { return !bytes.empty() && memory->on_gpu; }
};

struct Request : ListItem<> {
  Connection* connection;
  std::uint32_t pending;  // Transfers of a send, buffers of a receive, or reads of a flush.
  std::uint32_t count;    // Of sizes. A flush has none.
  Poller poller;
  std::uint32_t profiled = 0;  // A bit for each of `profiler_events` that is open.
  std::array<std::uint32_t, kMaxGroup> sizes;
  std::array<void*, kMaxGroup> profiler_events;
  [[no_unique_address]] trace::TraceState<RequestTrace> trace_state;
};

}  // namespace weft::engine
