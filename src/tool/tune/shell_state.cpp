// Works out for which runs each variable in a script's output holds.
#include "tool/tune/shell_state.h"

#include <algorithm>
#include <array>
#include <utility>

#include "common/format.h"

namespace weft::tool::tune {
namespace {

constexpr std::array<std::string_view, 11> kPrograms{
    "all_reduce_perf", "all_gather_perf", "reduce_scatter_perf", "broadcast_perf",
    "reduce_perf",     "alltoall_perf",   "alltoallv_perf",      "sendrecv_perf",
    "gather_perf",     "scatter_perf",    "hypercube_perf"};

constexpr std::string_view kStale = "was set for an earlier run, and may still be set";

// Whether the line is an assignment in a shell's trace, such as "+ NCCL_ALGO=Tree".
bool is_traced_assignment(Words words) {
  return words.size() >= 2 && words[words.size() - 2].ends_with('+') &&
         words.back().find('=') != std::string_view::npos;
}

void put_in_doubt(Variables& variables, Variable variable, std::string_view why) {
  if (!variables.value(variable).empty())
    variables[variable] = {variables.value(variable), formatted("{} {}", name_of(variable), why)};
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

std::string staleness_of(Variable variable) {
  return formatted("{} {}", name_of(variable), kStale);
}

bool ShellState::read(std::string_view line, Words words) {
  if (const std::string_view program = program_in(words); !program.empty()) program_ = program;
  const Variables on_line = variables_in(line);
  const bool names_one = std::ranges::any_of(
      kVariables, [&](Variable variable) { return on_line[variable].has_value(); });
  in_command_.update(on_line);
  shown_since_run_.update(on_line);
  if (exporting_ == Export::none) exporting_ = export_in(line);
  if (!words.empty() && words.back().ends_with('\\')) return names_one;

  Variables variables = std::exchange(in_command_, {});
  const Export change = std::exchange(exporting_, Export::none);
  if (is_traced_assignment(words) && change == Export::none) {
    program_.clear();  // A program's name in a variable's value starts no run.
    traced_.update(variables);
    return names_one;
  }
  if (change != Export::none || program_.empty()) {
    keep(std::exchange(traced_, {}), Export::none);
    keep(variables, change);
  }
  if (!program_.empty()) take_command(variables);
  return names_one;
}

void ShellState::keep(const Variables& variables, Export change) {
  exports_all_ = exports_all_ || change == Export::all;
  for (const Variable variable : kVariables) {
    const std::optional<Sighting>& sighting = variables[variable];
    if (!sighting) continue;
    // `export NAME` gives no value, and keeps the one that an earlier line gave.
    if (sighting->doubt.empty() || sighting->changed_unseen || kept_.value(variable).empty())
      kept_[variable] = sighting;
    bool& exported = exported_[static_cast<std::size_t>(variable)];
    exported = change != Export::not_these && (exported || exports_all_ || change == Export::these);
  }
}

void ShellState::take_command(const Variables& variables) {
  Variables command = std::exchange(traced_, {});
  for (const Variable variable : kVariables) {
    // A trace looks the same whether an assignment is the command's own or comes just before it, in
    // which case an exported variable keeps the value.
    if (command[variable] && (exports_all_ || exported_[static_cast<std::size_t>(variable)])) {
      if (!command.value(variable).empty()) kept_[variable] = command[variable];
      put_in_doubt(kept_, variable, kStale);
    }
  }
  command.update(variables);
  // A script may print a command twice, once by echo and once in its trace. If the two differ, one
  // has failed to start, or the output is out of order.
  for (const Variable variable : kVariables) {
    const std::string earlier = next_.value(variable);
    if (command_has_run_ || earlier.empty() || earlier == command.value(variable)) continue;
    command[variable] = {earlier};
    put_in_doubt(command, variable, "differs between two commands that come before this run");
  }
  next_ = command;
  next_program_ = std::exchange(program_, {});
  command_has_run_ = false;
}

void ShellState::apply_to(Record& run) {
  keep(std::exchange(traced_, {}), Export::none);
  if (run.program.empty()) run.program = next_program_;
  next_program_.clear();
  for (const Variable variable : kVariables) {
    std::optional<Sighting> known = next_[variable];
    // A command that only names a variable passes on the shell's value.
    if (!known || (known->value.empty() && !known->doubt.empty() && kept_[variable]))
      known = kept_[variable];
    if (!run.variables[variable] && known && (!run.announced || known->doubt.empty()))
      run.variables[variable] = known;

    if (next_.value(variable).empty()) next_[variable].reset();
    put_in_doubt(next_, variable, kStale);
    if (!exported_[static_cast<std::size_t>(variable)]) put_in_doubt(kept_, variable, kStale);
  }
  command_has_run_ = true;
  shown_since_run_ = {};
}

Variables ShellState::unused() const { return shown_since_run_; }

}  // namespace weft::tool::tune
