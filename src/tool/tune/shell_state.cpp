// Works out for which runs each variable in a script's output holds.
#include "tool/tune/shell_state.h"

#include <array>
#include <utility>

#include "common/format.h"

namespace weft::tool::tune {
namespace {

constexpr std::array<std::string_view, 11> kPrograms{
    "all_reduce_perf", "all_gather_perf", "reduce_scatter_perf", "broadcast_perf",
    "reduce_perf",     "alltoall_perf",   "alltoallv_perf",      "sendrecv_perf",
    "gather_perf",     "scatter_perf",    "hypercube_perf"};

// Whether the line is an assignment in a shell's trace, such as "+ NCCL_ALGO=Tree".
bool is_traced_assignment(Words words) {
  return words.size() >= 2 && words[words.size() - 2].ends_with('+') &&
         words.back().find('=') != std::string_view::npos;
}

}  // namespace

std::string_view program_in(Words command) {
  std::string_view found;
  for (const std::string_view word : command) {
    const std::string_view program = which_of(kPrograms, word.substr(word.rfind('/') + 1));
    // A program's name that ends in a colon begins an error message, such as the dynamic loader's,
    // and is not a command.
    if (!program.empty() && !word.ends_with(':')) found = program;
  }
  return found;
}

void ShellState::read(std::string_view line, Words words) {
  if (const std::string_view program = program_in(words); !program.empty()) program_ = program;
  in_command_.update(variables_in(line));
  exporting_ = exporting_ || exports_variables(line);
  if (!words.empty() && words.back().ends_with('\\')) return;

  const Variables variables = std::exchange(in_command_, {});
  const bool exporting = std::exchange(exporting_, false);
  if (is_traced_assignment(words) && !exporting) {
    program_.clear();  // A program's name in a variable's value starts no run.
    return traced_.update(variables);
  }
  if (exporting || program_.empty()) {
    keep(std::exchange(traced_, {}), false);
    keep(variables, exporting);
  }
  if (program_.empty()) return;
  // A script may print a command twice, once by echo and once in its trace.
  next_program_ = std::exchange(program_, {});
  next_.update(std::exchange(traced_, {}));
  next_.update(variables);
}

void ShellState::keep(const Variables& variables, bool exporting) {
  for (const Variable variable : kVariables) {
    const std::optional<Sighting>& sighting = variables[variable];
    if (!sighting) continue;
    // `export NAME` gives no value, and keeps the one that an earlier line gave.
    if (sighting->doubt.empty() || !kept_[variable]) kept_[variable] = sighting;
    // After `unset`, an assignment no longer exports the variable.
    if (exporting) exported_[static_cast<std::size_t>(variable)] = !kept_.value(variable).empty();
  }
}

void ShellState::apply_to(Record& run) {
  keep(std::exchange(traced_, {}), false);
  if (run.program.empty()) run.program = next_program_;
  next_program_.clear();
  run.variables.fill_from(std::exchange(next_, {}));
  run.variables.fill_from(kept_);
  for (const Variable variable : kVariables) {
    if (kept_.value(variable).empty() || exported_[static_cast<std::size_t>(variable)]) continue;
    kept_[variable] = {
        kept_.value(variable),
        formatted("{} was set for an earlier run, and may still be set", name_of(variable))};
  }
}

}  // namespace weft::tool::tune
