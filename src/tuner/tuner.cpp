// Selects the rule that applies to each collective operation of one communicator.
#include "tuner/tuner.h"

#include <algorithm>
#include <utility>

namespace weft::tuner {
namespace {

bool matches(const Rule& rule, const Operation& operation) {
  const auto fits = [](int wanted, int actual) { return wanted == kAny || wanted == actual; };
  return rule.collective == operation.collective && operation.bytes >= rule.min_bytes &&
         operation.bytes <= rule.max_bytes && fits(rule.pipelined, operation.pipelined) &&
         fits(rule.registered, operation.registered);
}

// Returns the first of `rules` that matches `operation` and whose choice `allowed` accepts, or
// null.
const Rule* first_match(const Table& rules, const Operation& operation, const auto& allowed) {
  const auto found = std::ranges::find_if(
      rules, [&](const Rule& rule) { return matches(rule, operation) && allowed(rule.choice); });
  return found == rules.end() ? nullptr : &*found;
}

}  // namespace

Tuner::Tuner(const Table& table, std::size_t ranks, std::size_t nodes)
    : ranks_(ranks), nodes_(nodes), safe_(nodes) {
  for (const Rule& rule : table) {
    if (const auto fixed = rule.for_communicator(ranks, nodes))
      (rule.chunk_bytes == 0 ? choosing_ : chunking_).push_back(*fixed);
  }
}

const Rule* Tuner::choose(const Operation& operation, Costs& costs) {
  const bool is_first = std::exchange(keeps_algorithm_, false);
  const Rule* rule = first_match(choosing_, operation, [&](Choice choice) {
    if (!costs.allows(choice)) return false;
    if (is_first && choice.algorithm != costs.cheapest_algorithm()) return false;
    return choice.algorithm != Algorithm::ring ||
           !costs.avoids_rings(ranks_, nodes_, operation.pipelined);
  });
  if (rule) costs.make_cheapest(rule->choice);
  return rule;
}

const Rule* Tuner::choose_without_costs(const Operation& operation, bool has_collnet,
                                        bool has_nvls) const {
  return first_match(choosing_, operation, [&](Choice choice) {
    return safe_.allows(operation.collective, choice, has_collnet, has_nvls);
  });
}

std::uint64_t Tuner::chunk_bytes(Collective collective, std::uint64_t bytes, Choice running) const {
  const Rule* rule =
      first_match(chunking_, {collective, bytes}, [&](Choice choice) { return choice == running; });
  return rule ? rule->chunk_bytes : 0;
}

}  // namespace weft::tuner
