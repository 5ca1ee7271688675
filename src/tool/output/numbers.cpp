// Chooses the unit and the decimals with which a number is printed.
#include "tool/output/numbers.h"

#include <cmath>

#include "common/format.h"

namespace weft::tool::output {

std::string scaled(double value, double step, std::initializer_list<std::string_view> units,
                   Rounding rounding) {
  // With Rounding::three_digits, the unit changes at 999.5, and a decimal is dropped at 9.995 and
  // at 99.95, because from those values rounding would print a fourth digit.
  const double too_large = rounding == Rounding::three_digits ? 999.5 : step;
  const auto* unit = units.begin();
  for (; std::abs(value) >= too_large && unit + 1 != units.end(); ++unit) value /= step;
  int decimals = 0;
  if (rounding == Rounding::one_decimal) {
    decimals = value < 100 && value != std::floor(value) ? 1 : 0;
  } else if (unit != units.begin() && std::abs(value) < 99.95) {
    decimals = std::abs(value) < 9.995 ? 2 : 1;
  }
  return formatted("{}{}{}", with_decimals(value, decimals), unit->empty() ? "" : " ", *unit);
}

std::string with_decimals(double value, int decimals) {
  return formatted("{:.{}f}", value, decimals);
}

std::string counted(std::size_t count, std::string_view noun) {
  return formatted("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace weft::tool::output
