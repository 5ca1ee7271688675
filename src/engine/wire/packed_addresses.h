// Several addresses in little room, by leaving out what they share.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "common/address.h"
#include "common/limits.h"

namespace weft::wire {

// An address of all zeros takes no room. A bit of `shared` or `varying` stands for a position in an
// address; where neither is set, every address has a zero.
struct PackedAddresses {
  std::uint32_t shared;  // All that are present have this byte alike.
  std::uint32_t varying;
  std::uint8_t present;             // A bit for each address that is not all zeros.
  std::array<std::byte, 55> bytes;  // The shared ones, then each present address's own, then zeros.

  bool operator==(const PackedAddresses&) const = default;
};

// Nothing if they do not fit. One always does.
std::optional<PackedAddresses> pack(std::span<const Address> addresses);

// Nothing unless `pack` makes exactly this of `count` addresses. Those after them are all zeros.
std::optional<std::array<Address, kMaxRails>> unpack(const PackedAddresses& packed, unsigned count);

}  // namespace weft::wire
