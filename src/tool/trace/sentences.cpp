// Puts each finding into a sentence, and leaves out those that another finding explains.
#include "tool/trace/sentences.h"

#include <set>

#include "tool/trace/quantities.h"
#include "tool/trace/statistics.h"

namespace weft::tool::trace {
namespace {

std::string some_of(const std::set<std::string>& names) {
  return names.size() <= 3 ? joined(names, ", ")
                           : formatted("{} and {} more", *names.begin(), names.size() - 1);
}

std::string with_nics(const std::string& node, const std::set<std::string>& nics) {
  return nics.empty() ? node : formatted("{} ({})", node, some_of(nics));
}

void add_errors(const Analysis& analysis, Lines& lines) {
  for (const Failure& failure : analysis.failures) {
    lines.push_back(failure.rank.empty() ? formatted("Error: {}", failure.cause)
                                         : formatted("Error at {}, with {}: {}", failure.rank,
                                                     failure.peer, failure.cause));
  }
}

void add_hardware(const SlowHardware& hardware, Lines& lines) {
  for (const SlowNode& node : hardware.nodes) lines.push_back(sentence(node));
  for (const SlowRoute& route : hardware.routes) lines.push_back(sentence(route));
}

// Returns whether a node or a NIC at either end of `rail` has already been named as slow.
bool has_named_end(const RailUse& rail, const Path& path, const Analysis& analysis) {
  return std::ranges::any_of(analysis.hardware.nodes, [&](const SlowNode& slow) {
    return (slow.node == analysis.processes[path.sender].host && slow.nics.contains(rail.nic)) ||
           (slow.node == analysis.processes[path.receiver].host &&
            slow.nics.contains(rail.receiver_nic));
  });
}

void add_rails(const Path& path, const Analysis& analysis, Lines& lines) {
  const std::string sender = analysis.processes[path.sender].label();
  const std::string receiver = analysis.processes[path.receiver].label();
  Lines stuck;
  Nanos longest = 0;
  for (const RailUse& rail : path.rails) {
    if (rail.stuck >= kStuck) stuck.push_back(formatted("rail {} ({})", rail.rail, rail.nic));
    longest = std::max(longest, rail.stuck);
    if (!rail.slow || has_named_end(rail, path, analysis)) continue;
    lines.push_back(formatted(
        "Slow rail: rail {} ({}) from {} to {} carried {}, and the others {}.", rail.rail, rail.nic,
        sender, receiver, rate(rail.bytes_per_second()), rate(path.usual_bytes_per_second())));
  }
  if (stuck.empty()) return;
  lines.push_back(formatted("Stuck: {} had not seen what {} sent on {}, after {}.", receiver,
                            sender, joined(stuck, ", "), duration(longest)));
}

void add_late_peers(const Path& path, const Analysis& analysis, Lines& lines) {
  const auto blame = [&](Cause cause, const char* role, std::size_t index, std::size_t waiting) {
    const Process& late = analysis.processes[index];
    if (std::ranges::count(analysis.late, late.host, &LateStart::node) > 0) return;
    lines.push_back(formatted(
        "Late {}: {} kept {} waiting for {}, which is {} of their time.{}", role, late.label(),
        analysis.processes[waiting].label(), duration(path.time[cause]),
        share(path.time[cause], path.total()),
        late.report ? "" : " Its report is missing, so it may itself have been waiting."));
  };
  if (path.late_receiver) blame(kLateReceiver, "receiver", path.receiver, path.sender);
  if (path.late_sender) blame(kLateSender, "sender", path.sender, path.receiver);
}

void add_unfinished(const Analysis& analysis, Lines& lines) {
  const std::vector<Path>& paths = analysis.breakdown.paths;
  std::uint64_t unfinished = 0;
  for (const Path& path : paths) unfinished += path.unfinished;
  if (unfinished == 0) return;
  const Path& oldest = *std::ranges::max_element(paths, {}, &Path::oldest_unfinished);
  lines.push_back(formatted(
      "Unfinished: {}, at a close or when recording stopped. The oldest, from {} to {}, had been "
      "open for {}.",
      unfinished, analysis.processes[oldest.sender].label(),
      analysis.processes[oldest.receiver].label(), duration(oldest.oldest_unfinished)));
}

void add_missing_reports(const Analysis& analysis, Lines& lines) {
  std::set<std::string> receivers, senders;
  std::uint64_t unjoined = 0;
  for (const Path& path : analysis.breakdown.paths) {
    unjoined += path.unjoined;
    if (!path.receiver_seen) receivers.insert(analysis.processes[path.receiver].label());
    if (!path.sender_seen) senders.insert(analysis.processes[path.sender].label());
  }
  if (!receivers.empty()) {
    lines.push_back(
        formatted("Receives of {}: every wait for a grant counts as a late receiver, though over "
                  "TCP a slow wire looks the same.",
                  some_of(receivers)));
  }
  if (!senders.empty()) {
    lines.push_back(formatted(
        "Sends of {}: a late sender cannot be told from the wire, and both count as other.",
        some_of(senders)));
  }
  if (unjoined > 0) {
    lines.push_back(formatted(
        "The other end of {} transfers: it never came, or fell outside its capture.", unjoined));
  }
}

}  // namespace

std::string sentence(const SlowNode& slow) {
  const char* verb = !slow.receiving ? "sent" : slow.sending ? "sent and received" : "received";
  const std::string evidence =
      formatted("{} at {} per link with {}, and other links carried {}.", verb, rate(slow.rate),
                some_of(slow.peers), rate(slow.usual_rate));
  if (slow.whole) return formatted("Slow node: {} {}", with_nics(slow.node, slow.nics), evidence);
  return formatted("Slow NIC: {} of {} {}", some_of(slow.nics), slow.node, evidence);
}

std::string sentence(const SlowRoute& slow) {
  Lines causes;
  if (slow.sender_suspected) causes.push_back(formatted("{}'s sending", slow.sender));
  if (slow.receiver_suspected) causes.push_back(formatted("{}'s receiving", slow.receiver));
  return formatted(
      "Slow link: {} to {} carried {}, and other links {}. {}",
      with_nics(slow.sender, slow.sender_nics), with_nics(slow.receiver, slow.receiver_nics),
      rate(slow.rate), rate(slow.usual_rate),
      causes.empty()
          ? "Both ends were faster with other nodes, so suspect the network between them."
          : formatted("These reports cannot tell whether the cause is {} or the network between.",
                      joined(causes, ", ")));
}

std::string sentence(const LateStart& late, const Analysis& analysis, std::size_t collectives) {
  std::set<std::string> labels;
  for (const std::size_t process : late.processes)
    labels.insert(analysis.processes[process].label());
  if (late.kind == LateStart::kNoCall) {
    return formatted("Missing call: {} had not called NCCL after its peers had waited for {}.",
                     some_of(labels), duration(late.delay));
  }
  const std::string when =
      collectives == 0
          ? formatted("{} late", duration(late.delay))
          : formatted("late in {} of {}, by {} in all", late.collectives,
                      output::counted(collectives, "collective"), duration(late.delay));
  if (late.kind == LateStart::kCall)
    return formatted("Late rank: {} called NCCL {}.", some_of(labels), when);
  return formatted(
      "Late node: {} started to send {}, which its calls of NCCL do not explain. That was seen at "
      "{}, but any GPU of the node may have been busy.",
      late.node, when, some_of(labels));
}

std::string heading(const Collective& collective) {
  return formatted(
      "{}{}{} at {} s {} {}{}", collective.name,
      collective.calls > 1 ? formatted(" ({} calls together)", collective.calls) : "",
      collective.bytes ? " of " + size(*collective.bytes) : "", seconds(collective.time.start),
      collective.finished ? "took" : "was unfinished after", duration(collective.time.length()),
      collective.usual_time ? formatted(" (usually {})", duration(*collective.usual_time)) : "");
}

Lines verdict(const Collective& collective, const Analysis& analysis) {
  Lines lines;
  add_hardware(collective.hardware, lines);
  for (const LateStart& late : collective.late) lines.push_back(sentence(late, analysis, 0));
  if (!lines.empty() || !collective.slow) return lines;
  if (!collective.finished) {
    lines.emplace_back("No cause found: no rank was seen to start late. Look for a stuck rail.");
  } else if (collective.link_rate == 0) {
    lines.emplace_back(
        "No cause found: no rank was seen to start late, and its messages are too few or too small "
        "to compare links.");
  } else if (collective.link_rate < kSlowShare * collective.usual_link_rate) {
    lines.push_back(formatted(
        "Most links were slow: the faster ones carried {}, and usually {}. No node stands out.",
        rate(collective.link_rate), rate(collective.usual_link_rate)));
  } else {
    lines.emplace_back("No cause found: no rank was seen to start late, and no link stands out.");
  }
  return lines;
}

Lines findings(const Analysis& analysis) {
  const std::vector<Path>& paths = analysis.breakdown.paths;
  Lines lines;
  add_errors(analysis, lines);
  add_hardware(analysis.hardware, lines);
  for (const LateStart& late : analysis.late)
    lines.push_back(sentence(late, analysis, analysis.collectives.size()));
  for (const Path& path : paths) add_rails(path, analysis, lines);
  for (const Path& path : paths) add_late_peers(path, analysis, lines);
  const auto slow = std::ranges::count_if(analysis.collectives, &Collective::slow);
  if (lines.empty()) {
    lines.emplace_back(paths.empty() ? "No transfer was recorded."
                       : slow > 0    ? "No rail or rank stands out over the whole recording."
                                     : "No rail or rank stands out.");
  }
  if (slow > 0)
    lines.push_back(formatted("Slow collectives: {} of {}.", slow, analysis.collectives.size()));
  add_unfinished(analysis, lines);
  return lines;
}

Lines caveats(const Analysis& analysis) {
  Lines lines;
  add_missing_reports(analysis, lines);
  if (analysis.unlabelled > 0) {
    lines.push_back(formatted("{} sends and receives, because their connections had too many tags.",
                              analysis.unlabelled));
  }
  if (analysis.without_collective > 0) {
    lines.push_back(analysis.collectives.empty()
                        ? "NCCL's ranges: the transfers cannot be divided into collectives."
                        : formatted("The call of NCCL behind {}, which no collective includes.",
                                    output::counted(analysis.without_collective, "transfer")));
  }
  std::set<std::string_view> nodes;
  for (const Process& process : analysis.processes) nodes.insert(process.host);
  if (nodes.size() > 1 && analysis.measured_nodes == 0) {
    lines.push_back(formatted("Enough sends of {} or more: no link can be judged by its speed.",
                              size(kLeastMeasuredMessage)));
  } else if (analysis.measured_nodes == 2) {
    lines.emplace_back(
        "A third node's links: with two nodes, a slow node cannot be told from its peer, and may "
        "make every link equally slow.");
  }
  return lines;
}

}  // namespace weft::tool::trace
