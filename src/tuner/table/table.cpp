// Parses, checks and writes tuning tables.
#include "tuner/table/table.h"

#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <numeric>

#include "common/error.h"
#include "common/format.h"
#include "common/quantity.h"
#include "common/text.h"
#include "tuner/table/cells.h"
#include "tuner/table/file.h"

namespace weft::tuner {
namespace {

using Cells = std::vector<std::string>;

enum Column : std::size_t {
  kCollective,
  kMinBytes,
  kMaxBytes,
  kAlgorithm,
  kProtocol,
  kChannels,
  kNodes,
  kRanks,
  kPipelined,  // The columns kPipelined and kRegistered are optional.
  kRegistered,
  kColumns,
};

// The accepted headings of each column, separated by |. Weft writes the first.
constexpr std::array<std::string_view, kColumns> kHeadings{"collective_type|colltype|collective",
                                                           "min_bytes",
                                                           "max_bytes",
                                                           "algorithm|algo",
                                                           "protocol|proto",
                                                           "channels|nChannels",
                                                           "nNodes|nodes",
                                                           "nRanks|ranks",
                                                           "numPipeOps|pipeOps",
                                                           "regBuff"};

// The most channels that a rule may ask for, which is the most that NCCL has. NCCL keeps the number
// in eight signed bits, so an unchecked value could overflow there.
constexpr int kMaxChannels = 64;
constexpr std::size_t kAbsent = SIZE_MAX;

std::string_view heading_of(std::size_t column) { return split(kHeadings[column], '|').front(); }

std::string header_line() {
  std::array<std::string_view, kColumns> headings;
  for (std::size_t column = 0; column < kColumns; ++column) headings[column] = heading_of(column);
  return joined(headings, ",");
}

bool heads(std::string_view cell, std::size_t column) {
  return std::ranges::any_of(split(kHeadings[column], '|'),
                             [&](auto heading) { return same_name(cell, heading); });
}

bool is_header(const Cells& cells) {
  return std::ranges::any_of(cells, [](const auto& cell) { return heads(cell, kCollective); });
}

bool means_any(std::string_view cell) { return cell == "-1" || iequals(cell, "any"); }

std::string shown(std::string_view cell) {
  constexpr std::size_t kLongest = 40;
  return formatted("'{}{}'", printable(cell.substr(0, kLongest)),
                   cell.size() > kLongest ? "..." : "");
}

[[noreturn]] void refuse(std::string_view cause, std::string_view remedy) {
  throw SetupError(Blame::usage, cause, remedy);
}

// Maps each column to the index of the cell that holds it, or to kAbsent.
struct Layout {
  std::array<std::size_t, kColumns> places{};
  std::size_t width = kColumns;

  Layout() { std::iota(places.begin(), places.end(), 0); }

  explicit Layout(const Cells& header) : width(header.size()) {
    for (std::size_t column = 0; column < kColumns; ++column) {
      places[column] = place_of(column, header);
    }
  }

  static std::size_t place_of(std::size_t column, const Cells& header) {
    const std::string_view heading = heading_of(column);
    const auto is_it = [&](const auto& cell) { return heads(cell, column); };
    const auto count = std::ranges::count_if(header, is_it);
    if (count == 1) return std::ranges::find_if(header, is_it) - header.begin();
    if (count > 1) refuse(formatted("the header has {} twice", heading), "remove one");
    // An optional column may be absent, and columns with unknown headings are ignored. But a
    // heading within two edits of the optional one is taken as a misspelling and refused, because
    // ignoring that column would make the rules match more operations than intended.
    const bool misspelt = std::ranges::any_of(
        header, [&](const auto& cell) { return edit_distance(cell, heading) <= 2; });
    if (column >= kPipelined && !misspelt) return kAbsent;
    refuse(formatted("the header has no {}", heading), "use the names in " + header_line());
  }
};

class Row {
 public:
  Row(const Cells& cells, const Layout& layout) : cells_(cells), layout_(layout) {}

  Rule rule() const {
    const Rule rule{.collective = name<Collective>(kCollective),
                    .min_bytes = size(kMinBytes),
                    .max_bytes = means_any(cell(kMaxBytes)) ? UINT64_MAX : size(kMaxBytes),
                    .choice = {name<Algorithm>(kAlgorithm), name<Protocol>(kProtocol)},
                    .channels = number(kChannels, 0, kMaxChannels),
                    .nodes = number(kNodes, 1, INT_MAX),
                    .ranks = number(kRanks, 1, INT_MAX),
                    .pipelined = number(kPipelined, 1, INT_MAX),
                    .registered = number(kRegistered, 0, 1)};
    if (cells_.size() > layout_.width) {
      refuse(formatted("{} fields, where a rule has at most {}", cells_.size(), layout_.width),
             "remove the rest, or put # before them");
    }
    if (rule.min_bytes > rule.max_bytes) {
      refuse(formatted("min_bytes {} is above max_bytes {}", rule.min_bytes, rule.max_bytes),
             "swap them");
    }
    return rule;
  }

 private:
  std::string_view cell(Column column) const {
    const std::size_t place = layout_.places[column];
    return place < cells_.size() ? std::string_view(cells_[place]) : std::string_view();
  }

  [[noreturn]] void expected(Column column, std::string_view what) const {
    const std::string found = cell(column).empty() ? "missing" : shown(cell(column));
    refuse(formatted("{} is {}", heading_of(column), found),
           formatted("give {}{}", what,
                     column == kCollective ? ", or begin the line with # if it is no rule" : ""));
  }

  // Returns the cell without a trailing .0 or .00, because a spreadsheet or a data frame may write
  // 4 as 4.0.
  std::string_view digits(Column column) const {
    const std::string_view text = cell(column);
    for (const std::string_view zeros : {".0", ".00"}) {
      if (text.ends_with(zeros)) return text.substr(0, text.size() - zeros.size());
    }
    return text;
  }

  template <class Enum>
  Enum name(Column column) const {
    if (const auto value = named<Enum>(cell(column))) return *value;
    expected(column, "one of " + joined(names_of(Enum{}), ", "));
  }

  std::uint64_t size(Column column) const {
    if (const auto bytes = parse_size(digits(column))) return *bytes;
    expected(column, "a whole number of bytes, such as 65536 or 64K");
  }

  int number(Column column, std::uint64_t least, std::uint64_t most) const {
    if (means_any(digits(column)) || (column >= kPipelined && cell(column).empty())) return kAny;
    const auto value = parse_count(digits(column));
    if (value && *value >= least && *value <= most) return static_cast<int>(*value);
    expected(column, most == INT_MAX
                         ? formatted("-1 or a whole number from {} up", least)
                         : formatted("-1 or a whole number from {} to {}", least, most));
  }

  const Cells& cells_;
  const Layout& layout_;
};

}  // namespace

Table parse_table(std::string_view text, std::string_view path) {
  // An empty file is more likely a copy that failed on this node than a table that is meant to have
  // no rules.
  if (trim(text).empty()) {
    refuse(formatted("{}: the file is empty", printable(path)),
           "copy the table again, or write a comment in it if it is meant to have no rules");
  }
  Table table;
  Layout layout;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    if (line.starts_with("sep=")) continue;  // Excel may write a line that names the separator.
    const Cells cells = cells_of(line);
    if (cells.empty()) continue;
    try {
      if (is_header(cells)) {
        layout = Layout(cells);
      } else if (table.size() < kMaxRules) {
        table.push_back(Row(cells, layout).rule());
      } else {
        refuse(formatted("more than the limit of {} rules", kMaxRules),
               "join neighbouring ranges, or keep a table for each size of job");
      }
    } catch (const SetupError& error) {
      refuse(formatted("{}:{}: {}", printable(path), number, error.cause()), error.remedy());
    }
  }
  return table;
}

Table read_table(const std::string& path) {
  constexpr std::string_view kRemedy = "name a tuning table that is at this path on every node";
  // Only a regular file is accepted. A pipe could block for ever, and would give its rules to one
  // rank only.
  if (struct stat facts{}; stat(path.c_str(), &facts) == 0 && !S_ISREG(facts.st_mode)) {
    refuse(formatted("{}: not a regular file", printable(path)), kRemedy);
  }
  return parse_table(read_text(path, kMaxTableBytes, kRemedy), path);
}

std::string format_table(const Table& table) {
  std::string text = formatted("# {}\n", header_line());
  for (const Rule& rule : table) {
    text += formatted("{},{},{},{},{},{},{},{},{},{}\n", name_of(rule.collective), rule.min_bytes,
                      rule.max_bytes, name_of(rule.choice.algorithm), name_of(rule.choice.protocol),
                      rule.channels, rule.nodes, rule.ranks, rule.pipelined, rule.registered);
  }
  return text;
}

std::string fingerprint(const Table& table) {
  // The hash is FNV-1a, which unlike std::hash is the same in every build.
  std::uint32_t hash = 0x811c9dc5;
  for (const unsigned char c : format_table(table)) hash = (hash ^ c) * 0x01000193;
  return formatted("{:08x}", hash);
}

}  // namespace weft::tuner
