// What the subcommands share: how each one joins the command line, prints its result and reads a
// number.
#pragma once

#include <CLI/CLI.hpp>
#include <cstdio>
#include <functional>
#include <iostream>
#include <span>

#include "common/format.h"
#include "common/quantity.h"
#include "tool/output/terminal.h"

namespace weft::tool {

// The subcommand that the user chose, bound to its arguments. It returns the exit status.
using Command = std::function<int()>;

// Each of these functions adds subcommands to `app`, and is defined in the command.cpp of the
// subcommand's folder. When `app` parses one of the subcommands, `command` is set to run it.
void add_doctor_command(CLI::App& app, Command& command);
void add_stats_and_top_commands(CLI::App& app, Command& command);
void add_why_command(CLI::App& app, Command& command);
void add_drill_command(CLI::App& app, Command& command);
void add_bench_command(CLI::App& app, Command& command);
void add_topo_command(CLI::App& app, Command& command);
void add_trace_command(CLI::App& app, Command& command);
void add_tune_command(CLI::App& app, Command& command);
void add_settings_command(CLI::App& app, Command& command);
// `after_dashes` is the job's own command line, which the parser is not shown.
void add_run_command(CLI::App& app, Command& command, std::span<char*> after_dashes);

// Prints `text` on standard output, and returns the exit status. If the write fails, it gives the
// cause on standard error.
inline int print(std::string_view text) {
  output::show_progress();
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0)
    return EXIT_SUCCESS;
  std::perror("weft: cannot write to standard output");
  return EXIT_FAILURE;
}

// Adds an option that sets `value` to a whole number from `least` to `most`. The help shows the
// present `value` as the default, unless that is below `least`, which means that there is none.
inline void add_number(CLI::App& app, const char* flags, std::uint64_t& value, std::uint64_t least,
                       std::uint64_t most, std::string_view help) {
  const auto read = [=, &value](const std::string& text) {
    const auto number = parse_count(text);
    if (!number || *number < least || *number > most) {
      throw CLI::ValidationError(flags,
                                 formatted("give a whole number from {} to {}", least, most));
    }
    value = *number;
  };
  app.add_option_function<std::string>(
         flags, read, value < least ? std::string(help) : formatted("{} ({})", help, value))
      ->type_name("N");
}

}  // namespace weft::tool
