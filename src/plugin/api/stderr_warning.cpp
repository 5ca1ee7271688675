// Works out from the environment whether the user would see NCCL's warning.
#include "plugin/api/stderr_warning.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "common/settings/ofi_settings.h"
#include "common/text.h"
#include "plugin/nccl_release.h"
#include "topology/host.h"

namespace weft::plugin::api {
namespace {

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view one) { return iequals(word, one); });
}

// Whether the user seems to expect Weft to run. Being loaded is no evidence, because a package
// installs Weft where NCCL loads it unasked, even on hosts that have other networks.
bool weft_is_expected() {
  // Older releases of NCCL call init even when NCCL_NET has chosen another network.
  if (const std::string network = environment("NCCL_NET"); !network.empty())
    return iequals(network, network_name());
  return !environment("NCCL_NET_PLUGIN").empty() || !variables_starting("WEFT_").empty() ||
         iequals(environment("FI_PROVIDER"), "efa") ||
         std::ranges::any_of(topology::survey_host().nics, &topology::PciDevice::is_efa);
}

}  // namespace

// NCCL does not trim the value
// of NCCL_DEBUG, and shows nothing at all if NCCL_DEBUG_SUBSYS leaves it no subsystem.
bool nccl_shows_warnings() {
  const char* level = std::getenv("NCCL_DEBUG");
  if (!level || !is_one_of(level, {"WARN", "INFO", "ABORT", "TRACE"})) return false;
  if (std::getenv("NCCL_DEBUG_FILE")) return false;
  const char* subsystems = std::getenv("NCCL_DEBUG_SUBSYS");
  if (!subsystems) return true;
  const std::string_view list = subsystems;
  return list.find_first_of("^ ") == std::string_view::npos &&
         std::ranges::any_of(split(list, ','), [](std::string_view name) {
           return is_one_of(name, {"ALL", "INIT", "NET"});
         });
}

bool claim_fallback_warning() noexcept {
  static std::atomic<bool> claimed;
  try {
    if (nccl_shows_warnings() || !weft_is_expected()) return false;
  } catch (const std::exception&) {
    // The host could not be surveyed, so it may have EFA, and the failure should be printed.
    return !claimed.exchange(true);
  }
  return !claimed.exchange(true);
}

bool claim_refusal_warning() noexcept {
  static std::atomic<bool> claimed;
  // NCCL 2.22 connects during a communicator's first collective, and crashes if that fails.
  const bool may_crash = NcclRelease::current().possible.may_be_between(22, 22);
  return (may_crash || !nccl_shows_warnings()) && !claimed.exchange(true);
}

}  // namespace weft::plugin::api
