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
  kPipelined,  // The columns from kPipelined on are optional.
  kRegistered,
  kChunkBytes,  // A table has this column only if its header names it.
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
                                                           "regBuff",
                                                           "weft_chunk_bytes"};

// The most channels that a rule may ask for, which is the most that NCCL has. NCCL keeps the number
// in eight signed bits, so an unchecked value could overflow there.
constexpr int kMaxChannels = 64;
// NCCL rounds a chunk's size down to a multiple of up to 1,920 bytes, and divides by the result.
constexpr std::uint64_t kLeastChunk = 2 << 10, kMostChunk = 1 << 30;
// The largest size that may move with the number of nodes. Floating point holds it exactly.
constexpr std::uint64_t kMostMovingSize = 1ULL << 50;
constexpr std::size_t kAbsent = SIZE_MAX;
constexpr std::string_view kArrow = "->", kPerNode = "/node";

std::string_view heading_of(std::size_t column) { return split(kHeadings[column], '|').front(); }

std::string header_line(std::size_t columns = kChunkBytes) {
  std::vector<std::string_view> headings(columns);
  for (std::size_t column = 0; column < columns; ++column) headings[column] = heading_of(column);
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
  std::size_t width = kChunkBytes;

  Layout() {
    std::iota(places.begin(), places.end(), 0);
    places[kChunkBytes] = kAbsent;
  }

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
    refuse(formatted("the header has no {}", heading),
           "use the names in " + header_line(std::max<std::size_t>(column + 1, kChunkBytes)));
  }
};

std::optional<int> count_in(std::string_view text) {
  const auto count = parse_count(text);
  if (!count || *count < 1 || *count > INT_MAX) return {};
  return static_cast<int>(*count);
}

// Throws SetupError if the rule's cells, which are each valid, contradict each other.
void check_consistent(const Rule& rule) {
  for (const auto& [least, most] : {std::pair(rule.min_bytes, rule.max_bytes),
                                    std::pair(rule.last_min_bytes.value_or(rule.min_bytes),
                                              rule.last_max_bytes.value_or(rule.max_bytes))}) {
    if (least > most)
      refuse(formatted("min_bytes {} is above max_bytes {}", least, most), "swap them");
  }
  if ((rule.last_min_bytes || rule.last_max_bytes) &&
      (rule.nodes.least == rule.nodes.most || rule.nodes.most == INT_MAX)) {
    refuse("a size moves with the number of nodes, but nNodes is no range with two ends",
           "give nNodes a range such as 4-16, or give one size");
  }
  if (rule.chunk_bytes != 0 &&
      (rule.channels > 0 || rule.pipelined != kAny || rule.registered != kAny)) {
    refuse("a rule with a chunk size also has channels, numPipeOps or regBuff",
           "set those to -1, and choose the algorithm in a rule of its own");
  }
}

class Row {
 public:
  Row(const Cells& cells, const Layout& layout) : cells_(cells), layout_(layout) {}

  Rule rule() const {
    Rule rule{.collective = name<Collective>(kCollective)};
    read_size(kMinBytes, rule.min_bytes, rule.last_min_bytes);
    rule.max_bytes = UINT64_MAX;
    if (!means_any(cell(kMaxBytes))) read_size(kMaxBytes, rule.max_bytes, rule.last_max_bytes);
    rule.choice = {name<Algorithm>(kAlgorithm), name<Protocol>(kProtocol)};
    rule.channels = number(kChannels, 0, kMaxChannels);
    rule.nodes = counts(kNodes);
    read_ranks(rule);
    rule.pipelined = number(kPipelined, 1, INT_MAX);
    rule.registered = number(kRegistered, 0, 1);
    rule.chunk_bytes = chunk_size();
    if (cells_.size() > layout_.width) {
      refuse(formatted("{} fields, where a rule has at most {}", cells_.size(), layout_.width),
             "remove the rest, or put # before them");
    }
    check_consistent(rule);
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

  // Reads a size such as 64K, or one that moves with the number of nodes, such as 1M->8M.
  void read_size(Column column, std::uint64_t& first, std::optional<std::uint64_t>& last) const {
    const std::string_view text = digits(column);
    const std::size_t arrow = text.find(kArrow);
    const auto bytes = parse_size(trim(text.substr(0, arrow)));
    if (!bytes) expected(column, "a whole number of bytes, such as 65536 or 64K");
    first = *bytes;
    if (arrow == std::string_view::npos) return;
    last = parse_size(trim(text.substr(arrow + kArrow.size())));
    if (!last || std::min(first, *last) < 1 || std::max(first, *last) > kMostMovingSize)
      expected(column, "two sizes from 1 to 2^50 bytes, such as 1M->8M");
  }

  std::uint64_t chunk_size() const {
    const std::string_view text = digits(kChunkBytes);
    if (text.empty() || text == "0" || means_any(text)) return 0;
    const auto bytes = parse_size(text);
    if (bytes && *bytes >= kLeastChunk && *bytes <= kMostChunk) return *bytes;
    expected(kChunkBytes, formatted("-1, or a size from {} to {}", format_size(kLeastChunk),
                                    format_size(kMostChunk)));
  }

  Counts counts(Column column) const {
    if (means_any(digits(column))) return {};
    // A spreadsheet would turn 4-16 into a date, so 4..16 means the same. An editor may have turned
    // the hyphen into a dash.
    std::string text(digits(column));
    for (const std::string_view separator : {"..", "\xE2\x80\x93"}) {
      if (const std::size_t at = text.find(separator); at != std::string::npos)
        text.replace(at, separator.size(), "-");
    }
    const std::vector<std::string_view> ends = split(text, '-');
    const auto least = count_in(ends.front());
    const auto most = ends.back().empty() ? INT_MAX : count_in(ends.back());
    if (ends.size() <= 2 && least && most && *least <= *most) return {*least, *most};
    expected(column, formatted("-1, a whole number from 1 up, or a range such as 4-16 or 64-{}",
                               column == kRanks ? ", or the ranks on each node as in 8/node" : ""));
  }

  void read_ranks(Rule& rule) const {
    const std::vector<std::string_view> parts = split(cell(kRanks), '/');
    const auto on_each_node = count_in(parts.front());
    if (parts.size() == 2 && iequals(parts.back(), kPerNode.substr(1)) && on_each_node) {
      rule.ranks_per_node = *on_each_node;
    } else {
      rule.ranks = counts(kRanks);
    }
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

std::string size_cell(std::uint64_t first, std::optional<std::uint64_t> last) {
  return last ? formatted("{}{}{}", first, kArrow, *last) : std::to_string(first);
}

std::string counts_cell(Counts counts) {
  if (counts == Counts{}) return "-1";
  if (counts.least == counts.most) return std::to_string(counts.least);
  return formatted("{}-{}", counts.least,
                   counts.most == INT_MAX ? "" : std::to_string(counts.most));
}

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
  const bool has_chunks = std::ranges::any_of(table, &Rule::chunk_bytes);
  // NCCL's example tuner takes no header, so the header is a comment unless a column needs it.
  std::string text = has_chunks ? header_line(kColumns) + '\n' : formatted("# {}\n", header_line());
  for (const Rule& rule : table) {
    text +=
        formatted("{},{},{},{},{},{},{},{},{},{}", name_of(rule.collective),
                  size_cell(rule.min_bytes, rule.last_min_bytes),
                  size_cell(rule.max_bytes, rule.last_max_bytes), name_of(rule.choice.algorithm),
                  name_of(rule.choice.protocol), rule.channels, counts_cell(rule.nodes),
                  rule.ranks_per_node == kAny ? counts_cell(rule.ranks)
                                              : formatted("{}{}", rule.ranks_per_node, kPerNode),
                  rule.pipelined, rule.registered);
    text += rule.chunk_bytes != 0 ? formatted(",{}\n", rule.chunk_bytes) : "\n";
  }
  return text;
}

std::string fingerprint(const Table& table) {
  return formatted("{:08x}", stable_hash(format_table(table)));
}

}  // namespace weft::tuner
