// Writes the man pages from the same text as --help, so that the two cannot disagree.
#pragma once

#include <CLI/CLI.hpp>

#include "common/format.h"

namespace weft::tool {

// Escapes `text` so that roff prints it as it is.
inline std::string roff(std::string_view text) {
  // Every line is begun with \&, which prints nothing, because roff would take a line that begins
  // with a full stop for a formatting command.
  std::string escaped = "\\&";
  for (const char c : text) {
    escaped += c == '\\'   ? "\\e"
               : c == '-'  ? "\\-"
               : c == '\'' ? "\\(aq"
               : c == '\n' ? "\n\\&"
                           : std::string(1, c);
  }
  return escaped;
}

// Returns the roff for the options of `command`, followed by its examples.
inline std::string man_page_options(const CLI::App& command) {
  std::string page;
  for (const CLI::Option* option : command.get_options()) {
    page += formatted(".TP\n\\fB{}\\fR{}\n{}\n", roff(option->get_name(false, true)),
                      option->get_expected_min() > 0 ? " " + roff(option->get_type_name()) : "",
                      roff(option->get_description()));
  }
  return page + formatted(".PP\n.nf\n{}\n.fi\n", roff(command.get_footer()));
}

// Returns the page of `weft` or of one subcommand. The subcommands of a subcommand, such as `weft
// tune sweep`, are sections of their parent's page.
inline std::string man_page(const CLI::App& command) {
  const bool top = command.get_parent() == nullptr;
  const std::string words = top ? "weft" : "weft " + command.get_name();
  const std::string title = top ? "weft" : "weft\\-" + command.get_name();
  const auto parts = command.get_subcommands({});
  std::string operands = parts.empty() ? "" : " COMMAND ...";
  for (const CLI::Option* option : command.get_options()) {
    if (!option->get_positional()) continue;
    operands +=
        option->get_required() ? " " + option->get_name(true) : " [" + option->get_name(true) + "]";
  }
  std::string page = formatted(".\\\" Written by `{} --man`. Edit src/tool instead.\n", words);
  page += formatted(".TH {0} 1 \"\" Weft\n.SH NAME\n{0} \\- {1}\n", title,
                    roff(command.get_description()));
  page += formatted(".SH SYNOPSIS\n\\fB{}\\fR [OPTION...]{}\n", words, operands);
  page += ".SH OPTIONS\n" + man_page_options(command) + (parts.empty() ? "" : ".SH COMMANDS\n");
  for (const CLI::App* part : parts) {
    page += top ? formatted(".TP\n\\fBweft\\-{}\\fR(1)\n{}\n", part->get_name(),
                            roff(part->get_description()))
                : formatted(".SS {} {}\n{}\n{}", words, part->get_name(),
                            roff(part->get_description()), man_page_options(*part));
  }
  return top ? page : page + ".SH SEE ALSO\n\\fBweft\\fR(1)\n";
}

}  // namespace weft::tool
