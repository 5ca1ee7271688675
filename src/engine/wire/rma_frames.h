// The frames of puts, gets and signals. docs/internals/protocol.md explains each field.
#pragma once

#include "engine/wire/frames.h"

namespace weft::wire {

// A put's immediate has a cue in place of the generation. The values from kFirstStanding up each
// name an effect that an earlier Order left standing.
inline constexpr std::uint8_t kNoEffect = 0, kCommandFollows = 1, kAnswersGet = 2, kFirstCachedSignal = 3;
inline constexpr unsigned kCachedSignals = WriteImmediate::Generation::max + 1 - kFirstCachedSignal;

// What the target does once an operation's bytes are in place.
struct Effect {
  enum class Action : std::uint32_t { none, signal, get, answer };
  Action action = Action::none;
  std::uint32_t window = 0;
  std::uint64_t offset = 0;
  std::uint64_t value = 0;  // To add, or for a get how many bytes.
  std::uint64_t reply_offset = 0;
  std::uint32_t reply_window = 0;
  std::uint32_t unused = 0;

  bool signals() const { return action == Action::signal; }
  bool operator==(const Effect&) const = default;
};

struct RmaCommand {
  Kind kind = Kind::rma_command;
  std::uint8_t cache_as;  // A cue, or kNoEffect.
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint64_t operation;
  std::uint64_t with_write;
  Effect effect;
};

struct RmaAck {
  Kind kind = Kind::rma_ack;
  std::uint8_t unused = 0;
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint64_t retired;
};

// One rank's part of a window.
struct WindowInfo {
  Kind kind = Kind::window_info;
  std::uint8_t refused;  // It could not register its memory.
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint32_t window;
  std::uint32_t depth;  // How many operations may be unretired.
  RemoteAddr start;
  std::uint64_t size;
  std::uint64_t signal_bytes;  // How much of it may hold signals.
  RailKeys keys;
};

struct Revoke {
  Kind kind = Kind::revoke;
  std::uint8_t unused = 0;
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint32_t window;
};

// None after the first `operations` will touch that window.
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
