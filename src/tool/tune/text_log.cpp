// Reads the text that nccl-tests has printed since 2019. A launcher may put a prefix on any line,
// and NCCL's log may interrupt a row, so each item is recognised by its form and never by its
// position.
#include <algorithm>
#include <utility>

#include "common/format.h"
#include "common/text.h"
#include "tool/tune/plain_line.h"
#include "tool/tune/row_reader.h"
#include "tool/tune/runs.h"
#include "tool/tune/shell_state.h"
#include "tool/tune/words.h"
#include "tuner/table/file.h"

namespace weft::tool::tune {
namespace {

// Only this much of a line is split into words. A longer line is no part of a run, and splitting
// one into words could take gigabytes.
constexpr std::size_t kLongestLine = 1 << 16;

std::optional<std::string_view> text_after(std::string_view line, std::string_view key) {
  const std::size_t at = line.find(key);
  if (at == std::string_view::npos) return {};
  return trim(line.substr(at + key.size()));
}

class TextLog {
 public:
  explicit TextLog(const std::string& path) : path_(printable(path)) {}

  std::vector<Record> read(std::string_view text) && {
    while (!text.empty() && runs_.size() <= kMaxRuns) {
      ++line_;
      read_line(plain_line(tuner::take_line(text), plain_));
    }
    end_pasted_table();
    // NCCL's lines after the last run can only be that run's.
    if (!runs_.empty()) take_nccls_lines(runs_.back());
    doubt_runs_before_their_variables();
    doubt_runs_without_nccl_log();
    return std::move(runs_);
  }

 private:
  // A run is `announced` from the kAnnouncement marker until nccl-tests prints its settings, and
  // `running` from then until its last line.
  enum class Stage { between, announced, running };

  void read_line(std::string_view line) {
    for (const std::string_view level : {"NCCL INFO", "NCCL WARN", "NCCL TRACE"}) {
      const std::size_t at = line.find(level);
      if (at == std::string_view::npos) continue;
      read_nccl_message(trim(line.substr(at + level.size())));
      line = line.substr(0, at);
    }
    split_words(line.substr(0, kLongestLine), words_);
    if (const auto command = text_after(line, kAnnouncement)) {
      // A shell's trace shows the marker once more, in the command that prints it.
      if (!has(words_, "printf") && !has(words_, "echo"))
        announce(command->substr(0, kLongestLine));
    } else if (const auto program = text_after(line, "Collective test starting:")) {
      end_pasted_table();
      (stage_ == Stage::announced ? runs_.back() : next_).program = *program;
    } else if (const auto concluded = text_after(line, "Collective test concluded:")) {
      end_pasted_table();
      if (!runs_.empty() && runs_.back().program.empty()) runs_.back().program = *concluded;
    } else if (has(words_, "nThread") && has(words_, "minBytes")) {
      start();
      read_settings(runs_.back());
    } else if (!read_output(line) && shell_.read(line, words_) && rows_) {
      end_pasted_table();
    }
  }

  // A launcher may deliver one rank's log before another's heading, so a line between two runs is
  // kept for the next run. The exception is the line that NCCL logs as it closes a tuner.
  void read_nccl_message(std::string_view message) {
    const bool closing = !runs_.empty() && message.find("Closing tuner") != std::string_view::npos;
    Record& run = stage_ != Stage::between || closing ? runs_.back() : next_;
    run.has_nccl_log = true;
    // One line may hold several messages, from ranks that wrote at once.
    if (message.starts_with("comm ") && run.nodes == 0 && stage_ != Stage::between) {
      split_words(message.substr(0, kLongestLine), words_);
      run.nodes = number<int>(word_after(words_, "nNodes")).value_or(0);
    }
    if (run.tuner_line.empty() && shows_a_tuner(message)) run.tuner_line = message.substr(0, 100);
    // Other messages name a variable only in advice.
    if (message.find(" set by environment to ") != std::string_view::npos ||
        message.find("PLUGIN set to ") != std::string_view::npos) {
      if (const Variables shown = variables_in(message); shown.doubt().empty())
        run.variables.update(shown);
    }
  }

  // A program that buffers its output prints its commands after their runs. So if only the end of
  // the log shows a variable, it may have been set for any run.
  void doubt_runs_before_their_variables() {
    const Variables unused = shell_.unused();
    for (const Variable variable : kVariables) {
      const auto knows = [&](const Record& run) { return run.variables[variable].has_value(); };
      const std::string value = unused.value(variable);
      if (value.empty() || iequals(value, "none") || std::ranges::any_of(runs_, knows)) continue;
      for (Record& run : runs_) {
        if (!run.announced_default)
          run.variables[variable] = {
              .doubt = formatted("{} is shown only after the runs", name_of(variable))};
      }
    }
  }

  // A script may turn NCCL's log on for one run only. What that shows may hold for later runs too.
  void doubt_runs_without_nccl_log() {
    const Record* logged = nullptr;
    for (Record& run : runs_) {
      if (run.has_nccl_log) logged = &run;
      if (!logged || run.has_nccl_log || run.announced) continue;
      if (!run.variables[Variable::tuner]) run.tuner_line = logged->tuner_line;
      for (const Variable variable : {Variable::algorithms, Variable::protocols}) {
        if (run.variables[variable] || logged->variables.value(variable).empty()) continue;
        if (!logged->announced) run.variables[variable] = {.doubt = staleness_of(variable)};
      }
    }
  }

  void take_nccls_lines(Record& run) {
    run.variables.update(next_.variables);
    if (run.tuner_line.empty()) run.tuner_line = next_.tuner_line;
  }

  void announce(std::string_view command) {
    end_pasted_table();
    if (!runs_.empty()) take_nccls_lines(runs_.back());
    split_words(command, words_);
    next_ = {.program = std::string(program_in(words_)), .variables = variables_in(command)};
    next_.announced = true;
    next_.announced_default = next_.variables.value(Variable::algorithms).empty() &&
                              next_.variables.value(Variable::protocols).empty();
    open_run();
    stage_ = Stage::announced;
  }

  void open_run() {
    next_.place = formatted("{}:{}", path_, line_);
    runs_.push_back(std::exchange(next_, {}));
  }

  void start() {
    end_pasted_table();
    if (stage_ != Stage::announced) open_run();
    shell_.apply_to(runs_.back());
    stage_ = Stage::running;
    rows_.reset();
    hosts_.clear();
    listed_ = 0;
  }

  // Begins a run that lacks nccl-tests' heading.
  void start_pasted_table() {
    start();
    runs_.back().pasted = true;
  }

  // A pasted table may lack its last lines too, and then ends where anything else begins.
  void end_pasted_table() {
    if (stage_ != Stage::running || !runs_.back().pasted) return;
    if (rows_) rows_->end_row(runs_.back());
    runs_.back().finished = true;
    stage_ = Stage::between;
  }

  void read_settings(Record& run) const {
    const Words aggregation(std::ranges::find(words_, "agg"), words_.end());
    run.grouped = number<int>(word_after(aggregation, "iters:")).value_or(1);
    run.graphs = number<int>(word_after(words_, "graph:")).value_or(0) > 0;
  }

  // Returns true if the line is certainly nccl-tests' own.
  bool read_output(std::string_view line) {
    const bool running = stage_ == Stage::running;
    if (const auto verdict = text_after(line, "Out of bounds values")) {
      if (running) finish(*verdict, runs_.back());
    } else if (has(words_, "Rank") && has(words_, "Pid")) {
      if (!running || rows_) start_pasted_table();
      read_rank(runs_.back());
    } else if (has(words_, "algbw") && has(words_, "busbw")) {
      if (!running || rows_) start_pasted_table();
      rows_.emplace(words_);
      runs_.back().cpu_times = has(words_, "cputime");
    } else {
      return read_row();
    }
    return true;
  }

  bool read_row() {
    const std::optional<RowStart> row = find_row_start(words_);
    if (row && (stage_ != Stage::running ||
                (runs_.back().pasted && rows_ && row->bytes < rows_->latest_size()))) {
      start_pasted_table();
    }
    if (row && !rows_) rows_.emplace();
    if (stage_ == Stage::running && rows_) rows_->read(words_, line_, runs_.back());
    return row.has_value();
  }

  void read_rank(Record& run) {
    if (number<int>(word_after(words_, "Rank")) != listed_++ && run.damage.empty()) {
      run.damage = formatted(
          "the list of ranks breaks at line {}: it was shortened, or nccl-tests was built without "
          "MPI",
          line_);
    }
    // With NCCL_TESTS_SPLIT, nccl-tests runs a communicator for each group of ranks, and prints the
    // times of the first group. So only that group's ranks and hosts are counted.
    if (listed_ == 1) group_ = word_after(words_, "Group");
    if (word_after(words_, "Group") != group_) return;
    hosts_.emplace(word_after(words_, "on"));
    run.hosts = static_cast<int>(hosts_.size());
    ++run.ranks;
  }

  void finish(std::string_view verdict, Record& run) {
    if (rows_) rows_->end_row(run);
    split_words(verdict, words_);
    const auto wrong = number<std::uint64_t>(word_after(words_, ":"));
    run.finished = wrong.has_value();
    run.wrong = run.wrong || wrong.value_or(0) > 0;
    stage_ = Stage::between;
  }

  std::string path_;
  std::size_t line_ = 0;
  std::string plain_;                    // The current line, if it had to be changed.
  std::vector<std::string_view> words_;  // The words of the text that is being read.
  std::vector<Record> runs_;
  Stage stage_ = Stage::between;

  // What nccl-tests and NCCL have said about the run that has yet to start.
  Record next_;
  ShellState shell_;

  std::optional<RowReader> rows_;
  std::set<std::string> hosts_;
  std::string group_;
  int listed_ = 0;
};

}  // namespace

std::vector<Record> parse_text_log(std::string_view text, const std::string& path) {
  return TextLog(path).read(text);
}

}  // namespace weft::tool::tune
