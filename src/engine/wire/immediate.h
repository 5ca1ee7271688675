// The layouts of the 32 immediate bits that travel with every send and every write.
#pragma once

#include <cassert>
#include <cstdint>

#include "common/limits.h"

namespace weft::wire {

inline constexpr std::uint16_t kVersion = 7;

// A field of `Width` bits that starts at bit `Low` of a word.
template <unsigned Low, unsigned Width>
struct Bits {
  static constexpr unsigned end = Low + Width;
  static constexpr std::uint32_t max = (1U << Width) - 1;
  static constexpr std::uint32_t get(std::uint32_t word) { return (word >> Low) & max; }
  static constexpr std::uint32_t put(std::uint32_t value) {
    assert(value <= max);
    return value << Low;
  }
};

// Names a slot of one of a connection's rings. The default value names none.
struct Place {
  static constexpr unsigned kRings = 2, kSlots = 8;

  constexpr Place() = default;
  constexpr explicit Place(std::uint8_t encoded) : code(encoded) {}
  constexpr Place(unsigned ring, unsigned slot)
      : code(static_cast<std::uint8_t>(kRings * kSlots + ring * kSlots + slot)) {}

  constexpr explicit operator bool() const { return code != 0; }
  constexpr unsigned ring() const { return code / kSlots % kRings; }
  constexpr unsigned slot() const { return code % kSlots; }
  bool operator==(const Place&) const = default;

  std::uint8_t code = 0;
};

// The contents of WriteImmediate::entry in a write under a standing grant. Such a write says where
// it has landed, because the receiver may not have posted its entry yet.
struct StandingEntry {
  using Number = Bits<0, 5>;
  using Slot = Bits<Number::end, 3>;
  using Ring = Bits<Slot::end, 1>;
  // A standing grant reaches at most this far beyond the receiver's oldest unretired entry.
  static constexpr unsigned kWindow = (Number::max + 1) / 2;

  static constexpr std::uint32_t pack(std::uint32_t entry, Place place) {
    return Ring::put(place.ring()) | Slot::put(place.slot()) | Number::put(entry & Number::max);
  }
  static constexpr Place place_of(std::uint32_t packed) {
    return {Ring::get(packed), Slot::get(packed)};
  }
};

// Tells the receiver which stripe of which entry a write carries. `connection` is the receiver's
// id, `entry` holds the low bits of the entry's number, and `last` marks the message's highest
// stripe. `generation` holds the generation of the receiver's id, plus kStanding if `entry` is a
// StandingEntry. For a put it holds an action code instead.
struct WriteImmediate {
  std::uint32_t connection, generation, entry, stripe;
  bool last;

  static constexpr std::uint32_t kGenerations = 8, kStanding = kGenerations;

  using Last = Bits<0, 1>;
  using Stripe = Bits<Last::end, 3>;
  using Entry = Bits<Stripe::end, 9>;
  using Generation = Bits<Entry::end, 4>;
  using Connection = Bits<Generation::end, 15>;
  static_assert(Connection::end == 32, "EFA carries 32 bits");
  static_assert(Connection::max + 1 == kMaxConnections && Stripe::max + 1 == kMaxRails);
  static_assert(StandingEntry::Ring::end == Entry::end - Stripe::end);
  static_assert(Entry::max >= kMaxEntries, "a retired entry must not look like an open one");

  constexpr std::uint32_t pack() const {
    return Connection::put(connection) | Generation::put(generation) | Entry::put(entry) |
           Stripe::put(stripe) | Last::put(last);
  }
  static constexpr WriteImmediate unpack(std::uint32_t word) {
    return {Connection::get(word), Generation::get(word), Entry::get(word), Stripe::get(word),
            Last::get(word) != 0};
  }
  bool operator==(const WriteImmediate&) const = default;
};

// A packet holds an eager payload, which is often empty, and then frames. `payload` is the
// payload's size, and so says where the frames begin.
struct PacketImmediate {
  std::uint32_t payload = 0;
  std::uint32_t version = kVersion;

  using Payload = Bits<0, 16>;
  using Version = Bits<Payload::end, 16>;

  constexpr std::uint32_t pack() const { return Payload::put(payload) | Version::put(version); }
  static constexpr PacketImmediate unpack(std::uint32_t word) {
    return {Payload::get(word), Version::get(word)};
  }
};

}  // namespace weft::wire
