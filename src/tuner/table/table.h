// The tuning table, in the CSV layout of NCCL's example tuner.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tuner/table/choice.h"

namespace weft::tuner {

inline constexpr int kAny = -1;
inline constexpr std::size_t kMaxRules = 10'000;
inline constexpr std::size_t kMaxTableBytes = 4 << 20;

struct Rule {
  Collective collective;
  std::uint64_t min_bytes, max_bytes;  // The range of message sizes, including both ends.
  Choice choice;
  int channels = kAny;
  int nodes = kAny, ranks = kAny, pipelined = kAny, registered = kAny;
  bool operator==(const Rule&) const = default;
};
using Table = std::vector<Rule>;

// parse_table parses the contents of a table's file, and uses `path` only in messages. read_table
// reads the file first. For a bad rule, both throw a SetupError that names the file and the line.
Table parse_table(std::string_view text, std::string_view path);
Table read_table(const std::string& path);

// Returns the table as CSV that NCCL's example tuner can read too.
std::string format_table(const Table& table);

// Returns a hash of the rules, which does not depend on how the file was saved. The tuner logs it,
// so that users can check that every node has the same table.
std::string fingerprint(const Table& table);

}  // namespace weft::tuner
