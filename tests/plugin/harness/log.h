// The logger that ranks give the plugin, and access to the lines that it has recorded.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "nccl/abi.h"

namespace weft::test {

using Lines = std::vector<std::string>;

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

void record_log(abi::LogLevel level, unsigned long flags, const char* file, int line,
                const char* format, ...);

// Returns the warnings so far. Every take_ function removes what it returns from the record.
Lines take_warnings();
// Returns the warnings that GPU memory cannot be used directly. Every start on EFA without a GPU
// gives one, so they are kept apart from the other warnings, and a test need not take them.
Lines take_gpu_warnings();
Lines take_info(unsigned long flags);

// Takes the warnings, and checks that there is exactly one, which mentions all of `parts`.
void expect_one_warning(const Lines& parts = {});

// A line of the log, at any level, which says that a rail was lost or taken back.
struct RailEvent {
  std::string line;
  int rail;
  // `lost` is false for a rail that was taken back. `warned` is true if the line was a warning.
  bool lost, warned;
};
std::vector<RailEvent> take_rail_events();

// Returns how often the plugin has reopened its ingress endpoints, for a fence or an abort.
std::size_t take_fences();

// Makes the logger discard INFO lines from now on. Tests that measure memory call this function, so
// that recorded lines do not look like growth in the plugin.
void stop_keeping_info();

// The figures in the line that a connection logs when it closes.
struct Totals {
  struct Rail {
    std::string name;
    std::uint64_t bytes, transfers;
  };
  bool sending = false;
  std::uint64_t bytes = 0, messages = 0, eager = 0;
  std::uint64_t standing =
      0;  // The messages sent under standing grants, which the next line gives.
  std::vector<Rail> rails;
};
std::vector<Totals> take_all_totals();
// Returns the totals of the one connection that has closed since the last call. If there is not
// exactly one, the test fails.
Totals take_totals();

}  // namespace weft::test
