// Writes the output of `weft trace --json`.
#include <nlohmann/json.hpp>

#include "tool/trace/trace.h"

namespace weft::tool::trace {
namespace {

using Json = nlohmann::ordered_json;

Json describe(const Path& path) {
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
  return {{"sender", path.sender},
          {"receiver", path.receiver},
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
Json describe(const SlowTransfer& transfer) {
  return {{"sender", transfer.sender},
          {"receiver", transfer.receiver},
          {"connection", std::to_string(transfer.connection)},
          {"tag", transfer.label.tag},
          {"sequence", transfer.label.sequence},
          {"bytes", transfer.bytes},
          {"start_ns", transfer.time.start},
          {"duration_ns", transfer.time.length()},
          {"late_receiver_ns", transfer.late_receiver},
          {"last_rail", transfer.last_rail ? Json(*transfer.last_rail) : Json()},
          {"finished", transfer.finished}};
}

Json describe(const Failure& failure) {
  return {{"rank", failure.rank}, {"peer", failure.peer}, {"cause", failure.cause}};
}

Json describe_each(const auto& items) {
  Json all = Json::array();
  for (const auto& item : items) all.push_back(describe(item));
  return all;
}

}  // namespace

std::string to_json(const Breakdown& breakdown) {
  const Json document = {{"paths", describe_each(breakdown.paths)},
                         {"slowest", describe_each(breakdown.slowest)},
                         {"errors", describe_each(breakdown.failures)},
                         {"unlabelled", breakdown.unlabelled}};
  return document.dump(2) + '\n';
}

}  // namespace weft::tool::trace
