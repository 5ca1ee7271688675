// The libfabric address vectors of one rail, which follow the rail's AddressBook.
#pragma once

#include <rdma/fi_domain.h>

#include <memory>
#include <vector>

#include "ofi/address_book.h"
#include "ofi/domain.h"

namespace weft::ofi {

// One libfabric address vector, with a map from the engine's handles to its fi_addr_t values.
class AddressVector {
 public:
  explicit AddressVector(const Domain& domain);  // Throws CallError.

  fid& handle() const { return vector_->fid; }
  fi_addr_t operator[](engine::AddressHandle peer) const {
    return indices_[static_cast<std::size_t>(peer)];
  }
  // The index of the rail's own ingress endpoint, for flushes and copies to the GPU.
  fi_addr_t loopback() const { return loopback_; }

  // Returns false if the address is bad, and throws CallError if the NIC has failed. Inserting a
  // handle again does nothing.
  bool insert(engine::AddressHandle peer, const Address& address);
  void remove(engine::AddressHandle peer);
  void set_loopback(const Address& ingress);  // Throws CallError.

 private:
  fi_addr_t add(const Address& address);
  void drop(fi_addr_t index);

  std::vector<fi_addr_t> indices_;
  fi_addr_t loopback_ = FI_ADDR_NOTAVAIL;
  const Nic& nic_;
  Fid<fid_av> vector_;
};

class AddressVectors {
 public:
  explicit AddressVectors(const Domain& domain);  // Throws CallError.

  // Returns the vector for a new endpoint. Unless shares_vectors() is true, it is a new and empty
  // one. Throws CallError.
  std::shared_ptr<AddressVector> vector_to_bind();

  // Applies changes to every vector, and erases each that has been applied. Returns false if a bad
  // address is left. Throws CallError if the NIC has failed.
  bool apply(AddressChanges& changes);

 private:
  const Domain& domain_;
  // The vector that all the rail's endpoints share, or null if each endpoint needs its own.
  std::shared_ptr<AddressVector> shared_;
  std::vector<std::weak_ptr<AddressVector>> vectors_;
};

}  // namespace weft::ofi
