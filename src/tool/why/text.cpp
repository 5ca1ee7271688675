// Writes the output of `weft why`: each job's verdict first, and the evidence after it.
#include <cctype>

#include "common/format.h"
#include "tool/output/terminal.h"
#include "tool/stats/wording.h"
#include "tool/why/why.h"

namespace weft::tool::why {
namespace {

std::string as_sentence(std::string text) {
  text.front() = static_cast<char>(std::toupper(static_cast<unsigned char>(text.front())));
  return text + '.';
}

std::string describe_verdict(const Report& report) {
  using output::Colour;
  if (!report.verdict)
    return output::coloured("No rank is stalled, and none is found to be slow.", Colour::green) +
           '\n';
  const diagnosis::Verdict& verdict = *report.verdict;
  std::string text = formatted(
      "{}\nRemedy: {}.\n",
      output::coloured(as_sentence(verdict.text()), verdict.certain ? Colour::red : Colour::yellow),
      verdict.remedy);
  if (!verdict.evidence.empty()) text += "\nEvidence:\n";
  for (const std::string& line : verdict.evidence) text += formatted("  {}\n", line);
  return text;
}

}  // namespace

std::string to_text(std::span<const Report> reports) {
  if (reports.empty()) return std::string(stats::kNoProcess) + '\n';
  std::vector<std::string> blocks;
  for (const Report& report : reports) {
    const std::size_t count = report.processes.size();
    blocks.push_back(formatted("{}\nAsked {} {}{} on this host.\n", describe_verdict(report), count,
                               count == 1 ? "process" : "processes",
                               report.job.empty() ? "" : " of job " + report.job));
  }
  return joined(blocks, "\n");
}

}  // namespace weft::tool::why
