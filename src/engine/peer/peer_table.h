// A worker's links, and the exchange of addresses that keeps them true.
#pragma once

#include <cstring>
#include <string_view>
#include <unordered_map>

#include "common/serial.h"
#include "engine/peer/control_queue.h"
#include "engine/peer/peer.h"
#include "engine/wire/handle.h"

namespace weft::engine {

class Directory {
 public:
  Directory(Endpoints& endpoints, Outbox& outbox, WorkerCounters& ledger, wire::WorkerId self,
            std::string_view name);

  std::string_view name() const { return {name_.data(), strnlen(name_.data(), name_.size())}; }
  wire::WorkerId self() const { return self_; }
  const Capabilities& capabilities() const { return endpoints_.capabilities(); }

  wire::Handle handle(std::uint64_t listener) const;
  wire::Card card_for(const Link& link) const;
  std::uint16_t epoch() const { return epoch_; }
  std::uint16_t ingress_epoch() const { return ingress_epoch_; }
  const Memory& scratch() const { return scratch_; }

  // Each finds or makes the link, and gives null if the peer's addresses are unusable.
  Link* reach(const wire::Handle& handle);
  Link* meet(const wire::Card& card);

  Link* find(wire::WorkerId peer);
  void for_each(auto visit) {
    for (auto& [peer, link] : links_) visit(link);
  }

  void on_moved(const wire::Card& card);
  void on_seen(const wire::Seen& seen);
  // For a peer that says which of our cards it holds.
  void on_epoch_seen(Link& link, std::uint16_t epoch);

  // Sends a packet, so that the link fails if its peer has gone.
  void probe(Link& link);

  // Reopens a role's endpoints and tells every peer.
  Fault reopen(Role role);
  // The same for those that could not be opened before.
  void revive();

  void remove_stale_addresses(Link& link);
  List<Link, Busy>& busy() { return busy_; }

  // Once it has no connection and nothing to say, the link goes at a later tick.
  void let_go(Link& link);
  void tick(Time now);

  bool all_settled() const;
  std::size_t size() const { return links_.size(); }

 private:
  Link& find_or_add(wire::WorkerId peer, const wire::Name& name);
  bool adopt(Link& link, const wire::Card& card);
  void find_open_rails(Link& link) const;
  void announce_to_all();
  bool replace(Link& link, std::optional<AddressHandle>& peer, unsigned rail,
               const Address& address);
  void say_seen(Link& link);
  void announce(Link& link);
  void erase(Link& link);

  Endpoints& endpoints_;
  Outbox& outbox_;
  WorkerCounters& ledger_;
  const Memory& scratch_;
  const wire::WorkerId self_;
  const wire::Name name_;
  std::uint16_t epoch_ = near_wrap<std::uint16_t>(2);
  std::uint16_t ingress_epoch_ = epoch_;
  List<Link, Busy> busy_;
  std::unordered_map<wire::WorkerId, Link> links_;
  List<Link, Unused> unused_;
};

}  // namespace weft::engine
