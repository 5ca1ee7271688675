// The order among findings, which decides those that a set keeps.
#include "diagnosis/finding.h"

#include <algorithm>
#include <tuple>

namespace weft::diagnosis {
namespace {

// Ids are random, so this order takes a fair sample of the findings of one kind. It keeps the
// findings of two processes about each other together, since only both show a dead path.
auto place_of(const Finding& finding) {
  const auto subject = static_cast<std::uint64_t>(finding.subject.id);
  const auto witness = static_cast<std::uint64_t>(finding.witness.id);
  constexpr std::uint64_t kOdd = 0x9e37'79b9'7f4a'7c15;
  return std::tuple(finding.kind, ((subject ^ witness) + finding.rail) * kOdd, subject, witness);
}

}  // namespace

bool Findings::holds(const Finding& finding) const {
  return std::ranges::binary_search(findings_, place_of(finding), {}, place_of);
}

bool Findings::add(const Finding& finding) {
  if (finding.kind > Finding::Kind::late || holds(finding)) return false;
  if (!empty() && finding.kind > findings_.front().kind) return false;
  if (!empty() && finding.kind < findings_.front().kind) findings_.clear();
  // Every rank of a stalled job is waiting, and one example says as much as many.
  const std::size_t most = finding.kind == Finding::Kind::waiting ? 1 : kMost;
  findings_.insert(std::ranges::upper_bound(findings_, place_of(finding), {}, place_of), finding);
  if (findings_.size() > most) findings_.pop_back();
  return holds(finding);
}

std::string Findings::encode() const {
  static_assert(std::has_unique_object_representations_v<Finding>);
  return {reinterpret_cast<const char*>(findings_.data()), findings_.size() * sizeof(Finding)};
}

void Findings::add_encoded(std::string_view bytes) {
  for (Finding finding; bytes.size() >= sizeof finding; bytes.remove_prefix(sizeof finding)) {
    bytes.copy(reinterpret_cast<char*>(&finding), sizeof finding);
    add(finding);
  }
}

}  // namespace weft::diagnosis
