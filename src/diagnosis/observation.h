// What a process can see by itself, which is the raw material of an inquiry.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/deadline.h"
#include "common/process_name.h"

namespace weft::diagnosis {

// A wait, or a time without any activity, is evidence only once it has lasted this long.
inline constexpr std::chrono::seconds kSettled{2};

// The arguments of a collective that must be the same on every rank.
struct Collective {
  FixedText<14> function, type;  // As NCCL spells them: "AllReduce" and "ncclFloat32".
  std::int32_t root = 0;
  std::uint64_t count = 0;
  bool operator==(const Collective&) const = default;
};

// A run of the collectives that one rank has entered. A communicator's are numbered from 1.
struct History {
  static constexpr unsigned kLength = 16;
  struct Entry {
    Collective collective;
    Time entered_at;
  };

  const Entry* find(std::uint64_t number) const {
    return number >= first && number - first < entries.size() ? &entries[number - first] : nullptr;
  }

  std::uint64_t first = 0;  // The number of the first entry.
  std::vector<Entry> entries;
};

// How far a process has come in one communicator.
struct Position {
  std::uint64_t communicator = 0;
  std::uint64_t entered = 0;  // How many collectives it has entered.
  std::int32_t rank = 0;      // Its rank in that communicator.
  std::uint32_t counted = 0;  // Zero if `entered` cannot be compared with another rank's.
};

// Another process that this one can send messages to.
struct Contact {
  enum class State : std::uint8_t {
    running,
    stopped,  // A process of this host that a signal or a debugger has stopped.
    ended,    // A process of this host that has ended without leaving its communicators.
    closed,   // Every connection to it has failed, or has lost its other end.
  };

  ProcessName name;
  bool on_this_host = false;
  State state = State::running;
  Duration awaited{};        // How long the most stalled connection to it has waited.
  bool undelivered = false;  // True if that connection waits for its own data to be delivered.
  bool silent = false;       // True if it does not answer keepalives on that connection's path.
};

struct Observation {
  Duration longest_wait() const {
    Duration longest{};
    for (const Contact& contact : contacts) longest = std::max(longest, contact.awaited);
    return longest;
  }

  ProcessName self;
  FixedText<64> job;  // Empty unless a launcher has named the job.
  // True if no other process on this host uses Weft, so that this one cannot be waiting over
  // NVLink.
  bool alone = true;
  bool last_call_was_send_or_receive = false;  // An all-to-all counts as one.
  Duration quiet{};  // The time since this process last moved a message or entered a collective.
  std::vector<Contact> contacts;
  std::vector<Position> positions;  // The communicator that was used last comes first.
};

// What one rail has carried to one peer while it was watched.
struct Link {
  ProcessName peer;
  FixedText<32> nic;
  std::uint8_t rail = 0;
  bool marked_slow = false;  // True if the engine gives it less data than the device's other rails.
  std::uint64_t bytes = 0, transfers = 0;
  Duration watched{};
  Duration busy{};  // The part of `watched` in which it had data to deliver.
};

}  // namespace weft::diagnosis
