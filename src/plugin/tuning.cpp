// Sums up a rank's tuning as a hash, and compares that with a peer's.
#include "plugin/tuning.h"

#include <unistd.h>

#include <algorithm>

#include "common/environment.h"
#include "common/error.h"
#include "common/format.h"
#include "common/text.h"
#include "plugin/nccl_release.h"
#include "plugin/nccl_settings.h"
#include "plugin/protocol_routes.h"
#include "topology/host.h"
#include "tuner/named_tuner.h"
#include "tuner/rules_in_force.h"

namespace weft::plugin {
namespace {

using TunerKind = tuner::NamedTuner::Kind;

constexpr const char* kNoTuner = "no tuner";

struct TunerInUse {
  // Two ranks' tuners choose alike if these are equal. A table's path is no part of it.
  std::string identity = kNoTuner;
  std::string description = kNoTuner;
};

tuner::NamedTuner named_tuner() {
  return tuner::find_named_tuner(nccl_setting(tuner::kTunerVariable).value_or(""),
                                 NcclRelease::current().possible.newest);
}

TunerInUse wefts_tuner() try {
  const tuner::RulesInForce rules = tuner::rules_in_force();
  if (rules.table.empty()) return {};
  return {tuner::format_table(rules.table), "the tuner's " + rules.sources};
} catch (const SetupError&) {
  // The tuner's init fails the communicator with this error. If the net plugin's init failed
  // instead, NCCL would carry on over another network.
  return {};
}

TunerInUse tuner_in_use(NcclReleases nccl) {
  constexpr int kFirstWithTuners = 19, kFirstWithWeftsTuner = 21;
  if (nccl.newest < kFirstWithTuners) return {};
  const tuner::NamedTuner named = named_tuner();
  if (named.kind == TunerKind::other)
    return {named.detail, formatted("the tuner \"{}\"", printable(named.detail))};
  return named.kind == TunerKind::none || nccl.newest < kFirstWithWeftsTuner ? TunerInUse{}
                                                                             : wefts_tuner();
}

}  // namespace

Tuning find_tuning() {
  const NcclReleases nccl = NcclRelease::current().possible;
  auto [identity, description] = tuner_in_use(nccl);
  for (const char* variable : {"NCCL_ALGO", "NCCL_PROTO"}) {
    const std::optional<std::string> value = nccl_setting(variable);
    description += value ? formatted(", {}={}", variable, printable(*value)) : "";
  }
  return {std::max(stable_hash(identity + enabled_choices(nccl)), 1U), description};
}

void require_same_tuning(const Tuning& ours, const wire::Handle& theirs) {
  if (theirs.tuning == ours.hash || theirs.tuning == 0 || ours.hash == 0) return;
  throw SetupError(
      Blame::usage,
      formatted("{0} and {1} are tuned differently, and would hang in a collective. {0} has {2}",
                formatted("{}:{}", printable(topology::host_name()), getpid()),
                wire::from_field(theirs.name), ours.description),
      "give every rank the same tuner, table, NCCL_ALGO and NCCL_PROTO, and set "
      "WEFT_DEFAULT_TUNING=no if the job mixes instance types; `weft doctor` shows what differs. "
      "If "
      "these ranks only send, receive or broadcast to each other, set WEFT_TUNING_CHECK=no");
}

void name_own_tuner() {
  if (named_tuner().kind == TunerKind::missing && wefts_tuner().identity != kNoTuner)
    set_environment(tuner::kTunerVariable, "libnccl-net-weft.so");
}

}  // namespace weft::plugin
