// The subcommands and flags of `weft tune`.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>

namespace weft::cli::tune {

// Parsing one of them sets `action`, which returns what to print.
using Action = std::function<std::string()>;
void add_commands(CLI::App& app, Action& action);

}  // namespace weft::cli::tune
