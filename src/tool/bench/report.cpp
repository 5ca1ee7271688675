// Keeps the rows of a benchmark's results, and prints them on rank 0.
#include "tool/bench/report.h"

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "tool/output/terminal.h"

namespace weft::bench {
namespace {

// Prints `text` and flushes it at once, because the watchdog may later end the process without
// flushing.
void print(const std::string& text) {
  if (text.empty()) return;
  tool::output::show_progress();
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the results");
  }
}

std::uint64_t wrong_in(const CollectiveRow& row) {
  return row.out_of_place.wrong + row.in_place.wrong;
}
std::uint64_t wrong_in(const auto& row) { return row.wrong; }

}  // namespace

void Report::begin(TransportInfo transport) {
  transport_ = std::move(transport);
  if (prints_) print(head_text());
}

void Report::add(const Row& row) {
  rows_.push_back(row);
  if (prints_) print(row_text(row));
}

void Report::end() const {
  if (prints_) print(foot_text());
}

std::uint64_t Report::wrong() const {
  std::uint64_t total = 0;
  for (const Row& row : rows_) total += std::visit([](const auto& r) { return wrong_in(r); }, row);
  return total;
}

double Report::mean_bus_gb_per_s() const {
  double total = 0;
  for (const Row& row : rows_) {
    const auto& results = std::get<CollectiveRow>(row);
    total += (results.out_of_place.bus_gb_per_s + results.in_place.bus_gb_per_s) / 2;
  }
  return total / static_cast<double>(rows_.size());
}

}  // namespace weft::bench
