#pragma once

#include <concepts>
#include <type_traits>

namespace weft {

// Order for counters that wrap.
template <std::unsigned_integral T>
constexpr bool precedes(T a, T b) {
  return static_cast<std::make_signed_t<T>>(a - b) < 0;
}

// Counters start just short of wrapping, so that no fault can wait hours to show.
template <std::unsigned_integral T>
constexpr T near_wrap(unsigned steps) {
  return static_cast<T>(T{0} - steps);
}

}  // namespace weft
