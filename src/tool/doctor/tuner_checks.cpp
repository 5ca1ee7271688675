// Checks which tuner NCCL would use beside Weft, and that Weft's tuner can read its rules.
#include <climits>

#include "common/error.h"
#include "common/format.h"
#include "common/text.h"
#include "tool/doctor/checks.h"
#include "tuner/cta_policy.h"
#include "tuner/named_tuner.h"
#include "tuner/rules_in_force.h"

namespace weft::tool::doctor {
namespace {

using TunerKind = tuner::NamedTuner::Kind;

constexpr const char* kTuner = "tuner";
constexpr const char* kUntuned = "none";

void report_missing_tuner(const std::string& asked, const std::string& why, Findings& findings) {
  // The net plugin holds Weft's tuner, so NCCL finds that without a library of the name.
  if (asked.empty() || tuner::names_wefts_tuner(asked)) return;
  const std::string detail = formatted(
      "NCCL_TUNER_PLUGIN={} cannot be loaded ({}), so Weft's tuning applies, if it has any here",
      asked, why);
  // Weft's default tables make the choices of aws-ofi-nccl's tuner, so its absence loses nothing.
  const std::string file = '-' + asked.substr(asked.rfind('/') + 1);
  if (file.find("-ofi") != std::string::npos)
    return findings.warn(kTuner, detail, "unset it, unless the job also runs on aws-ofi-nccl");
  findings.fail(kTuner, detail, "correct its name or the library path, or unset it");
}

std::string check_rules(Findings& findings) try {
  const tuner::RulesInForce rules = tuner::rules_in_force();
  if (rules.sources.empty()) {
    findings.ok(kTuner, "no table applies here, so NCCL chooses for itself");
    return kUntuned;
  }
  findings.ok(kTuner,
              formatted("Weft's has {} rule(s), from {}", rules.table.size(), rules.sources));
  return rules.table.empty() ? kUntuned
                             : "Weft's, with the rules " + tuner::fingerprint(rules.table);
} catch (const SetupError& error) {
  findings.fail(kTuner, error.what());
  return "Weft's, with no usable table";
}

std::string check_named_tuner(Findings& findings) {
  const std::string asked = environment(tuner::kTunerVariable);
  const int version = nccl_version();
  const tuner::NamedTuner named =
      tuner::find_named_tuner(asked, version == 0 ? INT_MAX : version / 100 % 100);
  if (named.kind == TunerKind::missing) report_missing_tuner(asked, named.detail, findings);
  if (named.kind == TunerKind::missing || named.kind == TunerKind::weft)
    return check_rules(findings);

  if (!setting_value("WEFT_TUNER_FILE").empty()) {
    findings.warn(kTuner, "WEFT_TUNER_FILE is set, but NCCL will not load Weft's tuner",
                  "set NCCL_TUNER_PLUGIN=weft");
  }
  if (named.kind == TunerKind::other) {
    findings.ok(kTuner, formatted("NCCL would load the tuner \"{}\"", named.detail));
    return named.detail;
  }
  if (named.detail.empty()) {
    findings.ok(kTuner, "NCCL_TUNER_PLUGIN turns tuning off");
  } else {
    findings.fail(kTuner,
                  formatted("NCCL would open {} and have no tuner, because {}",
                            asked.empty() ? "libnccl-tuner.so" : asked, named.detail),
                  "set NCCL_TUNER_PLUGIN to another tuner, to weft or to none");
  }
  return kUntuned;
}

}  // namespace

std::string check_tuner(Findings& findings) {
  std::string tuning = check_named_tuner(findings);
  if (tuning != kUntuned && tuner::asks_for_efficiency(environment(tuner::kCtaPolicyVariable)))
    findings.warn(kTuner, tuner::kEfficiencyIsLost);
  return tuning;
}

}  // namespace weft::tool::doctor
