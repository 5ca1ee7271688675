// Counts references to peers' addresses, and decides when an address is removed.
#include "ofi/address_book.h"

#include "ofi/compat.h"

namespace weft::ofi {

bool shares_vectors(const Nic& nic) { return !nic.efa() || fi_version() >= FI_VERSION(2, 2); }

std::size_t idle_addresses_kept(const Nic& nic) {
  if (!nic.efa()) return 0;
  // Before libfabric 2.6, removing an address crashes the efa provider if the peer has since reused
  // the queue pair's number.
  if (fi_version() < FI_VERSION(2, 6)) return SIZE_MAX;
  // The efa fabric, unlike efa-direct, keeps message numbers and a handshake for each pair of
  // endpoints. If one end removed the other's address and later inserted it again, it would start
  // afresh while the other end did not. Many addresses are therefore kept.
  return nic.mode.direct ? 0 : 16384;
}

engine::AddressHandle AddressBook::insert(const Address& address) {
  const auto known = peers_.find(address);
  const engine::AddressHandle peer = known == peers_.end() ? add(address) : known->second;
  if (entry(peer).references == 0) {
    record_insertion(peer);
    idle_.erase(entry(peer).idle);
  }
  ++entry(peer).references;
  return peer;
}

engine::AddressHandle AddressBook::add(const Address& address) {
  if (vacant_.empty()) {
    entries_.emplace_back();
    vacant_.push_back(engine::AddressHandle{entries_.size() - 1});
  }
  const engine::AddressHandle peer = vacant_.back();
  vacant_.pop_back();
  entry(peer) = {.address = address, .idle = idle_.insert(idle_.end(), peer)};
  peers_.emplace(address, peer);
  return peer;
}

void AddressBook::record_insertion(engine::AddressHandle peer) {
  changes_[peer].insert = entry(peer).address;
  has_insertions_ = true;
}

void AddressBook::remove(engine::AddressHandle peer) {
  if (--entry(peer).references > 0) return;
  changes_[peer].insert.reset();
  entry(peer).idle = idle_.insert(idle_.end(), peer);
  if (idle_.size() > most_idle_) erase(idle_.front());
}

void AddressBook::erase(engine::AddressHandle peer) {
  changes_[peer].remove = true;
  has_removals_ = true;
  idle_.erase(entry(peer).idle);
  peers_.erase(entry(peer).address);
  vacant_.push_back(peer);
}

// An unreferenced address is skipped. Its endpoint may be gone, and inserting it would displace a
// newer endpoint that has the same queue pair number.
void AddressBook::insert_all_again() {
  for (const auto& [address, peer] : peers_) {
    if (entry(peer).references > 0) record_insertion(peer);
  }
}

void AddressBook::move_changes_to(AddressChanges& unapplied) {
  for (const auto& [peer, change] : changes_) {
    AddressChange& merged = unapplied[peer];
    merged = {.remove = merged.remove || change.remove, .insert = change.insert};
  }
  changes_.clear();
  has_insertions_ = has_removals_ = false;
}

}  // namespace weft::ofi
