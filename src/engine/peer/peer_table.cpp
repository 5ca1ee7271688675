#include "engine/peer/peer_table.h"

#include <algorithm>

#include "common/format.h"
#include "common/journal.h"
#include "common/log.h"
#include "engine/connection/connection.h"
#include "engine/connection/errors.h"
#include "engine/connection/timeline.h"

namespace weft::engine {

using namespace std::chrono_literals;

Directory::Directory(Endpoints& endpoints, Outbox& outbox, WorkerCounters& ledger,
                     wire::WorkerId self, std::string_view name)
    : endpoints_(endpoints),
      outbox_(outbox),
      ledger_(ledger),
      scratch_(endpoints.allocate(kLine)),
      self_(self),
      name_(wire::to_field<wire::Name>(name)) {
  for (unsigned rail = 0; trace::on() && rail < capabilities().rails; ++rail) {
    trace::mark(trace::OpenRail{rail_of(capabilities(), rail)});
  }
}

wire::Handle Directory::handle(std::uint64_t listener) const {
  wire::Handle handle{.worker = self_,
                      .listener = listener,
                      .family = wire::to_field<wire::Family>(endpoints_.capabilities().family),
                      .name = name_};
  handle.rails = std::min<unsigned>(handle.control.size(), endpoints_.capabilities().rails);
  for (unsigned rail = 0; rail < handle.rails; ++rail) {
    handle.control[rail] = endpoints_.address(rail, Role::control);
  }
  return handle;
}

wire::Card Directory::card_for(const Link& link) const {
  wire::Card card{.head = {.worker = self_,
                           .scratch = scratch_.remote_start,
                           .name = name_,
                           .epoch = epoch_,
                           .ingress_epoch = ingress_epoch_,
                           .rails = endpoints_.capabilities().rails,
                           .wants_seen = !link.knows_us,
                           .recovers = capabilities().recovers,
                           .standby = static_cast<std::uint8_t>(capabilities().standby)}};
  for (unsigned rail = 0; rail < card.head.rails; ++rail) {
    card.rails[rail] = {.control = endpoints_.address(rail, Role::control),
                        .egress = endpoints_.address(rail, Role::egress),
                        .ingress = endpoints_.address(rail, Role::ingress),
                        .scratch_key = scratch_.keys[rail]};
  }
  return card;
}

Link& Directory::find_or_add(wire::WorkerId peer, const wire::Name& name) {
  Link& link =
      links_
          .try_emplace(peer, peer, wire::from_field(name), *this, ledger_, outbox_.talking(), busy_)
          .first->second;
  let_go(link);  // Unless the caller adds a connection.
  return link;
}

Link* Directory::find(wire::WorkerId peer) {
  const auto at = links_.find(peer);
  return at == links_.end() ? nullptr : &at->second;
}

Link* Directory::reach(const wire::Handle& handle) {
  Link& link = find_or_add(handle.worker, handle.name);
  if (link.rails > 0) return &link;
  const unsigned rails = std::min(handle.rails, endpoints_.capabilities().rails);
  for (unsigned rail = 0; rail < rails; ++rail) {
    if (!replace(link, link.routes[rail].control, rail, handle.control[rail])) return nullptr;
  }
  link.rails = rails;
  link.health.standby = capabilities().standby;
  find_open_rails(link);
  return &link;
}

void Directory::find_open_rails(Link& link) const {
  RailMask open = 0;
  for (unsigned rail = 0; rail < link.rails; ++rail) {
    const Route& route = link.routes[rail];
    if (route.control && (!link.epoch || (route.egress && route.ingress))) open |= rail_bit(rail);
  }
  link.health.open = open & ~endpoints_.missing();
  link.health.choose();
  link.note_work();
}

Link* Directory::meet(const wire::Card& card) {
  Link& link = find_or_add(card.head.worker, card.head.name);
  return adopt(link, card) ? &link : nullptr;
}

bool Directory::adopt(Link& link, const wire::Card& card) {
  const unsigned ours = endpoints_.capabilities().rails;
  const unsigned rails = std::min(ours, card.head.rails);
  if (link.epoch && rails != link.rails) return false;
  if (!link.epoch || precedes(*link.epoch, card.head.epoch)) {
    for (unsigned rail = 0; rail < rails; ++rail) {
      Route& route = link.routes[rail];
      const wire::Card::Rail& theirs = card.rails[rail];
      if (!replace(link, route.control, rail, theirs.control) ||
          !replace(link, route.egress, rail, theirs.egress) ||
          !replace(link, route.ingress, rail, theirs.ingress)) {
        find_open_rails(link);
        return false;
      }
      route.scratch_key = theirs.scratch_key;
    }
    if (!link.epoch && ours != card.head.rails) {
      log(Severity::startup,
          formatted("has {} rails and {} has {}: using the first {} between them", ours, link.name,
                    card.head.rails, rails));
    }
    link.rails = rails;
    link.scratch = card.head.scratch;
    link.epoch = card.head.epoch;
    link.ingress_epoch = card.head.ingress_epoch;
    if (link.fence_asked != link.ingress_epoch) link.fence_asked.reset();
    link.repairs = capabilities().recovers && card.head.recovers != 0;
    link.health.standby = capabilities().standby | card.head.standby;
    find_open_rails(link);
  }
  remove_stale_addresses(link);
  if (card.head.wants_seen) say_seen(link);
  return true;
}

void Directory::say_seen(Link& link) {
  link.notify(wire::encode(wire::Seen{.epoch = *link.epoch, .worker = self_}));
}

void Directory::probe(Link& link) {
  if (link.epoch && link.notices.empty()) say_seen(link);
}

bool Directory::replace(Link& link, std::optional<AddressHandle>& peer, unsigned rail,
                        const Address& address) {
  const bool missing = capabilities().fails_over() && address == Address{};
  const auto inserted = missing ? std::nullopt : endpoints_.insert(rail, address);
  if (!inserted && !missing) return false;
  if (peer && peer == inserted) {
    endpoints_.remove(rail, *peer);  // Only the reference just taken.
  } else if (peer) {
    link.stale_addresses.emplace_back(rail, *peer);
  }
  peer = inserted;
  return true;
}

void Directory::remove_stale_addresses(Link& link) {
  std::erase_if(link.stale_addresses, [&](const auto& stale) {
    const auto& [rail, peer] = stale;
    if (link.routes[rail].in_use()) return false;
    endpoints_.remove(rail, peer);
    return true;
  });
}

void Directory::on_moved(const wire::Card& card) {
  // Without a link this has overtaken a Hello, whose Welcome will show that the card is stale.
  Link* link = find(card.head.worker);
  if (!link || adopt(*link, card)) return;
  for (Connection& connection : link->connections) {
    connection.fail(errors::unusable_addresses());
  }
}

void Directory::on_seen(const wire::Seen& seen) {
  Link* link = find(seen.worker);
  if (link && seen.epoch == epoch_) on_epoch_seen(*link, seen.epoch);
}

void Directory::on_epoch_seen(Link& link, std::uint16_t epoch) {
  if (epoch != epoch_) return announce(link);
  link.knows_us = true;
  link.wake();
}

Fault Directory::reopen(Role role) {
  const trace::Scope scope([&] { return trace::Reopen{{.ingress = role == Role::ingress}}; });
  const Fault fault = endpoints_.reopen(role);
  ++epoch_;
  if (role == Role::ingress) ingress_epoch_ = epoch_;
  if (fault) return fault;
  const char* what = role == Role::ingress ? "reopened its ingress endpoints, to stop writes to it"
                                           : "reopened its egress endpoints, to end sends";
  journal::note({}, what);
  log(Severity::detail, what);
  announce_to_all();
  return {};
}

void Directory::revive() {
  if (endpoints_.missing() == 0 || !endpoints_.revive()) return;
  journal::note({}, "opened endpoints that were missing");
  ++epoch_;
  announce_to_all();
}

void Directory::announce_to_all() {
  for (auto& [peer, link] : links_) find_open_rails(link);
  for (auto& [peer, link] : links_) {
    if (link.rails > 0) announce(link);
  }
}

void Directory::announce(Link& link) {
  link.knows_us = false;
  const wire::Card card = card_for(link);
  link.notify(wire::encode(wire::Moved{}, &card));
}

void Directory::let_go(Link& link) {
  link.farewell = Deadline(1s);
  unused_.ensure_listed(link);
}

void Directory::tick(Time now) {
  for (Link& link : unused_) {
    if (!link.connections.empty()) {
      unused_.remove(link);
      continue;
    }
    // TCP providers answer "try again" for ever when the peer has gone.
    if (link.farewell.passed(now)) outbox_.discard(link);
    if (link.notices.empty() && link.packets == 0 && link.vitals.in_flight == 0 &&
        std::ranges::none_of(link.routes, &Route::in_use))
      erase(link);
  }
}

void Directory::erase(Link& link) {
  remove_stale_addresses(link);
  for (unsigned rail = 0; rail < kMaxRails; ++rail) {
    const Route& route = link.routes[rail];
    for (const std::optional<AddressHandle>& peer : {route.control, route.egress, route.ingress}) {
      if (peer) endpoints_.remove(rail, *peer);
    }
  }
  links_.erase(wire::WorkerId{link.peer});
}

bool Directory::all_settled() const {
  return std::ranges::all_of(links_, [](const auto& entry) { return entry.second.all_settled(); });
}

}  // namespace weft::engine
