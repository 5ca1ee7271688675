// The addresses of the peers on one rail. The book counts references to each address, because only
// some providers do so themselves. It never calls the provider, so it also works while the rail's
// NIC is stalled. It records changes, which AddressVectors then applies.
#pragma once

#include <list>
#include <map>
#include <optional>
#include <vector>

#include "engine/transport.h"
#include "ofi/discovery.h"

namespace weft::ofi {

// Whether a rail's endpoints can share one address vector. Before libfabric 2.2, the efa provider
// binds a vector to one endpoint only.
bool shares_vectors(const Nic& nic);

// Returns how many addresses may stay in the address vectors after their last reference has gone.
// Beyond that number the oldest is removed. Addresses are kept only where removing one is unsafe.
std::size_t idle_addresses_kept(const Nic& nic);

// What the address vectors have yet to do for one handle. The removal comes first.
struct AddressChange {
  bool remove = false;
  std::optional<Address> insert;
};
using AddressChanges = std::map<engine::AddressHandle, AddressChange>;

class AddressBook {
 public:
  explicit AddressBook(const Nic& nic) : most_idle_(idle_addresses_kept(nic)) {}

  engine::AddressHandle insert(const Address& address);
  void remove(engine::AddressHandle peer);
  const Address& address(engine::AddressHandle peer) { return entry(peer).address; }

  // Records the insertion of every referenced address, for a vector that is about to be opened.
  void insert_all_again();
  // Whether any such change has been recorded since the last call of `move_changes_to`.
  bool has_insertions() const { return has_insertions_; }
  bool has_removals() const { return has_removals_; }
  // Hands over the recorded changes, and merges them into older ones that are still unapplied.
  void move_changes_to(AddressChanges& unapplied);

 private:
  struct Entry {
    Address address;
    unsigned references = 0;
    // The entry's place in `idle_`. Valid only while `references` is zero.
    std::list<engine::AddressHandle>::iterator idle;
  };
  Entry& entry(engine::AddressHandle peer) { return entries_[static_cast<std::size_t>(peer)]; }
  engine::AddressHandle add(const Address& address);
  void record_insertion(engine::AddressHandle peer);
  void erase(engine::AddressHandle peer);

  std::vector<Entry> entries_;  // Indexed by AddressHandle.
  std::map<Address, engine::AddressHandle> peers_;
  // Handles whose entries have been erased, and can be reused.
  std::vector<engine::AddressHandle> vacant_;
  std::size_t most_idle_;
  // The unreferenced addresses that are still in the vectors, oldest first.
  std::list<engine::AddressHandle> idle_;
  AddressChanges changes_;
  bool has_insertions_ = false, has_removals_ = false;
};

}  // namespace weft::ofi
