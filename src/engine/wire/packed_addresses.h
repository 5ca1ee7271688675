// Fits several endpoints' addresses into a connection handle, by storing only once the bytes that
// they share.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "common/address.h"
#include "common/limits.h"

namespace weft::wire {

// Each bit of `shared` and `varying` stands for one byte position in an address. Where neither has
// its bit set, every address has a zero. An address of all zeros takes no room.
struct PackedAddresses {
  std::uint32_t shared;  // The positions at which all present addresses have the same nonzero byte.
  // The positions at which the present addresses differ.
  std::uint32_t varying;
  std::uint8_t present;  // A bit for each address that is not all zeros.
  // The shared bytes, then the varying bytes of each present address, and then zeros.
  std::array<std::byte, 55> bytes;

  bool operator==(const PackedAddresses&) const = default;
};

// Gives nothing if the addresses do not fit. A single address always fits.
std::optional<PackedAddresses> pack(std::span<const Address> addresses);

// Gives `count` addresses, followed by addresses of all zeros. Gives nothing unless pack() would
// turn those addresses into exactly `packed`.
std::optional<std::array<Address, kMaxRails>> unpack(const PackedAddresses& packed, unsigned count);

}  // namespace weft::wire
