// Writes the times, sizes and rates that `weft trace` shows.
#pragma once

#include <string>

#include "common/format.h"
#include "tool/output/numbers.h"
#include "tool/trace/intervals.h"

namespace weft::tool::trace {

inline std::string duration(Nanos time) {
  return output::scaled(static_cast<double>(time), 1000, {"ns", "us", "ms", "s"},
                        output::Rounding::three_digits);
}
inline std::string size(std::uint64_t bytes) {
  return output::scaled(static_cast<double>(bytes), 1024, {"B", "KiB", "MiB", "GiB", "TiB"},
                        output::Rounding::three_digits);
}
inline std::string rate(double bytes) {
  return output::scaled(bytes, 1000, {"B/s", "kB/s", "MB/s", "GB/s"},
                        output::Rounding::three_digits);
}
inline std::string share(Nanos part, Nanos whole) {
  return formatted("{:.0f}%",
                   whole > 0 ? 100.0 * static_cast<double>(part) / static_cast<double>(whole) : 0);
}
// Writes an instant as a number of seconds, without the unit.
inline std::string seconds(Nanos time) {
  return formatted("{:.6f}", static_cast<double>(time) / 1e9);
}

}  // namespace weft::tool::trace
