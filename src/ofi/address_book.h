// A rail's peers. It counts references, which only some providers do themselves.
#pragma once

#include <rdma/fi_domain.h>

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "engine/transport.h"
#include "ofi/domain.h"

namespace weft::ofi {

class AddressVector {
 public:
  explicit AddressVector(const Domain& domain);  // Throws CallError.

  fid& handle() const { return vector_->fid; }
  fi_addr_t operator[](engine::AddressHandle peer) const {
    return indices_[static_cast<std::size_t>(peer)];
  }

  bool insert(engine::AddressHandle peer, const Address& address);  // Unless it is there already.
  void remove(engine::AddressHandle peer);

 private:
  Fid<fid_av> vector_;
  std::vector<fi_addr_t> indices_;
};

class AddressBook {
 public:
  explicit AddressBook(const Domain& domain);

  // A new endpoint binds what the first gives, and once enabled hands it to the second. Both throw
  // CallError.
  std::shared_ptr<AddressVector> vector_to_bind();
  void keep_filled(const std::shared_ptr<AddressVector>& vector);

  std::optional<engine::AddressHandle> insert(const Address& address);
  void remove(engine::AddressHandle peer);

 private:
  struct Entry {
    Address address;
    unsigned references = 0;
    std::list<engine::AddressHandle>::iterator idle;  // While there are none.
  };
  Entry& entry(engine::AddressHandle peer) { return entries_[static_cast<std::size_t>(peer)]; }
  engine::AddressHandle add(const Address& address);
  void erase(engine::AddressHandle peer);

  const Domain& domain_;
  std::shared_ptr<AddressVector> shared_;  // Null if each endpoint needs its own.
  std::vector<std::weak_ptr<AddressVector>> vectors_;
  std::vector<Entry> entries_;  // By peer.
  std::map<Address, engine::AddressHandle> peers_;
  std::vector<engine::AddressHandle> vacant_;
  std::size_t most_idle_;
  std::list<engine::AddressHandle> idle_;  // Oldest first.
};

}  // namespace weft::ofi
