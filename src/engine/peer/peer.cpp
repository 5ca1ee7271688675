#include "engine/peer/peer.h"

#include "engine/connection/connection.h"

namespace weft::engine {

std::uint64_t Link::notify(wire::Notice notice) {
  notices.push_back(std::move(notice));
  wake();
  return notices_taken + notices.size() - 1;
}

bool Link::settled(std::uint64_t ticket) const {
  const auto holds_it_up = [&](const Packet& packet) {
    return packet.has_notices && packet.first_notice <= ticket;
  };
  return ticket < notices_taken && !unposted.find(holds_it_up) && !in_flight.find(holds_it_up) &&
         !resting.find(holds_it_up);
}

bool Link::all_settled() const {
  return notices.empty() && (notices_taken == 0 || settled(notices_taken - 1));
}

void Link::lose(Fault fault) {
  for (Connection& connection : connections) connection.on_link_lost(fault);
}

void Link::note_fault(unsigned rail, Fault fault) {
  routes[rail].record.fault = fault;
  health.heard &= ~rail_bit(rail);
  health.doubted |= rail_bit(rail);
  health.faulted |= rail_bit(rail);
  health.choose();
  note_work();
}

void Link::note_setback(unsigned rail, Fault fault) {
  note_fault(rail, fault);
  // The first is the cause: later ones may only echo it.
  if (!health.setback) health.setback = fault;
}

}  // namespace weft::engine
