// Writes the output of `weft stats --json`, which merge.cpp reads back.
#include <nlohmann/json.hpp>

#include "tool/stats/names.h"
#include "tool/stats/report.h"

namespace weft::tool::stats {
namespace {

using Json = nlohmann::ordered_json;

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json rank_json(const ProcessName& name) { return name.rank < 0 ? Json() : Json(name.rank); }
Json id_json(const ProcessName& name) {
  return name.id == ProcessId{} ? Json() : Json(id_text(name.id));
}

Json with_traffic(Json object, const Traffic& traffic) {
  for (const TrafficCounter& counter : kTrafficCounters)
    object[counter.name] = traffic.*counter.field;
  object["send_latency"] = {{"sum_s", in_seconds(traffic.latency_ns)},
                            {"buckets", traffic.latencies}};
  return object;
}

Json as_json(const EfaReading& reading) {
  Json object{{"answered", reading.answered}};
  for (std::size_t i = 0; i < kEfaCounters.size(); ++i)
    object[kEfaCounters[i].name] = reading.values[i] ? Json(*reading.values[i]) : Json();
  return object;
}

Json as_json(const PeerTraffic& peer) {
  Json object = with_traffic(
      {{"name", peer.name.address()}, {"rank", rank_json(peer.name)}, {"id", id_json(peer.name)}},
      peer.traffic);
  object["receiver_wait_s"] = in_seconds(peer.traffic.receiver_wait_ns);
  return object;
}

Json as_json(const Pending& one) {
  Json rails = Json::array();
  for (unsigned rail = 0; rail < kMaxRails; ++rail) {
    if (has_rail(one.rails, rail)) rails.push_back(rail);
  }
  return {{"operation", name_of(one.work)},    {"peer", one.peer.address()},
          {"peer_rank", rank_json(one.peer)},  {"peer_id", id_json(one.peer)},
          {"connection", one.connection},      {"bytes", one.bytes},
          {"waits_for", name_of(one.awaited)}, {"rails", rails},
          {"stalled_s", one.stalled_ms / 1e3}, {"peer_silent", one.peer_silent != 0}};
}

Json as_json(const Device& device, const ProcessReport& process) {
  const Device::Totals& totals = device.totals;
  Json object{{"name", totals.name.text()},
              {"stuck", totals.stuck != 0},
              {"failed_connections", device.failover.failed_connections},
              {"registered_bytes", totals.registered_bytes},
              {"registered_buffers", totals.registered_buffers},
              {"rails", Json::array()},
              {"peers", Json::array()},
              {"pending", Json::array()},
              {"pending_omitted", totals.pending_omitted}};
  for (unsigned number = 0; number < device.rails.size(); ++number) {
    const RailTraffic& rail = device.rails[number];
    const EfaReading* efa = process.efa_of(rail);
    object["rails"].push_back(with_traffic({{"name", rail.name.text()},
                                            {"state", name_of(state_of(device, number))},
                                            {"standby", has_rail(device.failover.standby, number)},
                                            {"efa", efa ? as_json(*efa) : Json()}},
                                           rail.traffic));
  }
  for (const PeerTraffic& peer : device.peers) object["peers"].push_back(as_json(peer));
  for (const Pending& one : device.pending) object["pending"].push_back(as_json(one));
  return object;
}

Json as_json(const ProcessReport& process) {
  const Identity& identity = process.identity;
  Json object{{"host", process.host},
              {"pid", process.pid},
              {"command", process.command},
              {"job", text_or_null(identity.job.text())},
              {"rank", rank_json(identity.process)},
              {"id", id_json(identity.process)},
              {"name", text_or_null(identity.process.address())},
              {"version", text_or_null(identity.version.text())},
              {"problem", text_or_null(process.problem)},
              {"communicators", Json::array()},
              {"devices", Json::array()}};
  if (!process.snapshot) return object;
  for (const Communicator& one : process.snapshot->communicators) {
    object["communicators"].push_back({{"id", id_text(one.id)},
                                       {"rank", one.rank},
                                       {"ranks", one.ranks > 0 ? Json(one.ranks) : Json()},
                                       {"collectives", one.collectives}});
  }
  for (const Device& device : process.snapshot->devices)
    object["devices"].push_back(as_json(device, process));
  return object;
}

}  // namespace

std::string to_json(const Report& report) {
  Json document{{"hosts", Json::array()}, {"processes", Json::array()}};
  for (const auto& [name, unseen] : report.hosts) {
    document["hosts"].push_back({{"name", name},
                                 {"unreadable_pids", unseen.pids},
                                 {"proc_hides_others", unseen.proc_hides_others}});
  }
  for (const ProcessReport& process : report.processes)
    document["processes"].push_back(as_json(process));
  return document.dump(2) + '\n';
}

}  // namespace weft::tool::stats
