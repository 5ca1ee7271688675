// The rates that `weft doctor` measured for each NIC, and how they are shown to a person.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

namespace weft::tool::doctor {

// One NIC's rates in Mbit/s. Each is the best of its measurements, and is empty if none was made.
struct NicRates {
  std::string node, nic;
  std::size_t rail = 0;
  int rated = 0;
  std::optional<double> to_itself, sending, receiving;
};

// Writes a rate in Mbit/s with its unit, such as "9.62 Mbit/s" or "97.1 Gbit/s".
std::string rate_text(double megabits);

// Returns a table with a row for each NIC. If that would be long, it has each node's slowest NIC.
// `rates` must have the NICs of a node next to each other.
std::string rate_table(std::span<const NicRates> rates);

}  // namespace weft::tool::doctor
