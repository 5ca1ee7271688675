// Looks up contacts and fellow ranks in the evidence of a round.
#include "diagnosis/evidence.h"

#include <algorithm>

namespace weft::diagnosis {

const Contact* Evidence::contact(ProcessId id) const {
  const auto found =
      std::ranges::find(own.contacts, id, [](const Contact& one) { return one.name.id; });
  return found == own.contacts.end() ? nullptr : &*found;
}

std::vector<Fellow> Evidence::fellows(const Position& ours) const {
  std::vector<Fellow> found;
  for (const auto& [id, neighbour] : neighbours) {
    if (!neighbour.status || ours.counted == 0) continue;
    const Status& status = *neighbour.status;
    const auto positions = status.positions();
    const auto theirs = std::ranges::find(positions, ours.communicator, &Position::communicator);
    if (theirs == positions.end() || theirs->counted == 0) continue;
    const auto its = neighbour.histories.find(ours.communicator);
    const Contact* known = contact(id);
    found.push_back({status, *theirs, its == neighbour.histories.end() ? nullptr : &its->second,
                     known != nullptr && known->on_this_host});
  }
  return found;
}

}  // namespace weft::diagnosis
