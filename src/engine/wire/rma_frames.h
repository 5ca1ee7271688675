// The frames for puts, gets and signals. docs/internals/protocol.md explains each field.
#pragma once

#include "engine/wire/frames.h"

namespace weft::wire {

// A put's immediate carries an action code in its generation field, which tells the target what to
// do once the bytes are in place. Each code from kFirstCachedSignal up names a signal that an
// earlier RmaCommand told the target to cache.
inline constexpr std::uint8_t kNoEffect = 0, kCommandFollows = 1, kAnswersGet = 2,
                              kFirstCachedSignal = 3;
inline constexpr unsigned kCachedSignals = WriteImmediate::Generation::max + 1 - kFirstCachedSignal;

// What the target does once an operation's bytes are in place.
struct Effect {
  enum class Action : std::uint32_t { none, signal, get, answer };
  Action action = Action::none;
  std::uint32_t window = 0;
  std::uint64_t offset = 0;
  std::uint64_t value = 0;  // For a signal, the amount to add. For a get, the number of bytes.
  // `reply_offset` and `reply_window` say where the answer to a get must be written.
  std::uint64_t reply_offset = 0;
  std::uint32_t reply_window = 0;
  std::uint32_t unused = 0;

  bool signals() const { return action == Action::signal; }
  bool operator==(const Effect&) const = default;
};

// Gives the effect of one operation, whose action code is kCommandFollows.
struct RmaCommand {
  Kind kind = Kind::rma_command;
  // The action code under which the target should cache this effect, or kNoEffect for none.
  std::uint8_t cache_as;
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint64_t operation;
  // Zero if the operation consists of this frame alone.
  std::uint64_t with_write;
  Effect effect;
};

// Tells the origin how many of its operations the target has retired.
struct RmaAck {
  Kind kind = Kind::rma_ack;
  std::uint8_t unused = 0;
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint64_t retired;
};

// Describes the author's part of a window, so that the reader can write to it.
struct WindowInfo {
  Kind kind = Kind::window_info;
  std::uint8_t refused;  // Set if the rank could not register its memory.
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint32_t window;
  std::uint32_t depth;  // How many of the reader's operations may be unretired at once.
  RemoteAddr start;
  std::uint64_t size;
  std::uint64_t signal_bytes;  // How many bytes, from the part's start, may hold signals.
  RailKeys keys;
};

// Tells an origin that the target is deregistering its part of a window.
struct Revoke {
  Kind kind = Kind::revoke;
  std::uint8_t unused = 0;
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint32_t window;
};

// Answers a Revoke. Only the origin's first `operations` operations can touch the window.
struct RevokeAck {
  Kind kind = Kind::revoke_ack;
  std::uint8_t unused = 0;
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint32_t window;
  std::uint32_t padding = 0;
  std::uint64_t operations;
};

}  // namespace weft::wire
