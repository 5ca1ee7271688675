// The names of algorithms and protocols, and the combinations that each collective has.
#include "tuner/table/choice.h"

#include <algorithm>

#include "common/format.h"
#include "common/text.h"

namespace weft::tuner {
namespace {

std::string without_separators(std::string_view name) {
  std::string letters(name);
  std::erase_if(letters, [](char c) { return c == '_' || c == '-' || c == ' '; });
  return letters;
}

}  // namespace

std::string name_of(Choice choice) {
  return formatted("{}/{}", name_of(choice.algorithm), name_of(choice.protocol));
}

std::string_view nccl_name_of(Algorithm algorithm) {
  constexpr std::array kNames{"Tree",     "Ring", "CollNetDirect", "CollNetChain", "NVLS",
                              "NVLSTree", "PAT"};
  return kNames[static_cast<std::size_t>(algorithm)];
}

bool same_name(std::string_view a, std::string_view b) {
  return iequals(without_separators(a), without_separators(b));
}

std::vector<Choice> choices_for(Collective collective) {
  using enum Algorithm;
  std::vector<Choice> choices;
  const auto with_every_protocol = [&](Algorithm algorithm) {
    for (const Protocol protocol : {Protocol::ll, Protocol::ll128, Protocol::simple}) {
      choices.push_back({algorithm, protocol});
    }
  };
  const auto with_simple = [&](std::initializer_list<Algorithm> algorithms) {
    for (const Algorithm algorithm : algorithms) choices.push_back({algorithm, Protocol::simple});
  };
  with_every_protocol(ring);
  if (collective == Collective::all_reduce) {
    with_every_protocol(tree);
    with_simple({nvls, nvls_tree, collnet_direct, collnet_chain});
  } else if (collective == Collective::all_gather || collective == Collective::reduce_scatter) {
    with_simple({pat, nvls, collnet_direct});
  }
  return choices;
}

bool list_allows(std::string_view list, std::string_view name) {
  const bool excluding = list.starts_with('^');
  return excluding != std::ranges::any_of(split(list.substr(excluding ? 1 : 0), ','),
                                          [&](auto entry) { return iequals(entry, name); });
}

}  // namespace weft::tuner
