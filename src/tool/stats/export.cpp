// Writes the output of `weft stats` for programs to read: JSON, and Prometheus's text format.
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "common/format.h"
#include "tool/stats/stats.h"

namespace weft::tool::stats {
namespace {

using Json = nlohmann::ordered_json;
using stats::Traffic;

struct Counter {
  const char* name;
  std::uint64_t Traffic::* field;
  const char* help;
};
constexpr Counter kCounters[] = {
    {"sent_bytes", &Traffic::sent_bytes, "Payload handed to the NIC, repeated stripes included"},
    {"received_bytes", &Traffic::received_bytes, "Payload that has arrived"},
    {"sent_messages", &Traffic::sent_messages,
     "Messages sent; on a rail, stripes and eager packets"},
    {"received_messages", &Traffic::received_messages,
     "Messages received; on a rail, stripes and eager packets"},
    {"retries", &Traffic::retries, "Stripes and packets that were sent again"},
    {"failovers", &Traffic::failovers, "Times that a rail to a peer was given up"}};

double seconds(std::uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

Json as_json(const std::string& name, const Traffic& traffic) {
  Json object{{"name", name}};
  for (const Counter& counter : kCounters) object[counter.name] = traffic.*counter.field;
  object["send_latency"] = {{"sum_s", seconds(traffic.latency_ns)}, {"buckets", traffic.latencies}};
  return object;
}

Json as_json(const stats::Pending& one) {
  Json rails = Json::array();
  for (unsigned rail = 0; rail < 8; ++rail) {
    if ((one.rails >> rail & 1) != 0) rails.push_back(rail);
  }
  return {{"operation", name_of(one.work)},    {"peer", one.peer.address()},
          {"connection", one.connection},      {"bytes", one.bytes},
          {"waits_for", name_of(one.awaited)}, {"rails", rails},
          {"stalled_s", one.stalled_ms / 1e3}, {"peer_silent", one.peer_silent != 0}};
}

Json as_json(const stats::Device& device) {
  const stats::Device::Totals& totals = device.totals;
  Json object{{"name", totals.name.text()},
              {"stuck", totals.stuck != 0},
              {"registered_bytes", totals.registered_bytes},
              {"registered_buffers", totals.registered_buffers},
              {"rails", Json::array()},
              {"peers", Json::array()},
              {"pending", Json::array()},
              {"pending_omitted", totals.pending_omitted}};
  for (const stats::RailTraffic& rail : device.rails)
    object["rails"].push_back(as_json(rail.name.text(), rail.traffic));
  for (const stats::PeerTraffic& peer : device.peers)
    object["peers"].emplace_back(as_json(peer.name.address(), peer.traffic))["receiver_wait_s"] =
        seconds(peer.traffic.receiver_wait_ns);
  for (const stats::Pending& one : device.pending) object["pending"].push_back(as_json(one));
  return object;
}

// Returns a Prometheus label, as name="value". The value is quoted as a JSON string, because JSON
// and Prometheus escape printable ASCII in the same way.
std::string label(const char* name, const std::string& value) {
  return formatted("{}={}", name, Json(value).dump());
}

// Collects samples by metric, because Prometheus requires all the samples of a metric to be
// together.
class Metrics {
 public:
  void add(const std::string& name, const char* type, const char* help, const std::string& labels,
           auto value, const char* suffix = "") {
    std::string& family = families_[name];
    if (family.empty())
      family = formatted("# HELP weft_{0} {1}.\n# TYPE weft_{0} {2}\n", name, help, type);
    family += formatted("weft_{}{}{{{}}} {}\n", name, suffix, labels, value);
  }

  void add(const char* scope, const std::string& labels, const Traffic& traffic) {
    for (const Counter& counter : kCounters)
      add(formatted("{}_{}_total", scope, counter.name), "counter", counter.help, labels,
          traffic.*counter.field);
    const auto latency = [&](const std::string& more, auto value, const char* suffix) {
      add(formatted("{}_send_latency_seconds", scope), "histogram",
          "From accepting a send to its completion, for a sample of them", labels + more, value,
          suffix);
    };
    std::uint64_t total = 0;
    for (unsigned bucket = 0; bucket < stats::kBuckets; ++bucket) {
      const std::string bound =
          bucket + 1 < stats::kBuckets ? formatted("{}", std::exp2(bucket) / 1e6) : "+Inf";
      latency(',' + label("le", bound), total += traffic.latencies[bucket], "_bucket");
    }
    latency("", seconds(traffic.latency_ns), "_sum");
    latency("", total, "_count");
  }

  void add(const std::string& process, const stats::Device& device) {
    const std::string labels = process + ',' + label("device", device.totals.name.text());
    add("device_stuck", "gauge", "Whether a call that does not return holds the device's lock",
        labels, device.totals.stuck);
    if (device.totals.stuck != 0 || device.peers.empty()) return;
    add("registered_bytes", "gauge", "Memory that NCCL has registered", labels,
        device.totals.registered_bytes);
    add("pending_transfers", "gauge", "Unfinished sends, receives and other operations", labels,
        device.pending.size() + device.totals.pending_omitted);
    std::uint32_t longest = 0;
    for (const stats::Pending& one : device.pending) longest = std::max(longest, one.stalled_ms);
    add("longest_stall_seconds", "gauge", "For how long a connection with work has moved nothing",
        labels, longest / 1e3);
    for (unsigned number = 0; const stats::RailTraffic& rail : device.rails)
      add("rail", formatted("{},rail=\"{}\",{}", labels, number++, label("nic", rail.name.text())),
          rail.traffic);
    for (const stats::PeerTraffic& peer : device.peers) {
      const std::string with_peer = labels + ',' + label("peer", peer.name.address());
      add("peer", with_peer, peer.traffic);
      add("peer_receiver_wait_seconds_total", "counter",
          "Time that sends waited for a receive to be posted", with_peer,
          seconds(peer.traffic.receiver_wait_ns));
    }
  }

  std::string text() const {
    std::string all;
    for (const auto& [name, family] : families_) all += family;
    return all;
  }

 private:
  std::map<std::string, std::string> families_;
};

}  // namespace

std::string to_json(Processes processes) {
  Json list = Json::array();
  for (const Process& process : processes) {
    Json& object =
        list.emplace_back(Json{{"pid", process.pid},
                               {"command", process.command},
                               {"problem", process.problem ? Json(process.problem) : Json()},
                               {"devices", Json::array()}});
    if (!process.snapshot) continue;
    object["name"] = process.snapshot->process.address();
    object["version"] = process.snapshot->version.text();
    for (const stats::Device& device : process.snapshot->devices)
      object["devices"].push_back(as_json(device));
  }
  return Json{{"processes", list}}.dump(2) + '\n';
}

std::string to_prometheus(Processes processes) {
  Metrics metrics;
  for (const Process& process : processes) {
    const std::string labels =
        formatted("pid=\"{}\",{}", process.pid, label("command", process.command));
    metrics.add("up", "gauge", "Whether the process answered", labels,
                int{process.snapshot.has_value()});
    if (!process.snapshot) continue;
    for (const stats::Device& device : process.snapshot->devices) metrics.add(labels, device);
  }
  return metrics.text();
}

}  // namespace weft::tool::stats
