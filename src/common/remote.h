// Types for a peer's memory. A remote address is a number that can be offset and sliced, but never
// dereferenced.
#pragma once

#include <array>
#include <cassert>
#include <cstdint>

#include "common/limits.h"

namespace weft {

enum class RemoteAddr : std::uint64_t {};
enum class RemoteKey : std::uint64_t {};
using RailKeys = std::array<RemoteKey, kMaxRails>;
// Stands in for the key on a rail where the memory is not registered.
inline constexpr RemoteKey kNoKey{UINT64_MAX};

constexpr RemoteAddr operator+(RemoteAddr address, std::uint64_t offset) {
  return RemoteAddr{static_cast<std::uint64_t>(address) + offset};
}

struct RemoteSpan {
  RemoteAddr start;
  std::uint32_t size;

  constexpr RemoteSpan slice(std::uint32_t offset, std::uint32_t length) const {
    assert(offset <= size && length <= size - offset);
    return {start + offset, length};
  }
};

}  // namespace weft
