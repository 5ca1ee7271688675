// The algorithms and protocols that a tuner chooses among, and their names in tables and in NCCL.
#pragma once

#include <array>
#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nccl/abi_tuner.h"

namespace weft::tuner {

using abi::Algorithm;
using abi::Collective;
using abi::Protocol;

struct Choice {
  Algorithm algorithm;
  Protocol protocol;
  auto operator<=>(const Choice&) const = default;
};

// Each overload returns the names of an enum's values as a table spells them, indexed by NCCL's
// numbers.
constexpr std::array<std::string_view, 5> names_of(Collective) {
  return {"broadcast", "reduce", "allgather", "reducescatter", "allreduce"};
}
constexpr std::array<std::string_view, 7> names_of(Algorithm) {
  return {"tree", "ring", "collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat"};
}
constexpr std::array<std::string_view, 3> names_of(Protocol) { return {"ll", "ll128", "simple"}; }

template <class Enum>
std::string_view name_of(Enum value) {
  return names_of(value)[static_cast<std::size_t>(value)];
}
std::string name_of(Choice choice);

// Returns the algorithm's name as NCCL_ALGO spells it.
std::string_view nccl_name_of(Algorithm algorithm);

// Compares two names, ignoring case, spaces, hyphens and underscores, so that NVLSTree equals
// nvls_tree.
bool same_name(std::string_view a, std::string_view b);

template <class Enum>
std::optional<Enum> named(std::string_view text) {
  const auto names = names_of(Enum{});
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (same_name(text, names[i])) return static_cast<Enum>(i);
  }
  return {};
}

// Returns the choices that NCCL implements for `collective`. A given machine may offer fewer.
std::vector<Choice> choices_for(Collective collective);

// Whether a list in the form of NCCL_ALGO, such as "Ring,Tree" or "^LL", enables `name`.
bool list_allows(std::string_view list, std::string_view name);

}  // namespace weft::tuner
