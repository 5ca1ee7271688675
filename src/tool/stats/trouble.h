// Finds what is wrong in a report, which `weft stats` and `weft top` print before the counters.
#pragma once

#include <string>
#include <vector>

#include "tool/output/line.h"
#include "tool/stats/report.h"

namespace weft::tool::stats {

struct Trouble {
  // The kinds are in the order in which they are shown. Stalls come last, because any of the others
  // makes every rank of the job stall.
  enum class Kind : std::uint8_t {
    no_answer,
    stuck,
    failed,
    rail_out,
    nic_stuck,
    rail_slow,
    silent_peer,
    stall
  };

  const ProcessReport* process;
  Kind kind;
  std::string text;  // The rest of a sentence that begins with the process's name.

  const char* summary() const;  // One or two words, for a table.
  output::Emphasis emphasis() const;
};

// Returns the troubles of all processes, ordered by kind. They point into `report`.
std::vector<Trouble> find_troubles(const Report& report);

}  // namespace weft::tool::stats
