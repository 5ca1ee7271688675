// Writes the output of `weft trace --json`.
#include <nlohmann/json.hpp>

#include "tool/trace/sentences.h"
#include "tool/trace/trace.h"

namespace weft::tool::trace {
namespace {

using Json = nlohmann::ordered_json;

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json describe(const Process& process, const Analysis&) {
  return {{"name", process.name},
          {"node", process.host},
          {"rank", or_null(process.rank)},
          {"recorded", process.report.has_value()}};
}

Json describe(const Path& path, const Analysis& analysis) {
  Json rails = Json::array();
  for (const RailUse& rail : path.rails) {
    rails.push_back({{"rail", rail.rail},
                     {"nic", rail.nic},
                     {"parts", rail.parts},
                     {"bytes", rail.bytes},
                     {"busy_ns", rail.busy},
                     {"stuck_ns", rail.stuck},
                     {"slow", rail.slow}});
  }
  return {{"sender", analysis.processes[path.sender].name},
          {"receiver", analysis.processes[path.receiver].name},
          {"sender_seen", path.sender_seen},
          {"receiver_seen", path.receiver_seen},
          {"transfers", path.transfers},
          {"unfinished", path.unfinished},
          {"unjoined", path.unjoined},
          {"bytes", path.bytes},
          {"time_ns",
           {{"total", path.total()},
            {"wire", path.time[kWire]},
            {"flush", path.time[kFlush]},
            {"back_pressure", path.time[kBackPressure]},
            {"late_receiver", path.time[kLateReceiver]},
            {"late_sender", path.time[kLateSender]},
            {"other", path.time[kOther]}}},
          {"late_receiver", path.late_receiver},
          {"late_sender", path.late_sender},
          {"rails", rails}};
}

// The connection's id is written as a string, because many JSON readers hold numbers as doubles,
// which would round it.
Json describe(const SlowTransfer& transfer, const Analysis& analysis) {
  return {{"sender", analysis.processes[transfer.sender].name},
          {"receiver", analysis.processes[transfer.receiver].name},
          {"connection", std::to_string(transfer.connection)},
          {"tag", transfer.label.tag},
          {"sequence", transfer.label.sequence},
          {"bytes", transfer.bytes},
          {"start_ns", transfer.time.start},
          {"duration_ns", transfer.time.length()},
          {"late_receiver_ns", transfer.late_receiver},
          {"last_rail", or_null(transfer.last_rail)},
          {"finished", transfer.finished}};
}

Json describe(const Failure& failure, const Analysis&) {
  return {{"rank", failure.rank}, {"peer", failure.peer}, {"cause", failure.cause}};
}

Json describe(const SlowNode& slow) {
  return {{"kind", slow.whole ? "slow_node" : "slow_nic"},
          {"node", slow.node},
          {"nics", slow.nics},
          {"sending", slow.sending},
          {"receiving", slow.receiving},
          {"peers", slow.peers},
          {"bytes_per_second", slow.rate},
          {"usual_bytes_per_second", slow.usual_rate},
          {"text", sentence(slow)}};
}

Json describe(const SlowRoute& slow) {
  Json suspects = Json::array();
  if (slow.sender_suspected) suspects.push_back(slow.sender);
  if (slow.receiver_suspected) suspects.push_back(slow.receiver);
  return {{"kind", "slow_link"},
          {"sender", slow.sender},
          {"sender_nics", slow.sender_nics},
          {"receiver", slow.receiver},
          {"receiver_nics", slow.receiver_nics},
          {"suspects", suspects},
          {"bytes_per_second", slow.rate},
          {"usual_bytes_per_second", slow.usual_rate},
          {"text", sentence(slow)}};
}

// Returns the causes of the whole recording or of one collective. sentence() explains
// `collectives`.
Json describe_causes(const SlowHardware& hardware, const std::vector<LateStart>& late_starts,
                     const Analysis& analysis, std::size_t collectives) {
  Json causes = Json::array();
  for (const SlowNode& slow : hardware.nodes) causes.push_back(describe(slow));
  for (const SlowRoute& slow : hardware.routes) causes.push_back(describe(slow));
  for (const LateStart& late : late_starts) {
    Json names = Json::array();
    for (const std::size_t process : late.processes)
      names.push_back(analysis.processes[process].name);
    causes.push_back({{"kind", late.kind == LateStart::kCall     ? "late_rank"
                               : late.kind == LateStart::kNoCall ? "missing_call"
                                                                 : "late_node"},
                      {"node", late.node},
                      {"processes", names},
                      {"delay_ns", late.delay},
                      {"collectives", late.collectives},
                      {"text", sentence(late, analysis, collectives)}});
  }
  return causes;
}

// The communicator's id is written as a string, because many JSON readers would round the number.
Json describe(const Collective& collective, const Analysis& analysis) {
  Json result;
  result["name"] = collective.name;
  result["calls"] = collective.calls;
  result["bytes"] = or_null(collective.bytes);
  result["communicator"] =
      collective.communicator ? Json(std::to_string(*collective.communicator)) : Json();
  result["ranks"] = collective.ranks;
  result["transfers"] = collective.transfers;
  result["network_bytes"] = collective.network_bytes;
  result["start_ns"] = collective.time.start;
  result["duration_ns"] = collective.time.length();
  result["usual_ns"] = or_null(collective.usual_time);
  result["finished"] = collective.finished;
  result["slow"] = collective.slow;
  result["causes"] = describe_causes(collective.hardware, collective.late, analysis, 0);
  return result;
}

Json describe_each(const auto& items, const Analysis& analysis) {
  Json all = Json::array();
  for (const auto& item : items) all.push_back(describe(item, analysis));
  return all;
}

}  // namespace

std::string to_json(const Analysis& analysis) {
  Json document;
  document["paths"] = describe_each(analysis.breakdown.paths, analysis);
  document["slowest"] = describe_each(analysis.breakdown.slowest, analysis);
  document["errors"] = describe_each(analysis.failures, analysis);
  document["unlabelled"] = analysis.unlabelled;
  document["processes"] = describe_each(analysis.processes, analysis);
  document["causes"] =
      describe_causes(analysis.hardware, analysis.late, analysis, analysis.collectives.size());
  document["collectives"] = describe_each(analysis.collectives, analysis);
  document["missing"] = caveats(analysis);
  return document.dump(2) + '\n';
}

}  // namespace weft::tool::trace
