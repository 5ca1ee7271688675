// Tries the possible ways of using EFA (see NicMode) in order of preference, by opening real
// endpoints.
#include "ofi/efa/discovery.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "common/format.h"
#include "common/log.h"
#include "common/text.h"
#include "ofi/harmful_variables.h"
#include "ofi/locked_memory.h"
#include "ofi/query_nics.h"
#include "ofi/rail.h"
#include "ofi/recovery.h"
#include "ofi/startup.h"

namespace weft::ofi {
namespace {

const char* fabric_of(const NicMode& mode) { return mode.direct ? "efa-direct" : "efa"; }

// Whether the user has turned unsolicited writes off. Queue pairs obey the variable from libfabric
// 2.0 on, but fi_getinfo still answers as if the feature were on.
bool unsolicited_writes_forbidden() {
  return fi_version() >= FI_VERSION(2, 0) &&
         libfabric_switch("FI_EFA_USE_UNSOLICITED_WRITE_RECV") == false;
}

// Says whether queue pairs in this mode take writes without a posted receive. Gives nothing if the
// NIC does no writes, or if libfabric does not tell.
std::optional<bool> takes_unsolicited_writes(const NicMode& mode) {
  if (mode.tagged || !mode.native_writes) return {};
  if (mode.direct) return !mode.writes_take_receives;
  if (unsolicited_writes_forbidden()) return false;
  // The efa fabric uses the feature wherever the NIC has it. Only efa-direct, which exists from
  // libfabric 2.1, shows whether the NIC does.
  if (fi_version() < FI_VERSION(2, 1)) return {};
  return !query_nics({.direct = true}, "efa", "efa-direct").empty();
}

// Lists the modes that the settings allow, best first. Every mode that reaches GPU memory comes
// before any that does not. Within each half, efa-direct comes before the efa fabric, and writes
// come before tagged messages.
std::vector<NicMode> modes_allowed(const Settings& settings) {
  std::vector<NicMode> modes;
  for (const bool gpu : {true, false}) {
    // The efa fabric offers FI_HMEM even when this variable forbids the NIC to touch a GPU.
    if (gpu && libfabric_switch(kDisableP2pVariable) == true) continue;
    if (settings.protocol != Protocol::tagged && settings.fabric != Fabric::efa) {
      // The mode in which writes consume no receives comes first. Some NICs can take a write with
      // an immediate without a posted receive ("unsolicited writes"), but the provider turns that
      // feature off if the hints offer FI_RX_CQ_DATA, as the second mode's do.
      if (!unsolicited_writes_forbidden()) modes.push_back({.direct = true, .reaches_gpu = gpu});
      modes.push_back({.direct = true, .writes_take_receives = true, .reaches_gpu = gpu});
    }
    if (settings.fabric == Fabric::efa_direct) continue;
    if (settings.protocol != Protocol::tagged) modes.push_back({.reaches_gpu = gpu});
    if (settings.protocol != Protocol::rdma) modes.push_back({.tagged = true, .reaches_gpu = gpu});
  }
  return modes;
}

template <class T>
std::optional<T> option_of(fid_ep& endpoint, Option option) {
  T value{};
  std::size_t size = sizeof value;
  if (fi_getopt(&endpoint.fid, FI_OPT_ENDPOINT, option, &value, &size) != 0) return {};
  return value;
}

// Returns the NIC's mode with the capabilities filled in that only an open endpoint can report.
NicMode query_endpoint(const Domain& domain) {
  NicMode mode = domain.nic.mode;
  const Fid<fid_ep> endpoint = domain.bare_endpoint(*domain.nic.info);
  // A libfabric that is too old to have these options also emulates reads and writes on the NICs of
  // its time, so a missing option counts as emulation.
  mode.native_reads = option_of<bool>(*endpoint, kEfaEmulatedRead) == false;
  mode.native_writes = option_of<bool>(*endpoint, kEfaEmulatedWrite) == false;
  mode.lines_in_order =
      (mode.tagged || mode.native_writes) && set_option(*endpoint, order_option(mode), true) == 0;
  const std::size_t longest = option_of<std::size_t>(*endpoint, kMaxMsgSize).value_or(kMaxPacket);
  if (longest < kMaxPacket) {
    throw CallError({FI_EMSGSIZE},
                    formatted("{} sends at most {} bytes at once, and Weft needs {}",
                              domain.nic.name, longest, kMaxPacket),
                    "use the efa fabric");
  }
  return mode;
}

// Tries out `nic.mode` by opening endpoints in it, and returns that mode with the capabilities
// filled in that the endpoints report. Returns nothing if the NIC lacks the native writes or reads
// that the mode relies on, so that the caller tries the next mode. Throws SetupError if the NIC
// cannot be opened.
std::optional<NicMode> probe_mode(const Nic& nic, const Settings& settings) {
  Domain domain(nic);
  require_locked_memory(domain, 1);
  const NicMode mode = domain.nic.mode = query_endpoint(domain);
  if (!mode.tagged && !mode.native_writes && settings.protocol != Protocol::rdma) return {};
  // The efa fabric offers FI_HMEM even on a NIC without native reads, but such a NIC has no way to
  // copy into a GPU or to flush, so a mode that reaches GPU memory is rejected. Before libfabric
  // 1.18, an endpoint cannot report whether its reads are native.
  if (mode.reaches_gpu && !mode.native_reads && fi_version() >= FI_VERSION(1, 18)) return {};
  const Rail trial(domain);
  return mode;
}

// Fills in the capabilities in the `mode` of each of `nics`, or returns false if that mode does not
// suit them. A host's NICs are all of one kind, so only the first NIC that works is probed, and the
// others get its result.
bool complete_modes(std::vector<Nic>& nics, const Settings& settings) {
  // The queues are made shallower, because the provider's default depths would lock 100 MiB of
  // memory for each endpoint of the efa fabric.
  for (Nic& nic : nics) {
    nic.info->tx_attr->size = std::min(nic.info->tx_attr->size, kEfaQueueDepth);
    nic.info->rx_attr->size = std::min(nic.info->rx_attr->size, kEfaQueueDepth);
    nic.mode.can_retransmit = obstacle_to_recovery(nic, settings).empty();
  }
  std::optional<NicMode> mode;
  for (const Nic& nic : nics) {
    try {
      mode = probe_mode(nic, settings);
      break;
    } catch (const CallError& error) {
      if (&nic == &nics.back() || !can_skip_nic(nic, error.fault)) throw;
    }
  }
  if (!mode) return false;
  mode->unsolicited_writes = takes_unsolicited_writes(*mode);
  for (Nic& nic : nics) nic.mode = *mode;
  return true;
}

}  // namespace

std::vector<Nic> discover_efa(const Settings& settings) {
  std::optional<CallError> refusal;
  for (const NicMode& mode : modes_allowed(settings)) {
    std::vector<Nic> nics = query_nics(mode, "efa", fabric_of(mode));
    if (nics.empty()) continue;
    refuse_harmful_variables(mode.direct ? FabricPart::efa_direct : FabricPart::efa_fabric);
    try {
      if (complete_modes(nics, settings)) return nics;
    } catch (const CallError& error) {
      log(Severity::startup,
          formatted("passes over a mode of the {} fabric: {}", fabric_of(mode), error.cause()));
      refusal.emplace(error);
    }
  }
  if (refusal) throw CallError(*refusal);
  if (settings.fabric != Fabric::efa_direct || query_nics({.tagged = true}, "efa", "efa").empty()) {
    return {};
  }
  throw SetupError(
      Blame::usage,
      formatted("WEFT_FABRIC=efa-direct needs the RDMA protocol, a NIC with native "
                "writes and libfabric 2.2 (2.4 on p5), and libfabric {} does not offer it here",
                library_version()),
      "unset WEFT_FABRIC");
}

void check_device_rdma_variable(const Nic& nic) {
  const char* text = std::getenv(kDeviceRdmaVariable);
  if (!text) return;
  const std::optional<bool> on = libfabric_switch(kDeviceRdmaVariable);
  if (on == false || (on && (nic.mode.native_reads || fi_version() < FI_VERSION(1, 18)))) return;
  throw SetupError(
      Blame::usage,
      formatted("{}=\"{}\" would make libfabric abort, because {}", kDeviceRdmaVariable,
                printable(text), on ? "this NIC has no RDMA" : "it is not 0 or 1"),
      "unset it: Weft uses RDMA wherever the NIC has it");
}

}  // namespace weft::ofi
