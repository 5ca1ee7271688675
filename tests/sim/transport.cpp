// How the simulator's transport loses packets, and closes and reopens endpoints on healthy NICs and
// on sick ones.
#include "sim/transport.h"

#include "engine/wire/parse.h"

namespace weft::sim {

using engine::Closure;
using engine::Role;
using Admin = Network::Nic::Admin;

bool Transport::is_lost(const engine::SendDesc& out) const {
  bool lost = false;
  const auto judge = [&](const auto& frame, const auto&...) { lost |= loses_packet(frame.kind); };
  return loses_packet && wire::parse(out.immediate, out.bytes, judge) && lost;
}

void Transport::close(unsigned rail, Role role, Network::Id id) {
  network_.close_endpoint(id);
  rails_[rail].closures[static_cast<int>(role)] = Closure::confirmed;
  if (role == Role::egress) nic(rail).numbers.erase(network_.number_of_endpoint(id));
  let_neighbour_open(rail);
}

void Transport::reserve_ingress_number(unsigned rail) {
  const Network::Id ingress = id(rail, Role::ingress);
  if (ingress != 0) rails_[rail].reserved.push_back(network_.number_of_endpoint(ingress));
}

// Another worker of the process may open an endpoint at any time, and takes the lowest free number.
void Transport::let_neighbour_open(unsigned rail) {
  if (capabilities_.close_cancels_writes && network_.random().percent(50))
    neighbours_.push_back(network_.open_endpoint(nic(rail), rail));
}

void Transport::settle_closed_addresses(bool for_good) {
  for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
    // An ingress endpoint that is out of use but not closed still has its number.
    if (!for_good && has_rail(missing_, rail) && id(rail, Role::ingress) != 0) continue;
    for (const unsigned number : std::exchange(rails_[rail].reserved, {})) {
      if (!for_good) nic(rail).numbers.erase(number);
      let_neighbour_open(rail);
    }
  }
}

void Transport::discard_arrivals(unsigned rail) {
  std::erase_if(nic(rail).completions,
                [](const Network::Unread& unread) { return !unread.completion.operation; });
}

// Ends the pending closure of an out-of-service rail's endpoints, unless its NIC is stalled.
void Transport::close_if_possible(unsigned rail) {
  if (nic(rail).admin == Admin::stalled || network_.now() < rails_[rail].unreadable_until) return;
  for (const Role role : {Role::egress, Role::ingress}) {
    const Network::Id old = std::exchange(rails_[rail].endpoints[static_cast<int>(role)], 0);
    if (old == 0) continue;
    if (nic(rail).admin == Admin::healthy) {
      close(rail, role, old);
    } else {
      network_.leak_endpoint(old);
      rails_[rail].closures[static_cast<int>(role)] = Closure::failed;
    }
  }
  discard_arrivals(rail);
}

void Transport::take_out_of_service(unsigned rail) {
  if (!capabilities_.can_retransmit || has_rail(missing_, rail)) return;
  missing_ |= rail_bit(rail);
  discard_arrivals(rail);
  reserve_ingress_number(rail);
  rails_[rail].closures.fill(Closure::pending);
  Random& random = network_.random();
  if (nic(rail).admin != Admin::healthy) {
    network_.count_stall();
    if (random.percent(30))
      rails_[rail].unreadable_until = network_.now() + std::chrono::milliseconds(random.below(100));
  }
  if (!capabilities_.close_cancels_writes || random.percent(50)) close_if_possible(rail);
}

Fault Transport::reopen(Role role, RailMask rails) {
  network_.count_reopening();
  for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
    if (!has_rail(rails & ~missing_, rail)) continue;
    const bool opens = fit(rail) && !reopen_fault;
    if (!opens && capabilities_.can_retransmit) {
      take_out_of_service(rail);
      continue;
    }
    if (role == Role::ingress) reserve_ingress_number(rail);
    const Network::Id fresh = opens ? network_.open_endpoint(nic(rail), rail) : 0;
    close(rail, role, std::exchange(rails_[rail].endpoints[static_cast<int>(role)], fresh));
  }
  return capabilities_.can_retransmit ? Fault{} : reopen_fault;
}

RailMask Transport::revive() {
  RailMask revived = 0;
  for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
    if (!has_rail(missing_, rail) || network_.random().percent(70)) continue;
    close_if_possible(rail);
    if (!fit(rail) || reopen_fault || id(rail, Role::ingress) != 0) continue;
    for (Network::Id& id : rails_[rail].endpoints) {
      if (id == 0) id = network_.open_endpoint(nic(rail), rail);
    }
    revived |= rail_bit(rail);
  }
  missing_ &= ~revived;
  return revived;
}

}  // namespace weft::sim
