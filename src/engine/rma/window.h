// Memory that every rank of a group has registered, in the same turn.
#pragma once

#include <vector>

#include "engine/transport.h"

namespace weft::rma {

class Team;

// How this CPU reaches a window.
class SignalWords {
 public:
  virtual ~SignalWords() = default;

  virtual std::uint64_t size() const = 0;  // In bytes, from the window's start.
  // Makes a word ready for `add`, until the next call. False if the CPU cannot reach it.
  virtual bool reach(std::uint64_t /*offset*/) { return true; }
  // Whoever sees the sum also sees all that had arrived in the same kind of memory.
  virtual void add(std::uint64_t offset, std::uint64_t value) = 0;
  // Makes all that has arrived on the window's GPU visible there.
  virtual void flush() = 0;
};

constexpr bool fits(std::uint64_t offset, std::uint64_t size, std::uint64_t limit) {
  return offset <= limit && size <= limit - offset;
}
constexpr bool is_word(std::uint64_t offset, std::uint64_t limit) {
  return offset % sizeof(std::uint64_t) == 0 && fits(offset, sizeof(std::uint64_t), limit);
}

struct Window {
  // What we know of one rank's share.
  struct Part {
    enum class State : std::uint8_t { awaited, open, refused, revoked };
    State state = State::awaited;
    RailMask rails = 0;
    RemoteAddr start{};
    std::uint64_t size = 0, signal_bytes = 0;
    std::uint64_t last_use = 0;  // Our operations to that rank, up to the latest that touches it.
    RailKeys keys{};
  };

  Team& team;
  const std::uint32_t id;
  std::vector<Part> parts;
  // Ours, while it is registered.
  const engine::Memory* memory = nullptr;
  SignalWords* words = nullptr;
  bool withdrawn = false;
};

}  // namespace weft::rma
