// Inserts addresses into a rail's address vectors, and removes them.
#include "ofi/address_vectors.h"

#include <rdma/fi_errno.h>

#include <algorithm>
#include <utility>

#include "ofi/recovery.h"

namespace weft::ofi {

AddressVector::AddressVector(const Domain& domain)
    : nic_(domain.nic), vector_(domain.open_address_vector()) {}

// Returns the address's index, or FI_ADDR_NOTAVAIL if the address is bad. Throws CallError if the
// NIC has failed, which only errno tells.
fi_addr_t AddressVector::add(const Address& address) {
  fi_addr_t index = FI_ADDR_NOTAVAIL;
  errno = 0;
  const int inserted = fi_av_insert(vector_.get(), address.bytes.data(), 1, &index, 0, nullptr);
  const Fault fault{errno};
  AdminThread::note_progress();
  if (inserted == 1) return index;
  if (nic_.efa() && is_nic_failure(fault)) throw CallError("fi_av_insert", nic_.name, fault);
  return FI_ADDR_NOTAVAIL;
}

// If the removal fails, the address stays in the vector until the worker closes, which is harmless.
void AddressVector::drop(fi_addr_t index) {
  if (index != FI_ADDR_NOTAVAIL) fi_av_remove(vector_.get(), &index, 1, 0);
  AdminThread::note_progress();
}

bool AddressVector::insert(engine::AddressHandle peer, const Address& address) {
  const auto slot = static_cast<std::size_t>(peer);
  if (slot >= indices_.size()) indices_.resize(slot + 1, FI_ADDR_NOTAVAIL);
  if (indices_[slot] == FI_ADDR_NOTAVAIL) indices_[slot] = add(address);
  return indices_[slot] != FI_ADDR_NOTAVAIL;
}

// A worker can be its own peer, and the efa provider gives an address that is inserted twice one
// entry. That entry stays for as long as either a peer or `loopback_` has it.
void AddressVector::remove(engine::AddressHandle peer) {
  const auto slot = static_cast<std::size_t>(peer);
  if (slot >= indices_.size()) return;
  const fi_addr_t index = std::exchange(indices_[slot], FI_ADDR_NOTAVAIL);
  if (index != loopback_) drop(index);
}

void AddressVector::set_loopback(const Address& ingress) {
  const fi_addr_t old = std::exchange(loopback_, FI_ADDR_NOTAVAIL);
  if (idle_addresses_kept(nic_) == 0 && std::ranges::count(indices_, old) == 0) drop(old);
  loopback_ = add(ingress);
  if (loopback_ == FI_ADDR_NOTAVAIL) throw CallError("fi_av_insert", nic_.name, {FI_EINVAL});
}

AddressVectors::AddressVectors(const Domain& domain) : domain_(domain) {
  if (!shares_vectors(domain.nic)) return;
  shared_ = std::make_shared<AddressVector>(domain);
  vectors_.push_back(shared_);
}

std::shared_ptr<AddressVector> AddressVectors::vector_to_bind() {
  if (shared_) return shared_;
  std::erase_if(vectors_, [](const auto& one) { return one.expired(); });
  auto vector = std::make_shared<AddressVector>(domain_);
  vectors_.push_back(vector);
  return vector;
}

bool AddressVectors::apply(AddressChanges& changes) {
  std::vector<std::shared_ptr<AddressVector>> vectors;
  for (const std::weak_ptr<AddressVector>& one : vectors_) {
    if (auto vector = one.lock()) vectors.push_back(std::move(vector));
  }
  // All removals come first, because an address may have moved from one handle to another.
  for (auto& [peer, change] : changes) {
    if (!std::exchange(change.remove, false)) continue;
    for (const auto& vector : vectors) vector->remove(peer);
  }
  std::erase_if(changes, [&](const auto& one) {
    const std::optional<Address>& address = one.second.insert;
    return !address || std::ranges::all_of(vectors, [&](const auto& vector) {
      return vector->insert(one.first, *address);
    });
  });
  return changes.empty();
}

}  // namespace weft::ofi
