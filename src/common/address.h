// The network address of an endpoint, in a form that suits every provider.
#pragma once

#include <array>
#include <compare>
#include <cstddef>

namespace weft {

// An endpoint's address, padded with zeros. EFA needs all 32 bytes; IPv6 needs 28.
struct Address {
  std::array<std::byte, 32> bytes{};
  auto operator<=>(const Address&) const = default;
};

}  // namespace weft
