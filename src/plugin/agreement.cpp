// Encodes a rank's choices as the terms in its handle, and compares them with a peer's.
#include "plugin/agreement.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "common/environment.h"
#include "common/error.h"
#include "common/format.h"
#include "common/log.h"
#include "plugin/nccl_settings.h"

namespace weft::plugin {
namespace {

// The bits of Handle::terms. Each is a choice on which both ends of a connection must agree.
enum Term : std::uint8_t {
  kTagged = 1,
  kDirect = 2,
  kWritesTakeReceives = 4,
  kLl = 8,
  kLl128 = 16,
  kUnsafeRoute = 32,
  // The opposite of kWritesTakeReceives. A rank that cannot tell which holds sets neither.
  kUnsolicitedWrites = 64,
  kAllToAllLl = 128,
};

struct Wording {
  Term term;
  const char *with, *without, *remedy;
};
constexpr const char* kSameProtocols =
    "give every rank the same NCCL_PROTO; `simple` suits every NIC";
constexpr Wording kWordings[] = {
    {kTagged, "the tagged protocol", "the RDMA protocol",
     "give every rank the same WEFT_PROTOCOL; `tagged` suits every NIC"},
    {kDirect, "the efa-direct fabric", "the efa fabric",
     "give every rank the same WEFT_FABRIC; `efa` suits every NIC"},
    {kWritesTakeReceives, "writes that need a posted receive", "unsolicited writes",
     "use one instance type and EFA driver on every host, and give every rank the same "
     "FI_EFA_USE_UNSOLICITED_WRITE_RECV; 0 suits every NIC"},
    {kLl, "NCCL's LL protocol", "no LL protocol", kSameProtocols},
    {kLl128, "NCCL's LL128 protocol", "no LL128 protocol", kSameProtocols},
    {kUnsafeRoute, "NCCL settings that allow LL or LL128 on a NIC that cannot order it",
     "safe settings", "give every rank the same NCCL variables and nccl.conf"},
    {kAllToAllLl, "LL for an all-to-all", "no LL for an all-to-all",
     "give every rank the same WEFT_ALL_TO_ALL_LL, and see whether one has warned that it ignores "
     "it"},
};

Ordering ordering_of(const ofi::Nic& nic, const FlagProtocols& protocols) {
  // Over TCP only words are ordered, because the kernel's copy, like memcpy, may store the end of a
  // 128-byte line before its start.
  if (!nic.efa()) return Ordering::words;
  const bool exempt = protocols.instance_keeps_order && nic.mode.native_writes && !nic.mode.tagged;
  return nic.mode.lines_in_order || exempt ? Ordering::lines : Ordering::none;
}

void require_safe(const std::vector<ProtocolRoute>& routes, const ofi::Nic& nic, Ordering kept) {
  for (const ProtocolRoute& route : routes) {
    if (route.needs <= kept) continue;
    throw SetupError(Blame::usage,
                     formatted("{}, which can give wrong sums without any error here, because {} "
                               "may place bytes out of order",
                               route.cause, nic.name),
                     route.remedy);
  }
}

}  // namespace

bool suits_ll(const ofi::Nic& nic, bool instance_keeps_order) {
  return ordering_of(nic, {.instance_keeps_order = instance_keeps_order}) >= Ordering::words;
}

FlagProtocols settle_flag_protocols(const ofi::Nic& nic, bool instance_keeps_order) {
  FlagProtocols protocols{.guarded = true, .instance_keeps_order = instance_keeps_order};
  const NcclReleases nccl = NcclRelease::current().possible;
  std::vector<std::string_view> changed;
  for (const ProtocolRoute& route : open_routes(nccl)) {
    if (route.needs <= ordering_of(nic, protocols) || !route.fix) continue;
    const auto [variable, value] = *route.fix;
    // If the same variable closes two routes to LL or LL128, the first has the stricter value and
    // is kept.
    if (std::ranges::count(changed, std::string_view(variable)) > 0) continue;
    changed.emplace_back(variable);
    set_environment(variable, value);
    log(Severity::startup, formatted("set {}={}, because {} does not promise 128-byte order",
                                     variable, value, nic.name));
  }
  remember_cached_settings();
  // The settings are read again, because an NCCL environment plugin may hide our changes from NCCL.
  protocols.enabled = enabled_protocols(nccl_setting("NCCL_PROTO"), nccl);
  protocols.routes = open_routes(nccl);
  return protocols;
}

std::uint8_t terms_of(const ofi::Nic& nic, const FlagProtocols& protocols) {
  const auto term = [](Term bit, bool holds) { return holds ? bit : 0; };
  const EnabledProtocols& enabled = protocols.enabled;
  const bool unsafe = std::ranges::any_of(protocols.routes, [&](const ProtocolRoute& route) {
    return route.needs > ordering_of(nic, protocols);
  });
  return static_cast<std::uint8_t>(
      term(kTagged, nic.mode.tagged) | term(kDirect, nic.mode.direct) |
      term(kWritesTakeReceives, nic.mode.unsolicited_writes == false) |
      term(kUnsolicitedWrites, nic.mode.unsolicited_writes == true) |
      term(kLl, nic.efa() && enabled.ll) |
      term(kLl128, nic.efa() && (enabled.ll128_forced || enabled.ll128_by_default)) |
      term(kUnsafeRoute, unsafe) | term(kAllToAllLl, protocols.all_to_all_ll));
}

void require_agreement(const ofi::Nic& nic, const FlagProtocols& protocols,
                       const wire::Handle& theirs) {
  if (const Ordering kept = ordering_of(nic, protocols);
      protocols.guarded && kept != Ordering::lines) {
    require_safe(protocols.routes, nic, kept);
    // Check the present settings too. Before NCCL 2.28, and for a split that shares resources, NCCL
    // reads its settings anew for a communicator without calling init.
    require_safe(open_routes(NcclRelease::current().possible), nic, kept);
  }
  const std::uint8_t ours = terms_of(nic, protocols);
  unsigned differing = ours ^ theirs.terms;
  if ((differing & kUnsolicitedWrites) == 0) differing &= ~unsigned{kWritesTakeReceives};
  // Leave out a difference that another one causes. The protocol decides the fabric, and both
  // decide whether writes consume receives.
  if ((differing & (kTagged | kDirect)) != 0) differing &= ~unsigned{kWritesTakeReceives};
  if ((differing & kTagged) != 0) differing &= ~unsigned{kDirect};
  std::vector<std::string> causes;
  std::vector<std::string_view> remedies;
  for (const Wording& wording : kWordings) {
    if ((differing & wording.term) == 0) continue;
    const bool with = (ours & wording.term) != 0;
    causes.push_back(formatted("{} uses {}, and we use {}", wire::from_field(theirs.name),
                               with ? wording.without : wording.with,
                               with ? wording.with : wording.without));
    if (remedies.empty() || remedies.back() != wording.remedy)
      remedies.emplace_back(wording.remedy);
  }
  if (!causes.empty()) throw SetupError(Blame::usage, joined(causes, "; "), joined(remedies, "; "));
}

}  // namespace weft::plugin
