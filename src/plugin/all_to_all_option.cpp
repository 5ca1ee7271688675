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

struct NcclVariable {
  const char* name;
  int value;
};

// Both are set or neither, because the first alone rules standing grants out, and the second alone
// only costs connections.
constexpr NcclVariable kAllToAllVariables[] = {{"NCCL_ALLOC_P2P_NET_LL_BUFFERS", 1},
                                               {"NCCL_NET_SHARED_COMMS", 0}};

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
  for (const auto& [name, value] : kAllToAllVariables) {
    if (nccl_number(name, value) == value) continue;
    return decline_all_to_all(
        formatted("{}={} is set", name, printable(nccl_setting(name).value_or(""))),
        "unset one of the two");
  }
  std::vector<std::string> assignments;
  for (const auto& [name, value] : kAllToAllVariables) {
    set_environment(name, std::to_string(value));
    assignments.push_back(formatted("{}={}", name, value));
  }
  const auto is_seen = [](const NcclVariable& one) {
    return nccl_number(one.name, -1) == one.value;
  };
  if (!std::ranges::all_of(kAllToAllVariables, is_seen)) {
    return decline_all_to_all("NCCL's environment plugin hides what Weft sets",
                              formatted("have that plugin give {}", joined(assignments, " and ")));
  }
  log(Severity::startup, formatted("set {}, for WEFT_ALL_TO_ALL_LL", joined(assignments, " and ")));
  return true;
}

}  // namespace weft::plugin
