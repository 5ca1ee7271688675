// Serial-number arithmetic, for counters that wrap around.
#pragma once

#include <concepts>
#include <type_traits>

namespace weft {

// Whether counter value `a` comes before `b`. The two must be less than half the type's range
// apart.
template <std::unsigned_integral T>
constexpr bool precedes(T a, T b) {
  return static_cast<std::make_signed_t<T>>(a - b) < 0;
}

// Returns the value that wraps to zero after `steps` increments. Counters start at such a value, so
// that a bug in handling the wrap shows at once and not after hours.
template <std::unsigned_integral T>
constexpr T near_wrap(unsigned steps) {
  return static_cast<T>(T{0} - steps);
}

}  // namespace weft
