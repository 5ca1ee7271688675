// Measures how long each rank took to call NCCL, and to send, once nothing else was holding it up.
#include "tool/trace/late_starts.h"

#include "tool/trace/flights.h"

namespace weft::tool::trace {
namespace {

// Returns, for each node, when the first message of each of its incoming connections was offered
// and when it could have arrived, on the common clock. In a tree or a chain, a node cannot send
// before such a message arrives. A wait for the node's own receive is not included.
std::map<std::string_view, std::vector<Interval>> first_inputs(const JoinedCollective& collective,
                                                               const Recording& recording,
                                                               const CommonClock& clock) {
  std::map<const Connection*, Interval> first;
  for (const auto& [connection, transfer] : collective.transfers) {
    const auto& send = transfer->send.whole;
    // Without the sender's report, the input counts from when the receive ended.
    const Nanos offered = send ? send->start : transfer->recv.whole->end;
    const auto known = first.find(connection);
    if (known != first.end() && known->second.start <= offered) continue;
    Nanos on_wire = 0;
    if (send) {
      for (const Part& flight : flights_of(*transfer))
        on_wire = std::max(on_wire, flight.time.length());
    }
    first[connection] = {offered, offered + on_wire};
  }
  std::map<std::string_view, std::vector<Interval>> inputs;
  for (const auto& [connection, time] : first) {
    inputs[recording.processes[connection->receiver.process].host].push_back(
        clock.at(*connection, time));
  }
  return inputs;
}

}  // namespace

LateStartFinder::LateStartFinder(const Recording& recording, const CommonClock& clock)
    : recording_(recording), clock_(clock) {
  for (const auto& [connection, transfer] : recording.transfers()) {
    if (!transfer->send.finished) unfinished_.insert(connection->sender.process);
    if (!transfer->recv.finished) unfinished_.insert(connection->receiver.process);
  }
}

std::vector<LateStart> LateStartFinder::find(const JoinedCollective& collective, Interval time) {
  std::vector<LateStart> found = absent_ranks(collective, time);
  for (LateStart& late : late_members(collective, time)) found.push_back(std::move(late));
  for (const auto& [process, member] : collective.members) {
    if (!member.end) continue;
    const Nanos end = common(process, *member.end);
    Nanos& until =
        node_busy_until_.try_emplace(recording_.processes[process].host, end).first->second;
    until = std::max(until, end);
  }
  return found;
}

Nanos LateStartFinder::common(std::size_t process, Nanos time) const {
  return clock_.at(*recording_.processes[process].report, time);
}

std::vector<LateStart> LateStartFinder::late_members(const JoinedCollective& collective,
                                                     Interval time) const {
  std::vector<LateStart> found;
  const Nanos least = std::max(kLeastDelay, time.length() / 3);
  if (time.length() < least) return found;
  auto inputs = first_inputs(collective, recording_, clock_);
  std::map<std::string_view, LateStart> late_data;
  for (const auto& [process, member] : collective.members) {
    if (!member.end) continue;
    const std::string& node = recording_.processes[process].host;
    // A node that is still busy with an earlier collective is not late for this one.
    const auto busy = node_busy_until_.find(node);
    const Nanos free =
        std::max(time.start, busy == node_busy_until_.end() ? INT64_MIN : busy->second);
    // A late rank spends less time in the collective than the ranks that wait for it. That is
    // measured on each rank's own clock, so an error between the clocks cannot make a rank late.
    const auto delay = [&](Nanos acted, Nanos able) {
      return std::min(common(process, acted) - able, time.length() - (*member.end - acted));
    };
    if (member.called && delay(*member.called, free) >= least) {
      found.push_back({LateStart::kCall, node, {process}, delay(*member.called, free)});
    } else if (member.first_send) {
      Nanos able = free;
      for (const Interval& input : inputs[node]) {
        if (input.start < common(process, *member.first_send)) able = std::max(able, input.end);
      }
      if (delay(*member.first_send, able) < least) continue;
      LateStart& late =
          late_data.try_emplace(node, LateStart{LateStart::kData, node}).first->second;
      late.processes.insert(process);
      late.delay = std::max(late.delay, delay(*member.first_send, able));
    }
  }
  // A rank that called late explains the late data of the other ranks on its node.
  for (const LateStart& late : found) late_data.erase(late.node);
  for (auto& [node, late] : late_data) found.push_back(std::move(late));
  return found;
}

std::vector<LateStart> LateStartFinder::absent_ranks(const JoinedCollective& collective,
                                                     Interval time) const {
  std::set<std::size_t> awaited;
  for (const auto& [connection, transfer] : collective.transfers) {
    if (!transfer->send.finished) awaited.insert(connection->receiver.process);
    if (!transfer->recv.finished) awaited.insert(connection->sender.process);
  }
  std::vector<LateStart> found;
  for (const std::size_t index : awaited) {
    const Process& process = recording_.processes[index];
    // A rank that has unfinished transfers of its own is waiting too, perhaps in an earlier call.
    if (collective.members.contains(index) || unfinished_.contains(index)) continue;
    // The rank's last call must be one whose transfers are known to have come before these.
    const auto busy = node_busy_until_.find(process.host);
    if (process.nccl.calls.empty() || busy == node_busy_until_.end() ||
        common(index, process.nccl.calls.back().time) > busy->second)
      continue;
    const Nanos recorded_until = common(index, recording_.captures[*process.report].duration);
    const Nanos delay = std::min(recorded_until, time.end) - time.start;
    if (delay >= kStuck) found.push_back({LateStart::kNoCall, process.host, {index}, delay});
  }
  return found;
}

}  // namespace weft::tool::trace
