// What the subcommands share.
#pragma once

#include <CLI/CLI.hpp>
#include <iostream>

#include "common/format.h"
#include "common/quantity.h"
#include "tool/output/terminal.h"

namespace weft::cli {

// Gives the exit status.
inline int print(std::string_view text) {
  terminal::show_progress();
  std::cout << text << std::flush;
  return std::cout ? EXIT_SUCCESS : EXIT_FAILURE;
}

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
  app.add_option_function<std::string>(flags, read, formatted("{} ({})", help, value))
      ->type_name("N");
}

}  // namespace weft::cli
