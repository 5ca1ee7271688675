// Reads the text that nccl-tests has printed since 2019. A launcher may put a prefix on any line,
// and NCCL's log may interrupt a row, so each item is recognised by its form and never by its
// position.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <span>
#include <utility>

#include "common/format.h"
#include "common/text.h"
#include "tool/tune/runs.h"
#include "tuner/table/file.h"

namespace weft::tool::tune {
namespace {

using Words = std::span<const std::string_view>;

constexpr std::array<std::string_view, 12> kTypes{"int8",   "uint8",    "int32",  "uint32",
                                                  "int64",  "uint64",   "half",   "float",
                                                  "double", "bfloat16", "f8e4m3", "f8e5m2"};
constexpr std::array<std::string_view, 6> kOperators{"sum", "prod", "max", "min", "avg", "mulsum"};
constexpr std::array<std::string_view, 11> kPrograms{
    "all_reduce_perf", "all_gather_perf", "reduce_scatter_perf", "broadcast_perf",
    "reduce_perf",     "alltoall_perf",   "alltoallv_perf",      "sendrecv_perf",
    "gather_perf",     "scatter_perf",    "hypercube_perf"};
// Lines are cut to this length. A longer line is no part of a run, and splitting one into words
// could take gigabytes.
constexpr std::size_t kLongestLine = 1 << 16;

std::vector<std::string_view> words_of(std::string_view line) {
  std::vector<std::string_view> words;
  while (!(line = trim(line)).empty()) {
    words.push_back(line.substr(0, line.find_first_of(" \t")));
    line.remove_prefix(words.back().size());
  }
  return words;
}

template <class Number>
std::optional<Number> number(std::string_view word) {
  Number value{};
  const auto [end, problem] = std::from_chars(word.data(), word.data() + word.size(), value);
  return problem == std::errc{} && end == word.data() + word.size() ? std::optional(value)
                                                                    : std::nullopt;
}

// Returns the first of `names` with which `word` starts, or an empty string. The rest of the word
// is ignored because a line of NCCL's log, which begins with a host name, may interrupt a row
// directly after the name, with no space between them.
std::string_view which_of(std::span<const std::string_view> names, std::string_view word) {
  const auto found = std::ranges::find_if(names, [&](auto name) { return word.starts_with(name); });
  return found == names.end() ? std::string_view() : *found;
}

bool has(Words words, std::string_view word) {
  return std::ranges::find(words, word) != words.end();
}

std::string_view word_after(Words words, std::string_view key) {
  const auto found = std::ranges::find(words, key);
  return words.end() - found > 1 ? found[1] : std::string_view();
}

std::optional<std::string_view> text_after(std::string_view line, std::string_view key) {
  const std::size_t at = line.find(key);
  if (at == std::string_view::npos) return {};
  return trim(line.substr(at + key.size()));
}

// Takes the program and NCCL's variables for `run` from the words of a shell command.
void note_command(Words words, Record& run) {
  for (const std::string_view word : words) {
    run.variables.assign(word);
    const std::string_view program = which_of(kPrograms, word.substr(word.rfind('/') + 1));
    // A program's name that ends in a colon begins an error message, such as the dynamic loader's,
    // and is not a command.
    if (!program.empty() && !word.ends_with(':')) run.program = program;
  }
}

// Reads the rows of one run's table. nccl-tests prints a row in three pieces, between which NCCL
// may log: the size and type, the out-of-place results, and the in-place results.
class RowReader {
 public:
  explicit RowReader(Words header)
      : has_root_(has(header, "root")), counts_wrong_(has(header, "#wrong")) {
    const auto bandwidth = std::ranges::find(header, "algbw");
    const auto next = std::find(bandwidth + 1, header.end(), "algbw");
    if (next != header.end()) width_ = std::max(width_, static_cast<std::size_t>(next - bandwidth));
  }

  void read(Words words, std::size_t line, Record& run) {
    words = read_start(words, line, run);
    while (awaited_ > 0 && words.size() >= 4) {
      const bool found = read_result(words, run);
      words = words.subspan(found ? std::min(width_, words.size()) : 1);
    }
  }

  void end_row(Record& run) {
    if (std::exchange(awaited_, 0) > 0 && run.damage.empty()) {
      run.damage = formatted("the row at line {} is damaged", line_);
    }
  }

 private:
  // Begins a new row if `words` holds a size, a count and a type. Returns the words that follow
  // that first piece of the row, or all of `words` if no row begins.
  Words read_start(Words words, std::size_t line, Record& run) {
    for (Words rest = words; rest.size() >= 3; rest = rest.subspan(1)) {
      const std::string_view type = which_of(kTypes, rest[2]);
      if (type.empty() || !number<std::uint64_t>(rest[1])) continue;
      // Anything up to the word's last : or ] is a launcher's prefix, and is skipped. A size of
      // twelve digits fills its column, so no space separates it from such a prefix.
      const auto bytes = number<std::uint64_t>(rest[0].substr(rest[0].find_last_of(":]") + 1));
      if (!bytes) continue;
      end_row(run);
      bytes_ = *bytes;
      line_ = line;
      awaited_ = 2;
      rest = rest.subspan(3);
      std::string operand(type);
      if (!rest.empty() && !number<double>(rest[0])) {
        const std::string_view operation = which_of(kOperators, rest[0]);
        if (!operation.empty()) operand.append(" ").append(operation);
        rest = rest.subspan(1);
      }
      run.operands.insert(operand);
      return rest.subspan(has_root_ && !rest.empty() ? 1 : 0);
    }
    return words;
  }

  // Records one result, and returns true, if `words` begins with a time and two bandwidths.
  bool read_result(Words words, Record& run) {
    const auto time = number<double>(words[0]), bandwidth = number<double>(words[1]);
    if (!time || !bandwidth || !number<double>(words[2])) return false;
    if (!std::isfinite(*time) || *time <= 0) return false;
    // Three numbers count as a result only if the bandwidth agrees with the row's size and the
    // time, so that stray numbers in other output are not taken for one. The tolerance is wide
    // because nccl-tests prints as few as two digits.
    const double expected = static_cast<double>(bytes_) / *time / 1e3;
    if (!(std::abs(*bandwidth - expected) <= 0.01 + 0.06 * expected)) return false;
    // The fourth word of a result counts wrong values only if the heading has a #wrong column.
    // Older versions of nccl-tests print a rounding error there, and for them only the run's line
    // "Out of bounds values" says whether the values were right.
    if (counts_wrong_ && words[3][0] >= '1' && words[3][0] <= '9') run.wrong = true;
    run.add_time(bytes_, *time);
    --awaited_;
    return true;
  }

  bool has_root_, counts_wrong_;
  // The number of columns that a row has for its out-of-place result, and again for its in-place
  // result.
  std::size_t width_ = 4;
  std::uint64_t bytes_ = 0;
  std::size_t line_ = 0;
  // The number of results that the current row still lacks: 2, 1 or 0.
  int awaited_ = 0;
};

class TextLog {
 public:
  explicit TextLog(const std::string& path) : path_(printable(path)) {}

  std::vector<Record> read(std::string_view text) && {
    while (!text.empty() && runs_.size() <= kMaxRuns) {
      ++line_;
      read_line(tuner::take_line(text).substr(0, kLongestLine));
    }
    return std::move(runs_);
  }

 private:
  // A run is `announced` from the kAnnouncement marker until nccl-tests prints its settings, and
  // `running` from then until its last line.
  enum class Stage { between, announced, running };

  void read_line(std::string_view line) {
    if (const auto message = text_after(line, " NCCL INFO ")) read_nccl_message(*message);
    for (const std::string_view level : {" NCCL INFO", " NCCL WARN", " NCCL TRACE"}) {
      line = line.substr(0, line.find(level));
    }
    const std::vector<std::string_view> words = words_of(line);
    if (const auto command = text_after(line, kAnnouncement)) {
      announce(words_of(*command));
    } else if (const auto program = text_after(line, "Collective test starting:")) {
      (stage_ == Stage::announced ? runs_.back() : next_).program = *program;
    } else if (has(words, "nThread") && has(words, "minBytes")) {
      start(words);
    } else if (line.find("Collective test concluded") == std::string_view::npos) {
      read_command(words);
      if (stage_ == Stage::running) read_output(line, words);
    }
  }

  void read_nccl_message(std::string_view message) {
    if (stage_ == Stage::between) return;
    Record& run = runs_.back();
    if (const auto value = text_after(message, " set by environment to ")) {
      run.variables.set(message.substr(0, message.find(' ')), *value);
    } else if (message.starts_with("comm ") && run.nodes == 0) {
      const auto words = words_of(message);
      run.nodes = number<int>(word_after(words, "nNodes")).value_or(0);
    }
  }

  void announce(Words command) {
    next_ = {};
    note_command(command, next_);
    next_.announced_default =
        next_.variables.algorithms.empty() && next_.variables.protocols.empty();
    open_run();
    stage_ = Stage::announced;
  }

  // Looks for a command that the job's script echoed, perhaps over several lines, and keeps its
  // program and variables for the next run.
  void read_command(Words words) {
    note_command(words, command_);
    if (!words.empty() && words.back().ends_with('\\')) return;
    if (!command_.program.empty()) next_ = std::move(command_);
    command_ = {};
  }

  void open_run() {
    next_.place = formatted("{}:{}", path_, line_);
    runs_.push_back(std::move(next_));
    next_ = {};
  }

  void start(Words settings) {
    if (stage_ != Stage::announced) open_run();
    next_ = {};
    stage_ = Stage::running;
    rows_.reset();
    hosts_.clear();
    listed_ = 0;
    Record& run = runs_.back();
    const Words aggregation(std::ranges::find(settings, "agg"), settings.end());
    run.grouped = number<int>(word_after(aggregation, "iters:")).value_or(1);
    run.graphs = number<int>(word_after(settings, "graph:")).value_or(0) > 0;
  }

  void read_output(std::string_view line, Words words) {
    Record& run = runs_.back();
    if (const auto verdict = text_after(line, "Out of bounds values")) {
      finish(words_of(*verdict), run);
    } else if (has(words, "Rank") && has(words, "Pid")) {
      read_rank(words, run);
    } else if (has(words, "algbw") && has(words, "busbw")) {
      rows_.emplace(words);
      run.cpu_times = has(words, "cputime");
    } else if (rows_) {
      rows_->read(words, line_, run);
    }
  }

  void read_rank(Words words, Record& run) {
    if (number<int>(word_after(words, "Rank")) != listed_++ && run.damage.empty()) {
      run.damage = formatted(
          "the list of ranks breaks at line {}: it was shortened, or nccl-tests was built without "
          "MPI",
          line_);
    }
    // With NCCL_TESTS_SPLIT, nccl-tests runs a communicator for each group of ranks, and prints the
    // times of the first group. So only that group's ranks and hosts are counted.
    if (listed_ == 1) group_ = word_after(words, "Group");
    if (word_after(words, "Group") != group_) return;
    hosts_.insert(word_after(words, "on"));
    run.hosts = static_cast<int>(hosts_.size());
    ++run.ranks;
  }

  void finish(Words verdict, Record& run) {
    if (rows_) rows_->end_row(run);
    const auto wrong = number<std::uint64_t>(word_after(verdict, ":"));
    run.finished = wrong.has_value();
    run.wrong = run.wrong || wrong.value_or(0) > 0;
    stage_ = Stage::between;
  }

  std::string path_;
  std::size_t line_ = 0;
  std::vector<Record> runs_;
  Stage stage_ = Stage::between;

  // What earlier lines have said about the run that has yet to start.
  Record next_;
  // The echoed command that is being read, while its lines end in backslashes.
  Record command_;

  std::optional<RowReader> rows_;
  std::set<std::string_view> hosts_;
  std::string_view group_;
  int listed_ = 0;
};

}  // namespace

std::vector<Record> parse_text_log(std::string_view text, const std::string& path) {
  return TextLog(path).read(text);
}

}  // namespace weft::tool::tune
