// Interprets NCCL's settings as each release of NCCL does, to find the routes to LL and LL128.
#include "plugin/protocol_routes.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "common/format.h"
#include "common/text.h"
#include "plugin/nccl_settings.h"
#include "tuner/named_tuner.h"

namespace weft::plugin {
namespace {

using Fix = ProtocolRoute::Fix;

constexpr const char* kProto = "NCCL_PROTO";
constexpr const char* kTuner = tuner::kTunerVariable;
constexpr const char* kThreshold = "NCCL_P2P_LL_THRESHOLD";
constexpr const char* kSharedBuffers = "NCCL_NET_SHARED_BUFFERS";

constexpr std::array<std::string_view, 5> kCollectives{"Broadcast", "Reduce", "AllGather",
                                                       "ReduceScatter", "AllReduce"};
constexpr int kFirstWithListPerCollective = 24;

// Splits `text` as NCCL does: empty pieces are dropped, and spaces are kept.
std::vector<std::string_view> tokens_of(std::string_view text, char separator) {
  std::vector<std::string_view> tokens;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(separator), text.size());
    if (end > 0) tokens.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return tokens;
}

// Whether a list such as "Ring,Tree" or "^LL" enables `name`.
bool list_enables(std::string_view list, std::string_view name) {
  const bool excluding = list.starts_with('^');
  return excluding != std::ranges::any_of(tokens_of(list.substr(excluding ? 1 : 0), ','),
                                          [&](auto token) { return iequals(token, name); });
}

// Returns the last list that applies to `collective` in a text such as "Simple;allreduce:^LL".
std::optional<std::string_view> list_for(std::string_view collective, std::string_view text) {
  std::optional<std::string_view> list;
  for (const std::string_view entry : tokens_of(text, ';')) {
    const std::vector<std::string_view> parts = tokens_of(entry, ':');
    if (parts.size() == 1) list = parts[0];
    if (parts.size() > 1 && iequals(parts[0], collective)) list = parts[1];
  }
  return list;
}

std::string describe(const char* variable) {
  const std::optional<std::string> text = nccl_setting(variable);
  return text ? formatted("{}={}", variable, printable(*text))
              : formatted("leaving {} unset", variable);
}

std::optional<Fix> if_unset(const char* variable, const char* value) {
  if (!nccl_setting(variable).value_or("").empty()) return std::nullopt;
  return Fix{variable, value};
}

void add_collective_routes(std::vector<ProtocolRoute>& routes, const EnabledProtocols& enabled) {
  // An empty NCCL_PROTO is treated as unset, although before 2.24 it would enable no protocol.
  if (enabled.ll || nccl_setting(kProto) == "") {
    routes.push_back({Ordering::words, describe(kProto) + " lets NCCL use its LL protocol",
                      "unset NCCL_PROTO before the first communicator, or set it to simple",
                      if_unset(kProto, "simple")});
  }
  if (enabled.ll128_forced) {
    routes.push_back({Ordering::lines, describe(kProto) + " makes NCCL enable its LL128 protocol",
                      "unset NCCL_PROTO, or set it to simple"});
  }
  // If the choice of LL128 is left to NCCL, LL is enabled too, and the route to LL above covers the
  // NICs that have GPUDirect. On other NICs, NCCL enables LL128 only if a graph from a file makes
  // it believe that the NIC is close enough to the GPU.
  if (enabled.ll128_by_default && nccl_setting("NCCL_GRAPH_FILE")) {
    routes.push_back({Ordering::lines, "NCCL_GRAPH_FILE may make NCCL enable its LL128 protocol",
                      "start NCCL_PROTO with a list for all collectives that leaves LL128 out",
                      if_unset(kProto, "^LL128")});
  }
}

// NCCL 2.19 to 2.21 disregard NCCL_PROTO in two cases: a collective with no enabled choice runs as
// a ring in any protocol, and a tuner's answer is run unchecked.
void add_routes_around_nccl_proto(std::vector<ProtocolRoute>& routes,
                                  const EnabledProtocols& enabled) {
  const auto add = [&](const char* variable, const char* remedy, std::optional<Fix> fix = {}) {
    routes.push_back({Ordering::lines,
                      describe(variable) + " lets NCCL 2.19 to 2.21 use its LL and LL128 protocols",
                      remedy, fix});
  };
  if (enabled == EnabledProtocols{})
    add(kProto, "set NCCL_PROTO to simple, with no spaces", if_unset(kProto, "simple"));
  const std::string algorithms = nccl_setting("NCCL_ALGO").value_or("");
  if (!algorithms.empty() && !list_enables(algorithms, "Ring"))
    add("NCCL_ALGO", "allow Ring in NCCL_ALGO, or use NCCL 2.22 or later");
  // Weft's own tuner opens no route, because it chooses only protocols that NCCL_PROTO allows.
  if (tuner::find_named_tuner(environment(kTuner), 21).kind == tuner::NamedTuner::Kind::other)
    add(kTuner, "set NCCL_TUNER_PLUGIN to none, or use Weft's tuner", if_unset(kTuner, "none"));
}

// The settings that govern ncclSend and ncclRecv, which ignore NCCL_PROTO. They use LL for messages
// up to a threshold, if they have buffers for LL.
struct SendSettings {
  // Describes the setting that gives ncclSend and ncclRecv LL buffers, or is empty if none does.
  std::string gives_ll_buffers;
  bool user_asks_for_ll = false;
  // False only if NCCL_P2P_LL_THRESHOLD is 0. A negative value does not turn LL off, because up to
  // NCCL 2.21 it means no limit.
  bool has_threshold = false;
};

std::mutex cached_mutex;
SendSettings& cached_settings() {
  // The cached settings are never destroyed, because NCCL's threads may outlive main.
  static auto* const settings = new SendSettings;
  return *settings;
}

// Returns the present settings, combined with any earlier values that NCCL may have cached.
SendSettings send_settings() {
  SendSettings settings{.has_threshold = nccl_number(kThreshold, 1) != 0};
  if (nccl_number(kSharedBuffers, 1) == 0) settings.gives_ll_buffers = describe(kSharedBuffers);
  // Up to NCCL 2.16.2, the variable's name has the prefix NCCL_ twice.
  for (const char* variable :
       {"NCCL_ALLOC_P2P_NET_LL_BUFFERS", "NCCL_NCCL_ALLOC_P2P_NET_LL_BUFFERS"}) {
    if (nccl_number(variable, 0) != 1) continue;
    settings.gives_ll_buffers = describe(variable);
    settings.user_asks_for_ll = true;
  }
  const std::scoped_lock lock(cached_mutex);
  if (settings.gives_ll_buffers.empty())
    settings.gives_ll_buffers = cached_settings().gives_ll_buffers;
  settings.has_threshold |= cached_settings().has_threshold;
  return settings;
}

void add_send_route(std::vector<ProtocolRoute>& routes) {
  const SendSettings settings = send_settings();
  if (settings.gives_ll_buffers.empty() || !settings.has_threshold) return;
  // A threshold that NCCL may have cached can no longer be changed.
  std::optional<Fix> fix = settings.user_asks_for_ll ? std::nullopt : if_unset(kThreshold, "0");
  if (const std::scoped_lock lock(cached_mutex); cached_settings().has_threshold) fix.reset();
  routes.push_back({Ordering::words,
                    settings.gives_ll_buffers + " lets NCCL send and receive with its LL protocol",
                    "start the job without that setting, or with NCCL_P2P_LL_THRESHOLD=0", fix});
}

}  // namespace

EnabledProtocols enabled_protocols(const std::optional<std::string>& nccl_proto,
                                   NcclReleases nccl) {
  EnabledProtocols enabled;
  for (const std::string_view collective : kCollectives) {
    std::optional<std::string_view> list = nccl_proto;
    if (list && nccl.oldest >= kFirstWithListPerCollective) list = list_for(collective, *list);
    enabled.ll |= !list || list_enables(*list, "LL");
    enabled.ll128_forced |= list && list_enables(*list, "LL128");
    enabled.ll128_by_default |= !list;
    enabled.simple |= !list || list_enables(*list, "Simple");
  }
  return enabled;
}

std::string enabled_choices(NcclReleases nccl) {
  std::string enabled;
  const auto add = [&](const char* variable, std::initializer_list<std::string_view> names) {
    const std::string text = nccl_setting(variable).value_or("");
    for (const std::string_view collective : kCollectives) {
      std::optional<std::string_view> list;
      if (!text.empty())
        list = nccl.newest >= kFirstWithListPerCollective ? list_for(collective, text) : text;
      for (const std::string_view name : names)
        enabled += !list || list_enables(*list, name) ? 'y' : 'n';
    }
  };
  add("NCCL_ALGO", {"Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"});
  add(kProto, {"LL", "Simple"});
  return enabled;
}

std::vector<ProtocolRoute> open_routes(NcclReleases nccl) {
  const EnabledProtocols enabled = enabled_protocols(nccl_setting(kProto), nccl);
  std::vector<ProtocolRoute> routes;
  add_collective_routes(routes, enabled);
  if (nccl.may_be_between(19, 21)) add_routes_around_nccl_proto(routes, enabled);
  add_send_route(routes);
  return routes;
}

void remember_cached_settings() {
  SendSettings settings = send_settings();
  const std::scoped_lock lock(cached_mutex);
  cached_settings() = std::move(settings);
}

}  // namespace weft::plugin
