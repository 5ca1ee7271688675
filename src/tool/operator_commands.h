// The flags of `weft doctor`, `weft stats` and `weft top`.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>

namespace weft::cli {

// Parsing one of them sets `command`, which returns the exit status.
using Command = std::function<int()>;
void add_operator_commands(CLI::App& app, Command& command);

}  // namespace weft::cli
