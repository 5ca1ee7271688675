// The tuning table. Its CSV layout is that of NCCL's example tuner, with ranges and chunk sizes
// added.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tuner/table/rule.h"

namespace weft::tuner {

inline constexpr std::size_t kMaxRules = 10'000;
inline constexpr std::size_t kMaxTableBytes = 4 << 20;

using Table = std::vector<Rule>;

// parse_table parses the contents of a table's file, and uses `path` only in messages. read_table
// reads the file first. For a bad rule, both throw a SetupError that names the file and the line.
Table parse_table(std::string_view text, std::string_view path);
Table read_table(const std::string& path);

// Returns the table as CSV. NCCL's example tuner can read that too, unless the table has ranges or
// chunk sizes.
std::string format_table(const Table& table);

// Returns a hash of the rules, which does not depend on how the file was saved.
std::string fingerprint(const Table& table);

}  // namespace weft::tuner
