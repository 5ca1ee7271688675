// Follows what a job's script has printed between runs, to learn the program and the variables of
// the next run.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "tool/tune/runs.h"
#include "tool/tune/words.h"

namespace weft::tool::tune {

// Returns the program of nccl-tests that a shell command starts, or an empty string.
std::string_view program_in(Words command);

// Says that the variable is in doubt because only an earlier run is known to have had it.
std::string staleness_of(Variable variable);

class ShellState {
 public:
  // Reads a line that may be a command, a shell's trace of one, or a listing of the environment.
  // Returns true if the line names one of the variables.
  bool read(std::string_view line, Words words);

  // Gives `run` the program and the variables that it lacks. Call it when the run starts. An
  // announced run takes only what is certain.
  void apply_to(Record& run);

  // Returns the variables that the log has shown since the last run began.
  Variables unused() const;

 private:
  void keep(const Variables& variables, Export change);
  void take_command(const Variables& variables);

  // The command that is being read, while its lines end in backslashes.
  std::string program_;
  Variables in_command_;
  Export exporting_ = Export::none;
  // The assignments on the lines just before this one. A shell's trace prints those of a command on
  // lines of their own.
  Variables traced_;

  // What the latest command has said. It holds for the next run, and is in doubt for later runs
  // until there is another command.
  std::string next_program_;
  Variables next_;
  bool command_has_run_ = true;
  Variables shown_since_run_;
  // What was printed outside any command that starts a run. A variable that is not marked in
  // `exported_` holds for the next run, and is in doubt for later ones.
  Variables kept_;
  std::array<bool, kVariables.size()> exported_{};
  bool exports_all_ = false;  // True after `set -a`.
};

}  // namespace weft::tool::tune
