// The addresses of the peers on one rail. The book counts references to each address, because only
// some providers do so themselves.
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

// One libfabric address vector, with a map from the engine's handles to its fi_addr_t values.
class AddressVector {
 public:
  explicit AddressVector(const Domain& domain);  // Throws CallError.

  fid& handle() const { return vector_->fid; }
  fi_addr_t operator[](engine::AddressHandle peer) const {
    return indices_[static_cast<std::size_t>(peer)];
  }

  // Returns false if the provider refuses the address. Inserting a handle again does nothing.
  bool insert(engine::AddressHandle peer, const Address& address);
  void remove(engine::AddressHandle peer);

 private:
  Fid<fid_av> vector_;
  std::vector<fi_addr_t> indices_;
};

class AddressBook {
 public:
  explicit AddressBook(const Domain& domain);

  // To open an endpoint, bind it to the vector that `vector_to_bind` returns. Once the endpoint is
  // enabled, pass that vector to `keep_filled`, which inserts all present and future peers into it.
  // Both functions throw CallError.
  std::shared_ptr<AddressVector> vector_to_bind();
  void keep_filled(const std::shared_ptr<AddressVector>& vector);

  std::optional<engine::AddressHandle> insert(const Address& address);
  void remove(engine::AddressHandle peer);

 private:
  struct Entry {
    Address address;
    unsigned references = 0;
    // The entry's place in `idle_`. Valid only while `references` is zero.
    std::list<engine::AddressHandle>::iterator idle;
  };
  Entry& entry(engine::AddressHandle peer) { return entries_[static_cast<std::size_t>(peer)]; }
  engine::AddressHandle add(const Address& address);
  void erase(engine::AddressHandle peer);

  const Domain& domain_;
  // The vector that all the rail's endpoints share, or null if each endpoint needs its own.
  std::shared_ptr<AddressVector> shared_;
  std::vector<std::weak_ptr<AddressVector>> vectors_;
  std::vector<Entry> entries_;  // Indexed by AddressHandle.
  std::map<Address, engine::AddressHandle> peers_;
  // Handles whose entries have been erased, and can be reused.
  std::vector<engine::AddressHandle> vacant_;
  std::size_t most_idle_;
  // The unreferenced addresses that are still in the vectors, oldest first.
  std::list<engine::AddressHandle> idle_;
};

}  // namespace weft::ofi
