// Writes the output of `weft stats --prometheus`, in Prometheus's text format.
#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_set>

#include "tool/stats/names.h"
#include "tool/stats/report.h"

namespace weft::tool::stats {
namespace {

// Returns a label as name="value". Every value in a report is printable ASCII, so only the quote
// and the backslash need an escape.
std::string label(const char* name, const std::string& value) {
  std::string text = formatted("{}=\"", name);
  for (const char c : value) {
    if (c == '"' || c == '\\') text += '\\';
    text += c;
  }
  return text + '"';
}

// Prometheus takes a label with an empty value for one that is absent.
std::string rank_label(const char* name, const ProcessName& process) {
  return label(name, process.rank < 0 ? "" : std::to_string(process.rank));
}

// Collects samples by metric, because Prometheus requires all the samples of a metric to be
// together.
class Metrics {
 public:
  // A series that has been added before is ignored, because a duplicate makes the node exporter
  // report an error. The counters of a NIC are added once for each process that uses it.
  void add(const std::string& name, const char* type, const char* help, const std::string& labels,
           auto value, const char* suffix = "") {
    const std::string series = formatted("weft_{}{}{{{}}}", name, suffix, labels);
    if (!series_.insert(series).second) return;
    std::string& family = families_[name];
    if (family.empty())
      family = formatted("# HELP weft_{0} {1}.\n# TYPE weft_{0} {2}\n", name, help, type);
    family += formatted("{} {}\n", series, value);
  }

  std::string text() const {
    std::string all;
    for (const auto& [name, family] : families_) all += family;
    return all;
  }

 private:
  std::map<std::string, std::string> families_;
  std::unordered_set<std::string> series_;
};

void add_traffic(Metrics& metrics, const char* scope, const std::string& labels,
                 const Traffic& traffic) {
  for (const TrafficCounter& counter : kTrafficCounters)
    metrics.add(formatted("{}_{}_total", scope, counter.name), "counter", counter.help, labels,
                traffic.*counter.field);
  const auto latency = [&](const std::string& more, auto value, const char* suffix) {
    metrics.add(formatted("{}_send_latency_seconds", scope), "histogram",
                "From accepting a send to its completion, for a sample of them", labels + more,
                value, suffix);
  };
  std::uint64_t total = 0;
  for (unsigned bucket = 0; bucket < kBuckets; ++bucket) {
    const std::string bound =
        bucket + 1 < kBuckets ? formatted("{}", std::exp2(bucket) / 1e6) : "+Inf";
    latency(',' + label("le", bound), total += traffic.latencies[bucket], "_bucket");
  }
  latency("", in_seconds(traffic.latency_ns), "_sum");
  latency("", total, "_count");
}

void add_rails(Metrics& metrics, const std::string& device_labels, const Device& device) {
  for (unsigned number = 0; number < device.rails.size(); ++number) {
    const RailTraffic& rail = device.rails[number];
    const std::string labels =
        formatted("{},rail=\"{}\",{}", device_labels, number, label("nic", rail.name.text()));
    add_traffic(metrics, "rail", labels, rail.traffic);
    for (const RailState state : {RailState::up, RailState::slow, RailState::out})
      metrics.add("rail_state", "gauge", "1 for the rail's worst state towards any peer",
                  labels + ',' + label("state", name_of(state)),
                  int{state == state_of(device, number)});
  }
}

void add_peers(Metrics& metrics, const std::string& device_labels, const Device& device) {
  for (const PeerTraffic& peer : device.peers) {
    const std::string labels =
        formatted("{},{},{},{}", device_labels, label("peer", peer.name.address()),
                  rank_label("peer_rank", peer.name), label("peer_id", id_text(peer.name.id)));
    add_traffic(metrics, "peer", labels, peer.traffic);
    metrics.add("peer_receiver_wait_seconds_total", "counter",
                "Time that sends waited for a receive to be posted", labels,
                in_seconds(peer.traffic.receiver_wait_ns));
  }
}

void add_device(Metrics& metrics, const std::string& labels, const Device& device, bool per_peer) {
  metrics.add("device_stuck", "gauge",
              "Whether a call that does not return holds the device's lock", labels,
              device.totals.stuck);
  if (device.totals.stuck != 0 || !in_use(device)) return;
  metrics.add("registered_bytes", "gauge", "Memory that NCCL has registered", labels,
              device.totals.registered_bytes);
  metrics.add("failed_connections", "gauge", "Connections that have failed and are not yet closed",
              labels, device.failover.failed_connections);
  metrics.add("pending_transfers", "gauge", "Unfinished sends, receives and other operations",
              labels, device.pending.size() + device.totals.pending_omitted);
  std::uint32_t longest = 0;
  for (const Pending& one : device.pending) longest = std::max(longest, one.stalled_ms);
  metrics.add("longest_stall_seconds", "gauge",
              "For how long a connection with work has moved nothing", labels, longest / 1e3);
  std::uint64_t waited = 0;
  for (const PeerTraffic& peer : device.peers) waited += peer.traffic.receiver_wait_ns;
  metrics.add("receiver_wait_seconds_total", "counter",
              "Time that sends waited for a receive to be posted, over all peers", labels,
              in_seconds(waited));
  add_rails(metrics, labels, device);
  if (per_peer) add_peers(metrics, labels, device);
}

// A NIC's counters cover all its users, so their series name no job or rank.
void add_nics(Metrics& metrics, const ProcessReport& process) {
  for (const auto& [nic, reading] : process.nics) {
    const std::string labels = label("host", process.host) + ',' + label("nic", nic);
    metrics.add("efa_up", "gauge", "Whether the driver returned from reading the NIC's counters",
                labels, int{reading.answered});
    for (std::size_t i = 0; i < kEfaCounters.size(); ++i) {
      if (!reading.values[i]) continue;
      metrics.add(formatted("efa_{}_total", kEfaCounters[i].name), "counter", kEfaCounters[i].help,
                  labels, *reading.values[i]);
    }
  }
}

void add_process(Metrics& metrics, const ProcessReport& process, bool per_peer) {
  // The job's label is not called `job`, which Prometheus sets to the name of the scrape job. The
  // id keeps processes apart that share all the other labels, as those of two containers can.
  const Identity& identity = process.identity;
  const std::string labels =
      formatted("{},{},{},pid=\"{}\",{},{}", label("weft_job", identity.job.text()),
                rank_label("rank", identity.process), label("host", process.host), process.pid,
                label("command", process.command), label("id", id_text(identity.process.id)));
  metrics.add("up", "gauge", "Whether the process answered", labels,
              int{process.snapshot.has_value()});
  if (!process.snapshot) return;
  for (const Communicator& one : process.snapshot->communicators) {
    metrics.add("collectives_total", "counter", "Collectives that the rank has entered",
                formatted("{},{},communicator_rank=\"{}\"", labels,
                          label("communicator", id_text(one.id)), one.rank),
                one.collectives);
  }
  // Devices have a number as well as a name, because two of them can be made of the same NICs.
  for (unsigned number = 0; const Device& device : process.snapshot->devices) {
    add_device(metrics,
               formatted("{},{},device_number=\"{}\"", labels,
                         label("device", device.totals.name.text()), number++),
               device, per_peer);
  }
  add_nics(metrics, process);
}

}  // namespace

std::string to_prometheus(const Report& report, bool per_peer) {
  Metrics metrics;
  for (const auto& [name, unseen] : report.hosts) {
    metrics.add("unreadable_processes", "gauge",
                "Processes that use Weft and that this user may not read", label("host", name),
                unseen.pids.size());
  }
  for (const ProcessReport& process : report.processes) add_process(metrics, process, per_peer);
  return metrics.text();
}

}  // namespace weft::tool::stats
