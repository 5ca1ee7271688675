// Inserts peers' addresses into a rail's address vectors, and removes them when that is safe.
#include "ofi/address_book.h"

#include <rdma/fi_errno.h>

#include <utility>

namespace weft::ofi {
namespace {

// Whether a rail's endpoints can share one address vector. Before libfabric 2.2, the efa provider
// binds a vector to one endpoint only.
bool shares_vectors(const Nic& nic) { return !nic.efa() || fi_version() >= FI_VERSION(2, 2); }

// Returns how many addresses may stay in the address vectors after their last reference has gone.
// Beyond that number the oldest is removed. Addresses are kept only where removing one is unsafe.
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

}  // namespace

AddressVector::AddressVector(const Domain& domain)
    : vector_(open<fid_av>("fi_av_open", domain.nic.name, [&](fid_av** out) {
        fi_av_attr attributes{.type = FI_AV_TABLE};
        return fi_av_open(domain.domain.get(), &attributes, out, nullptr);
      })) {}

bool AddressVector::insert(engine::AddressHandle peer, const Address& address) {
  const auto slot = static_cast<std::size_t>(peer);
  if (slot >= indices_.size()) indices_.resize(slot + 1, FI_ADDR_NOTAVAIL);
  if (indices_[slot] != FI_ADDR_NOTAVAIL) return true;
  fi_addr_t index = FI_ADDR_NOTAVAIL;
  if (fi_av_insert(vector_.get(), address.bytes.data(), 1, &index, 0, nullptr) != 1) return false;
  indices_[slot] = index;
  return true;
}

void AddressVector::remove(engine::AddressHandle peer) {
  const auto slot = static_cast<std::size_t>(peer);
  if (slot >= indices_.size()) return;
  fi_addr_t index = std::exchange(indices_[slot], FI_ADDR_NOTAVAIL);
  // If the removal fails, the address stays in the vector until the worker closes, which is
  // harmless.
  if (index != FI_ADDR_NOTAVAIL) fi_av_remove(vector_.get(), &index, 1, 0);
}

AddressBook::AddressBook(const Domain& domain)
    : domain_(domain), most_idle_(idle_addresses_kept(domain.nic)) {
  if (!shares_vectors(domain.nic)) return;
  shared_ = std::make_shared<AddressVector>(domain);
  vectors_.push_back(shared_);
}

std::shared_ptr<AddressVector> AddressBook::vector_to_bind() {
  return shared_ ? shared_ : std::make_shared<AddressVector>(domain_);
}

void AddressBook::keep_filled(const std::shared_ptr<AddressVector>& vector) {
  if (vector == shared_) return;
  for (const auto& [address, peer] : peers_) {
    // An unreferenced address is skipped. Its endpoint may be gone, and inserting it would displace
    // a newer endpoint that has the same queue pair number.
    if (entry(peer).references > 0 && !vector->insert(peer, address)) {
      throw CallError("fi_av_insert", domain_.nic.name, {FI_EINVAL});
    }
  }
  std::erase_if(vectors_, [](const auto& one) { return one.expired(); });
  vectors_.push_back(vector);
}

std::optional<engine::AddressHandle> AddressBook::insert(const Address& address) {
  const auto known = peers_.find(address);
  const engine::AddressHandle peer = known == peers_.end() ? add(address) : known->second;
  if (entry(peer).references++ == 0) idle_.erase(entry(peer).idle);
  for (const std::weak_ptr<AddressVector>& one : vectors_) {
    const std::shared_ptr<AddressVector> vector = one.lock();
    if (!vector || vector->insert(peer, address)) continue;
    remove(peer);
    return {};
  }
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

void AddressBook::remove(engine::AddressHandle peer) {
  if (--entry(peer).references > 0) return;
  entry(peer).idle = idle_.insert(idle_.end(), peer);
  if (idle_.size() > most_idle_) erase(idle_.front());
}

void AddressBook::erase(engine::AddressHandle peer) {
  for (const std::weak_ptr<AddressVector>& one : vectors_) {
    if (const std::shared_ptr<AddressVector> vector = one.lock()) vector->remove(peer);
  }
  idle_.erase(entry(peer).idle);
  peers_.erase(entry(peer).address);
  vacant_.push_back(peer);
}

}  // namespace weft::ofi
