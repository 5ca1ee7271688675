// Works out which choices NCCL 2.21 has enabled, from its variables and the number of nodes.
#include "tuner/safe_choices.h"

#include <algorithm>
#include <cstdlib>

namespace weft::tuner {
namespace {

bool variable_allows(const char* variable, std::string_view name, bool by_default) {
  const char* value = std::getenv(variable);
  if (value == nullptr) return by_default;
  // Later releases accept spaces in the value, and a separate list for each collective, but NCCL
  // 2.21 understands neither. With such a value, no choice is taken to be enabled.
  const std::string_view list = value;
  return list.find_first_of(" \t\r:;") == std::string_view::npos && list_allows(list, name);
}

bool exists(Algorithm algorithm, std::size_t nodes) {
  switch (algorithm) {
    case Algorithm::nvls:
      return nodes == 1;
    case Algorithm::nvls_tree:
      return nodes > 1;
    // CollNet Direct is never taken to exist, because it needs an NVSwitch and a tuner is not told
    // whether there is one.
    case Algorithm::collnet_direct:
    case Algorithm::pat:  // NCCL 2.21 does not have PAT.
      return false;
    default:
      return true;
  }
}

}  // namespace

SafeChoices::SafeChoices(std::size_t nodes) {
  for (std::size_t number = 0; number < names_of(Collective{}).size(); ++number) {
    const auto collective = static_cast<Collective>(number);
    for (const Choice choice : choices_for(collective)) {
      // LL128 counts as enabled only if NCCL_PROTO is set and allows it. Otherwise NCCL enables it
      // on some hardware only, and a tuner is not told what the hardware is.
      const bool on_by_default = choice.protocol != Protocol::ll128;
      if (exists(choice.algorithm, nodes) &&
          variable_allows("NCCL_ALGO", nccl_name_of(choice.algorithm), true) &&
          variable_allows("NCCL_PROTO", name_of(choice.protocol), on_by_default)) {
        enabled_.emplace_back(collective, choice);
      }
    }
  }
}

bool SafeChoices::allows(Collective collective, Choice choice, bool has_collnet,
                         bool has_nvls) const {
  using enum Algorithm;
  if (choice.algorithm == collnet_chain && !has_collnet) return false;
  if ((choice.algorithm == nvls || choice.algorithm == nvls_tree) && !has_nvls) return false;
  return std::ranges::find(enabled_, std::pair(collective, choice)) != enabled_.end();
}

}  // namespace weft::tuner
