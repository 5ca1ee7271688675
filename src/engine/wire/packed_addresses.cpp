// Packs and unpacks the addresses in a connection handle.
#include "engine/wire/packed_addresses.h"

#include <bit>
#include <cassert>

namespace weft::wire {
namespace {

static_assert(sizeof(Address) == 32 && kMaxRails <= 8, "the masks have a bit for each");

void for_each_bit(std::uint32_t mask, auto visit) {
  for (; mask != 0; mask &= mask - 1) visit(static_cast<unsigned>(std::countr_zero(mask)));
}

std::uint32_t differences(const Address& a, const Address& b) {
  std::uint32_t mask = 0;
  for (unsigned at = 0; at < a.bytes.size(); ++at) {
    if (a.bytes[at] != b.bytes[at]) mask |= 1U << at;
  }
  return mask;
}

bool fits(const PackedAddresses& packed) {
  return std::popcount(packed.shared) +
             std::popcount(packed.present) * std::popcount(packed.varying) <=
         std::ssize(packed.bytes);
}

}  // namespace

std::optional<PackedAddresses> pack(std::span<const Address> addresses) {
  assert(addresses.size() <= kMaxRails);
  PackedAddresses packed{};
  Address first;
  for (unsigned rail = 0; rail < addresses.size(); ++rail) {
    if (addresses[rail] == Address{}) continue;
    if (packed.present == 0) {
      first = addresses[rail];
    } else {
      packed.varying |= differences(first, addresses[rail]);
    }
    packed.present |= 1U << rail;
  }
  packed.shared = differences(first, {}) & ~packed.varying;
  if (!fits(packed)) return {};

  std::size_t next = 0;
  for_each_bit(packed.shared, [&](unsigned at) { packed.bytes[next++] = first.bytes[at]; });
  for_each_bit(packed.present, [&](unsigned rail) {
    for_each_bit(packed.varying,
                 [&](unsigned at) { packed.bytes[next++] = addresses[rail].bytes[at]; });
  });
  return packed;
}

std::optional<std::array<Address, kMaxRails>> unpack(const PackedAddresses& packed,
                                                     unsigned count) {
  if (count > kMaxRails || !fits(packed)) return {};
  std::size_t next = 0;
  Address shared;
  for_each_bit(packed.shared, [&](unsigned at) { shared.bytes[at] = packed.bytes[next++]; });
  std::array<Address, kMaxRails> addresses;
  for_each_bit(packed.present, [&](unsigned rail) {
    addresses[rail] = shared;
    for_each_bit(packed.varying,
                 [&](unsigned at) { addresses[rail].bytes[at] = packed.bytes[next++]; });
  });
  if (pack(std::span(addresses).first(count)) != packed) return {};
  return addresses;
}

}  // namespace weft::wire
