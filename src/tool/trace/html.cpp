// Lays out the page that `weft trace --html` writes.
#include "tool/trace/drawings.h"
#include "tool/trace/quantities.h"
#include "tool/trace/sentences.h"
#include "tool/trace/trace.h"

namespace weft::tool::trace {
namespace {

// The policy keeps the browser from running a script or fetching anything, whatever the page holds.
constexpr const char* kPageHead = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>weft trace</title>
<style>
body { font: 14px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 1040px; margin: 20px auto; padding: 0 16px; overflow-wrap: anywhere }
h1 { font-size: 20px; margin: 0 }
h2 { font-size: 16px; margin: 18px 0 4px }
p, ul { margin: 4px 0 }
ul { padding-left: 20px }
#verdict ul { font-size: 15px; background: #f3f5f8; border-left: 4px solid #4e79a7;
              padding: 8px 12px 8px 30px }
.note, .legend { color: #556070; font-size: 12px }
.legend span { margin-right: 10px; white-space: nowrap }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 4px }
.columns { display: flex; flex-wrap: wrap; column-gap: 32px }
.columns section { flex: 1 1 min-content; min-width: min(100%, 400px) }
svg { font: 11px monospace }
#timeline svg { width: 100%; min-width: 800px }
#heat-map, #timeline { overflow-x: auto }
table { border-collapse: collapse; font-size: 12px; width: 100% }
th { font-weight: normal; text-align: left; padding-right: 12px; width: 42% }
tr { border-top: 1px solid #e3e7ed }
.rail { display: inline-block; min-width: 120px; margin: 4px 10px 4px 0 }
.rail i { display: block; height: 7px }
.tick { stroke: #d5dae2 }
.empty { fill: #f3f5f8 }
.call { fill: #1c2430 }
i, rect, path { background: var(--colour) }
.unknown { --colour: #b8bec8 }
.heat0 { --colour: #9ecae1 }
.heat1 { --colour: #fee391 }
.heat2 { --colour: #fe9929 }
.heat3 { --colour: #d94801 }
.heat4 { --colour: #8c1515 }
.sending { --colour: #4e79a7 }
.awaiting { --colour: #f28e2b }
.receiving { --colour: #59a14f }
.open { --colour: #d9dee6 }
:where(rect, path) { fill: var(--colour) }
</style>
</head>
<body>
<h1>weft trace</h1>
)";

std::string page_section(const char* id, std::string_view title, const std::string& content) {
  return formatted("<section id='{}'>\n<h2>{}</h2>\n{}</section>\n", id, title, content);
}

// Returns the first `top` of `lines` as a list, and says how many more there are.
std::string bullets(const Lines& lines, std::size_t top) {
  std::string items;
  for (std::size_t i = 0; i < std::min(top, lines.size()); ++i)
    items += formatted("<li>{}</li>\n", escaped(lines[i]));
  if (lines.size() > top)
    items += formatted("<li>and {} more: see --top</li>\n", lines.size() - top);
  return items.empty() ? "" : formatted("<ul>\n{}</ul>\n", items);
}

std::string collective_entry(const Collective& collective, const Analysis& analysis,
                             std::size_t top) {
  return formatted("<p><b>{}</b></p>\n{}", escaped(heading(collective)),
                   bullets(verdict(collective, analysis), top));
}

std::string collective_sections(const Analysis& analysis, std::size_t top) {
  const auto slowest = slowest_collectives(analysis.collectives);
  std::string timeline =
      page_section("timeline", "The slowest collective",
                   collective_entry(*slowest.front(), analysis, top) + timeline_drawing(analysis));
  if (slowest.size() == 1 || !slowest.front()->slow) return timeline;
  std::string others;
  for (std::size_t i = 1; i < std::min(top, slowest.size()); ++i)
    others += collective_entry(*slowest[i], analysis, top);
  if (slowest.size() > top)
    others +=
        formatted("<p class='note'>{} more: see --top and --json.</p>\n", slowest.size() - top);
  return timeline + page_section("collectives", "Other slow collectives", others);
}

std::string transfer_section(const Analysis& analysis) {
  const SlowTransfer& slowest = analysis.breakdown.slowest.front();
  return page_section("timeline", "Around the slowest transfer",
                      formatted("<p><b>{} from {} to {} took {}</b></p>\n{}", size(slowest.bytes),
                                escaped(analysis.processes[slowest.sender].label()),
                                escaped(analysis.processes[slowest.receiver].label()),
                                duration(slowest.time.length()), timeline_drawing(analysis)));
}

}  // namespace

std::string to_html(const Analysis& analysis, const std::vector<std::string>& reports,
                    std::size_t top) {
  std::uint64_t transfers = 0;
  for (const Path& path : analysis.breakdown.paths) transfers += path.transfers;
  std::string page = kPageHead;
  page += formatted("<p class='note'>{}, {} and {}</p>\n",
                    output::counted(analysis.processes.size(), "rank"),
                    output::counted(analysis.collectives.size(), "collective"),
                    output::counted(transfers, "transfer"));
  page += page_section("verdict", "Verdict", bullets(findings(analysis), top));
  if (!analysis.breakdown.paths.empty()) {
    page += formatted("<div class='columns'>\n{}{}</div>\n",
                      page_section("heat-map", "Rank by rank", heat_map(analysis)),
                      page_section("rails", "Rails", rail_bars(analysis, top)));
  }
  if (!analysis.collectives.empty()) {
    page += collective_sections(analysis, top);
  } else if (!analysis.breakdown.slowest.empty()) {
    page += transfer_section(analysis);
  }
  if (const Lines missing = caveats(analysis); !missing.empty())
    page += page_section("missing", "Missing from these reports", bullets(missing, missing.size()));
  page += page_section("reports", "Reports",
                       formatted("<p class='note'>{}</p>\n", escaped(joined(reports, ", "))));
  return page + "</body>\n</html>\n";
}

}  // namespace weft::tool::trace
