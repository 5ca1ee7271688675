// Collects what must be alike on all nodes of a job, and names the nodes that depart from the rest.
#include "tool/doctor/differences.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <span>

#include "common/format.h"
#include "common/text.h"
#include "gpu/accelerator.h"
#include "ofi/discovery.h"
#include "tool/doctor/checks.h"

namespace weft::tool::doctor {
namespace {

constexpr const char* kAlike = "nodes alike";
constexpr const char* kAbsent = "unset";
constexpr const char* kTuning = "the tuner";
constexpr const char* kWeftVersion = "Weft's version";
constexpr const char* kNcclVersion = "NCCL's version";

// The starts of the names of variables that may rightly differ between nodes. Those that choose the
// tuner are here because its rules are compared instead.
constexpr std::string_view kPerNode[] = {
    "NCCL_DEBUG",      "NCCL_HOSTID",     "NCCL_COMM_ID",     "NCCL_SOCKET_",  "NCCL_IB_HCA",
    "NCCL_CONF_FILE",  "NCCL_TOPO_",      "NCCL_GRAPH_DUMP",  "NCCL_RAS_ADDR", "NCCL_NET_PLUGIN",
    "NCCL_PROFILER_",  "NCCL_TUNER_PLUG", "WEFT_TUNER_FILE",  "WEFT_DEFAULT_", "WEFT_RAILS",
    "WEFT_EVENTS_DIR", "WEFT_TRACE_ROWS", "OFI_NCCL_EXCLUDE_"};

// The starts of the names of things whose difference hangs or fails a job.
constexpr std::string_view kMustAgree[] = {kTuning,
                                           kWeftVersion,
                                           kNcclVersion,
                                           "NCCL_ALGO",
                                           "NCCL_PROTO",
                                           "NCCL_BUFFSIZE",
                                           "NCCL_LL_BUFFSIZE",
                                           "NCCL_LL128_",
                                           "NCCL_NTHREADS",
                                           "NCCL_THREAD_THRESHOLDS",
                                           "NCCL_MIN_",
                                           "NCCL_MAX_",
                                           "NCCL_NCHANNELS_",
                                           "NCCL_P2P_NET_CHUNKSIZE",
                                           "NCCL_P2P_LL_THRESHOLD",
                                           "NCCL_NVLS",
                                           "NCCL_PAT_ENABLE",
                                           "NCCL_RUNTIME_CONNECT"};

bool starts_with_any(std::string_view name, std::span<const std::string_view> starts) {
  return std::ranges::any_of(starts,
                             [&](std::string_view start) { return name.starts_with(start); });
}

// Reports the nodes whose value of `name` is not the commonest one. Returns false if there are
// none.
bool report_difference(const std::string& name, const std::vector<NodeFacts>& facts,
                       const Cluster& cluster, Findings& shared) {
  std::vector<std::string> values;
  std::map<std::string, std::vector<std::string>> nodes_by_value;
  for (std::size_t rank = 0; rank < facts.size(); ++rank) {
    const auto own = facts[rank].find(name);
    values.push_back(own == facts[rank].end() ? kAbsent : own->second);
    // NCCL and libfabric ignore the case of most values.
    nodes_by_value[lower_case(values.back())].push_back(cluster.nodes[rank]);
  }
  const auto holders = [&](const std::string& value) { return nodes_by_value[lower_case(value)]; };
  const auto count_of = [&](const std::string& value) {
    return nodes_by_value[lower_case(value)].size();
  };
  const std::string usual = *std::ranges::max_element(values, {}, count_of);
  for (std::set reported{lower_case(usual)}; const std::string& value : values) {
    if (!reported.insert(lower_case(value)).second) continue;
    shared.add(
        {kAlike, starts_with_any(name, kMustAgree) ? Verdict::failure : Verdict::warning,
         formatted("{} is {}, but {} on {} other node(s)", name, value, usual, count_of(usual)),
         "make it the same on every node", holders(value)});
  }
  return nodes_by_value.size() > 1;
}

}  // namespace

NodeFacts collect_facts(const std::string& tuning, bool with_gpu) {
  NodeFacts facts{{kTuning, tuning},
                  {kWeftVersion, PACKAGE_VERSION},
                  {"libfabric's version", ofi::library_version()}};
  const int nccl = nccl_version();
  facts[kNcclVersion] = nccl == 0
                            ? "unknown (no libnccl.so.2 is on the library path)"
                            : formatted("{}.{}.{}", nccl / 10000, nccl / 100 % 100, nccl % 100);
  if (with_gpu) {
    const auto driver = gpu::find_accelerator();
    facts["the GPU's driver"] = driver ? (*driver)->describe() : "missing";
  }
  for (const char* prefix : {"NCCL_", "WEFT_", "OFI_NCCL_", "FI_"}) {
    for (const std::string& name : variables_starting(prefix)) {
      const std::string value = environment(name.c_str());
      if (!value.empty() && !starts_with_any(name, kPerNode))
        facts[printable(name)] = formatted("\"{}\"", printable(value));
    }
  }
  return facts;
}

void check_differences(Cluster& cluster, const NodeFacts& ours, Findings& shared) {
  std::vector<std::string> to_each(cluster.bootstrap.size());
  to_each.front() =
      nlohmann::json(ours).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  const std::vector<std::string> reports = cluster.bootstrap.exchange(std::move(to_each));
  if (cluster.bootstrap.rank() != 0) return;
  std::vector<NodeFacts> facts;
  std::set<std::string> names;
  for (const std::string& report : reports) {
    facts.push_back(nlohmann::json::parse(report).get<NodeFacts>());
    for (const auto& [name, value] : facts.back()) names.insert(name);
  }
  bool differs = false;
  for (const std::string& name : names) differs |= report_difference(name, facts, cluster, shared);
  if (!differs) shared.ok(kAlike, "the nodes have the same settings, tuning and versions");
}

}  // namespace weft::tool::doctor
