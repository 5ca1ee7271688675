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

class ShellState {
 public:
  // Reads a line that may be a command, a shell's trace of one, or a listing of the environment.
  void read(std::string_view line, Words words);

  // Gives `run` the program and the variables that it lacks. Call it when the run starts.
  void apply_to(Record& run);

 private:
  void keep(const Variables& variables, bool exporting);

  // The command that is being read, while its lines end in backslashes.
  std::string program_;
  Variables in_command_;
  bool exporting_ = false;
  // The assignments on the lines just before this one. A shell's trace prints those of a command on
  // lines of their own.
  Variables traced_;

  // What the latest command has said, which holds for the next run only.
  std::string next_program_;
  Variables next_;
  // What was printed outside any command that starts a run. A variable that is not marked in
  // `exported_` holds for the next run, and is in doubt for later ones.
  Variables kept_;
  std::array<bool, kVariables.size()> exported_{};
};

}  // namespace weft::tool::tune
