// Draws the heat map, the rails and the timeline. The classes that they use are styled in html.cpp.
#include "tool/trace/drawings.h"

#include <numeric>
#include <set>
#include <tuple>

#include "common/text.h"
#include "tool/trace/quantities.h"
#include "tool/trace/statistics.h"

namespace weft::tool::trace {
namespace {

// The width of a character of a label, in pixels. Labels are in an 11-pixel monospaced font.
constexpr double kCharacterWidth = 6.7;

// Returns the indexes of all processes, in the order of their ranks and then of their names.
std::vector<std::size_t> in_rank_order(const std::vector<Process>& processes) {
  std::vector<std::size_t> order(processes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) {
    const Process& process = processes[i];
    // Shorter host names come first, so that node2 is before node10.
    return std::tuple(process.rank.value_or(UINT32_MAX), process.host.size(),
                      std::string_view(process.name));
  });
  return order;
}

// Returns a label that fits beside a drawing. A long one loses its middle.
std::string axis_label(const Process& process) {
  constexpr std::size_t kLongestLabel = 30, kKept = (kLongestLabel - 2) / 2;
  std::string label = process.short_label();
  if (label.size() > kLongestLabel) label.replace(kKept, label.size() - 2 * kKept, "..");
  return label;
}

double label_width(const std::vector<Process>& processes) {
  std::size_t longest = 0;
  for (const Process& process : processes) longest = std::max(longest, axis_label(process).size());
  return kCharacterWidth * static_cast<double>(longest) + 10;
}

std::string svg_label(const Process& process, const std::string& attributes) {
  return formatted("<text {}>{}<title>{}</title></text>\n", attributes,
                   escaped(axis_label(process)), escaped(process.label()));
}

std::string svg(double width, double height, const char* description, const std::string& content) {
  return formatted(
      "<svg role='img' aria-label='{2}' width='{0:.0f}' viewBox='0 0 {0:.0f} "
      "{1:.0f}'>\n{3}</svg>\n",
      width, height, description, content);
}

std::string legend_entry(const char* style, std::string_view text) {
  return formatted("<span><i class='{}'></i>{}</span> ", style, text);
}

double wire_rate(const Path& path) { return bytes_per_second(path.bytes, path.time[kWire]); }

// Returns the class of a heat map's cell whose rate is `share` of the usual one.
const char* heat_class(double share) {
  if (share <= 0) return "unknown";
  if (share < 0.2) return "heat4";
  if (share < 0.4) return "heat3";
  if (share < kSlowShare) return "heat2";
  return share < 0.8 ? "heat1" : "heat0";
}

// Returns the processes that the timeline shows, in the order of their ranks. If there are over
// `most`, those on the nodes that the verdict on the slowest collective names are kept first.
std::vector<std::size_t> timeline_processes(const Analysis& analysis, std::size_t most) {
  std::set<std::string_view> named;
  const auto slowest = slowest_collectives(analysis.collectives);
  const SlowHardware& hardware = slowest.empty() ? analysis.hardware : slowest.front()->hardware;
  for (const SlowNode& slow : hardware.nodes) named.insert(slow.node);
  for (const SlowRoute& slow : hardware.routes) named.insert({slow.sender, slow.receiver});
  if (!slowest.empty()) {
    for (const LateStart& late : slowest.front()->late) named.insert(late.node);
  }
  std::vector<std::size_t> order = in_rank_order(analysis.processes);
  std::erase_if(order, [&](std::size_t i) { return !analysis.timeline.rows.contains(i); });
  std::set<std::size_t> kept;
  for (const bool only_named : {true, false}) {
    for (const std::size_t i : order) {
      if (kept.size() < most && (!only_named || named.contains(analysis.processes[i].host)))
        kept.insert(i);
    }
  }
  std::erase_if(order, [&](std::size_t i) { return !kept.contains(i); });
  return order;
}

// The horizontal scale of a timeline.
struct TimeAxis {
  Interval time;
  double left, width;

  double x(Nanos instant) const {
    const auto since = static_cast<double>(std::clamp(instant, time.start, time.end) - time.start);
    return left + width * since / static_cast<double>(time.length());
  }

  // Returns one bar for each of `intervals`. Bars with under half a pixel between them are drawn as
  // one, so that the size of the page does not grow with the number of transfers.
  std::string bars(const std::vector<Interval>& intervals, double y, const char* style) const {
    constexpr double kLeastWidth = 0.5;
    std::string outline;
    for (std::size_t i = 0; i < intervals.size();) {
      const double from = x(intervals[i].start);
      double to = from + kLeastWidth;
      for (; i < intervals.size() && x(intervals[i].start) < to + kLeastWidth; ++i)
        to = std::max(to, x(intervals[i].end));
      outline += formatted("M{:.1f} {:.0f}H{:.1f}v9H{:.1f}z", from, y, to, from);
    }
    return outline.empty() ? "" : formatted("<path class='{}' d='{}'/>\n", style, outline);
  }
};

}  // namespace

std::string escaped(std::string_view text) {
  std::string result;
  for (const char character : printable(text)) {
    const bool special = std::string_view("<>&\"'").find(character) != std::string_view::npos;
    result += special ? formatted("&#{};", int{character}) : std::string(1, character);
  }
  return result;
}

std::string heat_map(const Analysis& analysis) {
  const std::vector<Process>& processes = analysis.processes;
  const std::vector<std::size_t> order = in_rank_order(processes);
  const auto count = static_cast<double>(order.size());
  const double cell = std::clamp(720 / count, 2.0, 36.0), side = cell * count;
  const double margin = label_width(processes);
  // Where the cells are smaller than a line of text, only some rows and columns get a label.
  const auto labelled = static_cast<std::size_t>(12 / cell) + 1;
  std::string content =
      formatted("<rect class='empty' x='{0:.1f}' y='{0:.1f}' width='{1:.1f}' height='{1:.1f}'/>\n",
                margin, side);
  std::vector<double> position(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) {
    position[order[i]] = margin + cell * static_cast<double>(i);
    if (i % labelled != 0) continue;
    const double middle = position[order[i]] + cell / 2 + 4;
    content += svg_label(processes[order[i]],
                         formatted("x='{:.1f}' y='{:.1f}' text-anchor='end'", margin - 6, middle));
    content += svg_label(
        processes[order[i]],
        formatted("transform='translate({:.1f} {:.1f}) rotate(-90)'", middle, margin - 6));
  }
  std::vector<double> rates;
  for (const Path& path : analysis.breakdown.paths) {
    if (wire_rate(path) > 0) rates.push_back(wire_rate(path));
  }
  const double usual = upper_quartile(rates);
  for (const Path& path : analysis.breakdown.paths) {
    const double own = wire_rate(path);
    content += formatted(
        "<rect class='{0}' x='{1:.1f}' y='{2:.1f}' width='{3:.1f}' height='{3:.1f}'><title>{4} to "
        "{5}: {6}, {7}</title></rect>\n",
        heat_class(own > 0 ? own / usual : 0), position[path.receiver], position[path.sender],
        cell * 0.95, escaped(processes[path.sender].short_label()),
        escaped(processes[path.receiver].short_label()), size(path.bytes),
        own > 0 ? rate(own) : "rate unknown");
  }
  return formatted(
      "<p class='note'>Senders are rows, and receivers are columns. The colour is the rate on the "
      "wire, as a share of the faster pairs' {}.</p>\n{}<p class='legend'>{}</p>\n",
      rate(usual), svg(margin + side, margin + side, "Heat map of senders and receivers", content),
      legend_entry("heat0", "80% or more") + legend_entry("heat1", "60%") +
          legend_entry("heat2", "40%") + legend_entry("heat3", "20%") +
          legend_entry("heat4", "less") + legend_entry("unknown", "unknown"));
}

std::string rail_bars(const Analysis& analysis, std::size_t top) {
  std::vector<std::pair<double, const Path*>> by_slowest_rail;
  std::vector<double> rates;
  for (const Path& path : analysis.breakdown.paths) {
    if (path.rails.empty()) continue;
    for (const RailUse& rail : path.rails) rates.push_back(rail.bytes_per_second());
    by_slowest_rail.emplace_back(
        std::ranges::min(path.rails, {}, &RailUse::bytes_per_second).bytes_per_second(), &path);
  }
  if (rates.empty()) return "<p class='note'>No stripe or eager packet was recorded.</p>\n";
  std::ranges::stable_sort(by_slowest_rail, {}, [](const auto& entry) { return entry.first; });
  const std::size_t pairs = by_slowest_rail.size();
  by_slowest_rail.resize(std::min(top, pairs));
  const double usual = upper_quartile(rates), fastest = std::max(std::ranges::max(rates), 1.0);
  std::string rows;
  for (const auto& [slowest, path] : by_slowest_rail) {
    rows += formatted("<tr><th>{} &rarr; {}</th><td>",
                      escaped(analysis.processes[path->sender].short_label()),
                      escaped(analysis.processes[path->receiver].short_label()));
    for (const RailUse& rail : path->rails) {
      const double own = rail.bytes_per_second();
      rows += formatted(
          "<div class='rail' title='{} in {}'>{} {}: {}{}<i class='{}' "
          "style='width:{:.0f}%'></i></div>",
          size(rail.bytes), output::counted(rail.parts, "part"), rail.rail, escaped(rail.nic),
          rate(own), rail.stuck >= kStuck ? ", <b>stuck</b>" : "",
          heat_class(own > 0 ? own / usual : 0), std::max(1.0, 100 * own / fastest));
    }
    rows += "</td></tr>\n";
  }
  return formatted(
      "<p class='note'>Each rail's rate while it was busy, for {} of {} of ranks, with the slowest "
      "first.</p>\n<table>\n{}</table>\n",
      by_slowest_rail.size(), output::counted(pairs, "pair"), rows);
}

std::string timeline_drawing(const Analysis& analysis) {
  constexpr std::size_t kMostRows = 64;
  constexpr double kRowHeight = 26, kTop = 20, kWidth = 1040;
  constexpr int kTicks = 5;
  const Timeline& timeline = analysis.timeline;
  if (timeline.time.length() == 0) return "<p class='note'>It took no measurable time.</p>\n";
  const std::vector<std::size_t> shown = timeline_processes(analysis, kMostRows);
  const double left = label_width(analysis.processes) + 8;
  const double height = kTop + kRowHeight * static_cast<double>(shown.size());
  const TimeAxis axis{timeline.time, left, kWidth - left - 4};
  std::string content;
  for (int tick = 0; tick <= kTicks; ++tick) {
    const Nanos since = timeline.time.length() / kTicks * tick;
    content += formatted(
        "<path class='tick' d='M{0:.1f} 14V{1:.0f}'/><text x='{0:.1f}' y='10' "
        "text-anchor='{2}'>{3}</text>\n",
        axis.x(timeline.time.start + since), height, tick == kTicks ? "end" : "middle",
        tick == 0 ? "0" : duration(since));
  }
  double y = kTop;
  for (const std::size_t process : shown) {
    const TimelineRow& row = timeline.rows.at(process);
    content += svg_label(analysis.processes[process],
                         formatted("x='{:.1f}' y='{:.0f}' text-anchor='end'", left - 12, y + 13));
    content +=
        axis.bars(row.awaiting_receiver, y, "awaiting") + axis.bars(row.sending, y, "sending");
    content +=
        axis.bars(row.receive_open, y + 10, "open") + axis.bars(row.receiving, y + 10, "receiving");
    if (row.called) {
      const Nanos since = *row.called - timeline.time.start;
      content += formatted(
          "<path class='call' d='M{:.1f} {:.1f}l-7 -7v14z'><title>Called {} {} the first "
          "send</title></path>\n",
          axis.x(*row.called), y + 9.5, duration(since < 0 ? -since : since),
          since < 0 ? "before" : "after");
    }
    y += kRowHeight;
  }
  std::string legend = legend_entry("sending", "sending on the wire") +
                       legend_entry("awaiting", "waiting for the receiver") +
                       legend_entry("receiving", "receiving on the wire") +
                       legend_entry("open", "waiting for the sender");
  if (!analysis.collectives.empty())
    legend += "<span>&#9654; call of NCCL (at 0 if earlier)</span>";
  if (shown.size() < timeline.rows.size())
    legend +=
        formatted("<span>{} of {} ranks are shown</span>", shown.size(), timeline.rows.size());
  return formatted("{}<p class='legend'>{}</p>\n",
                   svg(kWidth, height, "Timeline with one row for each rank", content), legend);
}

}  // namespace weft::tool::trace
