#pragma once

#include <rdma/fi_domain.h>

#include <map>
#include <optional>
#include <unordered_map>

#include "ofi/domain.h"

namespace weft::ofi {

// An address vector that counts references, which only some providers do themselves.
class AddressBook {
 public:
  explicit AddressBook(const Domain& domain);

  fid& handle() const { return vector_->fid; }
  std::optional<port::Peer> insert(const Address& address);
  void remove(port::Peer peer);

 private:
  struct Entry {
    port::Peer peer;
    unsigned references;
  };
  Fid<fid_av> vector_;
  std::map<Address, Entry> entries_;
  std::unordered_map<port::Peer, Address> addresses_;
};

}  // namespace weft::ofi
