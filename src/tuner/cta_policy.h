// NCCL's policy of using few of the GPU's thread blocks, which NCCL applies only if it has no
// tuner.
#pragma once

#include <string_view>

#include "common/text.h"

namespace weft::tuner {

inline constexpr const char* kCtaPolicyVariable = "NCCL_CTA_POLICY";
inline constexpr const char* kEfficiencyIsLost =
    "NCCL ignores NCCL_CTA_POLICY's EFFICIENCY while a tuner is loaded. Remedy: set "
    "NCCL_TUNER_PLUGIN=none if that policy matters more than the tuning";

// Whether a value of NCCL_CTA_POLICY asks for the policy, by its number or by its name.
inline bool asks_for_efficiency(std::string_view policy) {
  return policy.starts_with('1') || lower_case(policy).find("efficiency") != std::string::npos;
}

}  // namespace weft::tuner
