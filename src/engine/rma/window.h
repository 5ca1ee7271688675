// An RMA window: memory of which every rank in a team has registered one part, in the same
// collective call.
#pragma once

#include <vector>

#include "engine/transport.h"

namespace weft::rma {

class Team;

// The CPU's access to our part of a window, for adding to its signal words.
class SignalWords {
 public:
  virtual ~SignalWords() = default;

  // How many bytes, from the window's start, may hold signals.
  virtual std::uint64_t size() const = 0;
  // Prepares the word at this offset for add(), until reach() is next called. False if the CPU
  // cannot reach that word.
  virtual bool reach(std::uint64_t /*offset*/) { return true; }
  // Adds to a word. Whoever sees the new value also sees all the data that had arrived in the same
  // kind of memory, host or GPU.
  virtual void add(std::uint64_t offset, std::uint64_t value) = 0;
  // Makes all the data that has arrived on the window's GPU visible there.
  virtual void flush() = 0;
};

constexpr bool fits(std::uint64_t offset, std::uint64_t size, std::uint64_t limit) {
  return offset <= limit && size <= limit - offset;
}
constexpr bool is_word(std::uint64_t offset, std::uint64_t limit) {
  return offset % sizeof(std::uint64_t) == 0 && fits(offset, sizeof(std::uint64_t), limit);
}

struct Window {
  // What we know of one rank's part.
  struct Part {
    enum class State : std::uint8_t { awaited, open, refused, revoked };
    State state = State::awaited;
    RailMask rails = 0;
    RemoteAddr start{};
    std::uint64_t size = 0, signal_bytes = 0;
    // How many operations we had issued to that rank when we issued the latest one that touches
    // this part, including that one.
    std::uint64_t last_use = 0;
    RailKeys keys{};
  };

  Team& team;
  const std::uint32_t id;
  // Indexed by rank.
  std::vector<Part> parts;
  // Our own part's memory and signal words. Both are null unless that part is registered.
  const engine::Memory* memory = nullptr;
  SignalWords* words = nullptr;
  // True once we have deregistered our part.
  bool withdrawn = false;
};

}  // namespace weft::rma
