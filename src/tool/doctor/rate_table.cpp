// Lays out the table of rates in the text that `weft doctor` prints.
#include "tool/doctor/rate_table.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "tool/output/numbers.h"
#include "tool/output/table.h"

namespace weft::tool::doctor {
namespace {

// Two p5 nodes have this many NICs.
constexpr std::size_t kMostRateRows = 64;

double lowest_rate(const NicRates& nic) {
  return std::min({nic.to_itself.value_or(HUGE_VAL), nic.sending.value_or(HUGE_VAL),
                   nic.receiving.value_or(HUGE_VAL)});
}

}  // namespace

std::string rate_text(double megabits) {
  return output::scaled(megabits * 1000, 1000, {"kbit/s", "Mbit/s", "Gbit/s"},
                        output::Rounding::three_digits);
}

std::string rate_table(std::span<const NicRates> rates) {
  if (rates.empty()) return {};
  const bool every_nic = rates.size() <= kMostRateRows;
  std::vector<NicRates> shown;
  for (const NicRates& nic : rates) {
    if (every_nic || shown.empty() || shown.back().node != nic.node) {
      shown.push_back(nic);
    } else if (lowest_rate(nic) < lowest_rate(shown.back())) {
      shown.back() = nic;
    }
  }
  const auto cell = [](std::optional<double> rate) { return rate ? rate_text(*rate) : "-"; };
  std::vector<output::Cells> rows{
      {"Node", every_nic ? "NIC" : "Slowest NIC", "Rated", "To itself", "Sending", "Receiving"}};
  for (const NicRates& nic : shown) {
    rows.push_back({nic.node, nic.nic, rate_text(nic.rated), cell(nic.to_itself), cell(nic.sending),
                    cell(nic.receiving)});
  }
  std::string text = "\n";
  for (const std::string& line : output::fitted_table(rows, 2)) text += line + '\n';
  return text + '\n';
}

}  // namespace weft::tool::doctor
