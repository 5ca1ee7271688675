// Writes numbers for a person to read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace weft::tool::output {

enum class Rounding : std::uint8_t {
  // A value below 100 that is not whole gets one decimal, and any other value gets none: "1.5 KiB",
  // "2 KiB", "1010 KiB".
  one_decimal,
  // A value gets three digits: "1.50 KiB", "2.00 KiB", "0.99 MiB". A value in the smallest unit is
  // written as a whole number instead.
  three_digits
};

// Writes `value` with the first of `units` in which it is below `step`, or has at most three digits
// under Rounding::three_digits. If there is no such unit, the last is used. `value` is in the first
// unit, and each later unit is `step` times the one before. A unit may be empty, for a plain count.
std::string scaled(double value, double step, std::initializer_list<std::string_view> units,
                   Rounding rounding);

std::string with_decimals(double value, int decimals);

// Writes a count and a noun that agrees with it, such as "1 rail" or "4 rails".
std::string counted(std::size_t count, std::string_view noun);

}  // namespace weft::tool::output
