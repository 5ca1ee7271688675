// The buffers that callers pass to the engine, and the requests that it gives them back.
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

// Entries and eager payloads are numbered from just below the wrap of their 32 bits on the wire, so
// that every test crosses it. Where an entry's number is kept in 64 bits, it never wraps.
inline constexpr auto kFirstEntry = near_wrap<std::uint32_t>(40);
inline constexpr auto kFirstEager = near_wrap<std::uint32_t>(10);

// The most eager messages that a sender may have sent without having seen their grants.
inline constexpr unsigned kMaxUnbound = 16;

struct Buffer {
  std::span<std::byte> bytes;
  std::int32_t tag;
  const Memory* memory;  // Ignored when `bytes` is empty.

  bool registered() const { return bytes.empty() || (memory && memory->contains(bytes)); }
  bool on_gpu() const { return !bytes.empty() && memory->on_gpu; }
};

struct Request : ListItem<> {
  bool done() const { return pending == 0 || done_early; }

  Connection* connection;
  // What is unfinished: a send's stripes or packet, a receive's buffers, or a flush's reads. The
  // request is done at zero.
  Published<std::uint32_t> pending;
  std::uint32_t count;  // How many elements of `sizes` are used. Zero for a flush.
  Poller poller;
  std::uint8_t profiled = 0;  // A bit for each of `profiler_events` that is open.
  // True for a send that counts as done although `pending` may not be zero: see Send::copy.
  bool done_early = false;
  std::array<std::uint32_t, kMaxGroup> sizes;
  std::array<void*, kMaxGroup> profiler_events;
  [[no_unique_address]] trace::TraceState<RequestTrace> trace_state;
};

}  // namespace weft::engine
