// The messages of an inquiry. docs/internals/inquiry.md says when each is sent.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "diagnosis/finding.h"

namespace weft::diagnosis {

// What a process tells each neighbour of itself, twice in a round.
struct Status {
  static constexpr unsigned kMostPositions = 24;

  std::span<const Position> positions() const {
    return std::span(all_positions).first(std::min<unsigned>(position_count, kMostPositions));
  }

  ProcessName name;
  std::uint32_t awaits_recipient_ms = 0;  // How long it has waited for this message's recipient.
  std::uint8_t waits = 0;                 // Set if it waits for any process over the network.
  std::uint8_t measures = 0;              // Set if the round is to measure rates, for `weft why`.
  std::uint8_t is_second = 0;
  std::uint8_t position_count = 0;
  std::array<Position, kMostPositions> all_positions{};
};

// A History as it is sent. Hosts' clocks differ, so it gives ages in place of times.
struct SentHistory {
  struct Entry {
    Collective collective;
    std::uint64_t age_us = 0;
  };

  static SentHistory of(std::uint64_t communicator, const History& history, Time now);
  History as_of(Time now) const;

  std::uint64_t communicator = 0, first = 0, count = 0;
  std::array<Entry, History::kLength> entries{};
};

// The fastest link that has been measured anywhere in the job, which the others are compared with.
struct BestLink {
  std::uint64_t rate = 0;           // In bytes a second.
  std::uint64_t transfer_size = 0;  // The mean size of its transfers.
};

struct Message {
  static constexpr std::size_t kLargest = 1000;

  std::string encode() const;
  static std::optional<Message> decode(std::string_view bytes);

  std::uint32_t round;
  std::variant<Status, SentHistory, Finding, BestLink> body;
};

}  // namespace weft::diagnosis
