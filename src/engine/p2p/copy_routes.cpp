// Picks the rails for a copy to a GPU, and gives them each other's addresses.
#include "engine/p2p/copy_routes.h"

#include <algorithm>

#include "common/journal.h"

namespace weft::engine {
namespace {

constexpr Duration kLongestDoubt = std::chrono::hours(1);

// Takes the first rail from `start` on, among those of `rails` that work best with the peer.
unsigned best_rail(const Peer& peer, RailMask rails, unsigned start) {
  const RailMask best = peer.rails.best_of(rails);
  return next_rail(best != 0 ? best : rails, start);
}

}  // namespace

CopyRoutes::CopyRoutes(Endpoints& endpoints)
    : endpoints_(endpoints), fails_over_(endpoints.capabilities().fails_over()) {
  update_trusted();
}

RailMask CopyRoutes::in_service() const {
  return first_rails(endpoints_.capabilities().rails) & ~endpoints_.missing();
}

void CopyRoutes::update_trusted() {
  trusted_ = endpoints_.capabilities().close_cancels_writes ? in_service() & ~doubted_ : 0;
}

void CopyRoutes::review(Time now) {
  if (now >= doubt_ends_) doubted_ = 0;
  update_trusted();
}

void CopyRoutes::on_failure(const CopyRoute& route) {
  if (!route.crosses()) return;
  journal::note({}, "gave up a copy to a GPU from rail {} to rail {}", route.from, route.to);
  if (doubted_ == 0) {
    doubt_ends_ = endpoints_.now() + (proven_ ? doubt_time_ : kLongestDoubt);
    doubt_time_ = std::min(2 * doubt_time_, kLongestDoubt);
  }
  doubted_ |= rail_bit(route.from) | rail_bit(route.to);
  update_trusted();
}

std::optional<CopyRoute> CopyRoutes::choose(const Peer& peer, RailMask registered, unsigned wanted,
                                            RailMask failed_alone) {
  const RailMask targets = registered & in_service();
  const RailMask trusted = trusted_ & in_service() & ~peer.rails.down();
  if (targets == 0) return {};
  if (peer.retransmit_agreed && has_two_rails(trusted) && (targets & trusted) != 0) {
    const unsigned to = best_rail(peer, targets & trusted, wanted);
    const unsigned from = best_rail(peer, trusted & ~rail_bit(to), to);
    if (const auto destination = connect(from, to)) return CopyRoute{from, to, destination};
    on_failure({from, to});
    return choose(peer, registered, wanted, failed_alone);
  }
  RailMask left = (targets & ~failed_alone) != 0 ? targets & ~failed_alone : targets;
  // Nothing can stop this copy if its NIC is sick, so it takes the one with the best record.
  if (const RailMask best = peer.rails.best_of(left)) left = best;
  const unsigned rail = next_rail((left & trusted) != 0 ? left & trusted : left, wanted);
  return CopyRoute{rail, rail};
}

// Addresses are inserted on first use, so that a job without such copies runs no admin command for
// them. An old address is no longer in use, because every ingress endpoint has been closed since
// it changed. Empty if an address is refused, or if either rail has gone out of service.
std::optional<AddressHandle> CopyRoutes::connect(unsigned from, unsigned to) {
  Link& link = links_[from][to];
  const Address ingress = endpoints_.address(to, Role::ingress);
  if (link.destination && link.ingress == ingress) return link.destination;
  if (const auto old = std::exchange(link.destination, std::nullopt)) endpoints_.remove(from, *old);
  // EFA refuses a write from a NIC that the target has no address for.
  if (!link.source_known)
    link.source_known = endpoints_.insert(to, endpoints_.address(from, Role::control)).has_value();
  if (!link.source_known) return {};
  link.ingress = ingress;
  link.destination = endpoints_.insert(from, ingress);
  return has_rail(in_service(), from) && has_rail(in_service(), to) ? link.destination
                                                                    : std::nullopt;
}

}  // namespace weft::engine
