// Sets the variables that WEFT_ALL_TO_ALL_LL stands for, unless the NIC, NCCL or the user's own
// settings forbid it.
#include "plugin/all_to_all_option.h"

#include <algorithm>
#include <string>
#include <vector>

#include "common/environment.h"
#include "common/format.h"
#include "common/log.h"
#include "common/text.h"
#include "plugin/nccl_release.h"
#include "plugin/nccl_settings.h"

namespace weft::plugin {
namespace {

// Each of these is set to 0. The first gives every send and receive a connection of its own, with a
// ring for each protocol. NCCL 2.24 to 2.30 crash if such a connection is to carry a registered
// buffer, so the other two turn registration off.
//
// NCCL_ALLOC_P2P_NET_LL_BUFFERS would take less memory, but NCCL would still join the transfers of
// one channel into an operation, which fails if some are small enough for LL and others are not.
constexpr const char* kAllToAllVariables[] = {"NCCL_NET_SHARED_BUFFERS", "NCCL_LOCAL_REGISTER",
                                              "NCCL_GRAPH_REGISTER"};

bool decline_all_to_all(std::string_view cause, std::string_view remedy) {
  log(Severity::warning,
      formatted("ignores WEFT_ALL_TO_ALL_LL, because {}. Remedy: {}", cause, remedy));
  return false;
}

}  // namespace

bool apply_all_to_all_option(bool nic_suits_ll) {
  if (!nic_suits_ll)
    return decline_all_to_all("this host's NICs do not keep the order that LL needs", "unset it");
  if (!NcclRelease::current().possible.marks_ll_receives())
    return decline_all_to_all("it needs NCCL 2.24 or later", "unset it, or upgrade NCCL");
  for (const char* name : kAllToAllVariables) {
    if (nccl_number(name, 0) == 0) continue;
    return decline_all_to_all(
        formatted("{}={} is set", name, printable(nccl_setting(name).value_or(""))),
        "unset one of the two");
  }
  std::vector<std::string> assignments;
  for (const char* name : kAllToAllVariables) {
    set_environment(name, "0");
    assignments.push_back(formatted("{}=0", name));
  }
  const auto is_seen = [](const char* name) { return nccl_number(name, 1) == 0; };
  if (!std::ranges::all_of(kAllToAllVariables, is_seen)) {
    return decline_all_to_all("NCCL's environment plugin hides what Weft sets",
                              formatted("have that plugin give {}", joined(assignments, ", ")));
  }
  log(Severity::startup, formatted("set {}, for WEFT_ALL_TO_ALL_LL", joined(assignments, ", ")));
  return true;
}

}  // namespace weft::plugin
