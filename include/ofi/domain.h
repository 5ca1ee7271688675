// A device's open NICs, and memory registered on all of them.
#pragma once

#include <rdma/fi_domain.h>

#include <span>
#include <vector>

#include "ofi/discovery.h"
#include "ofi/fid.h"
#include "port/port.h"

namespace weft::ofi {

struct Domain {
  explicit Domain(Nic opened);

  // In libfabric 1.17's net provider, registration takes no lock that progress holds.
  bool registration_races_with_progress() const { return nic.provider == "net"; }

  Nic nic;
  Fid<fid_fabric> fabric;
  Fid<fid_domain> domain;
};

class Region {
 public:
  // Throws CallError, with nothing left registered.
  Region(std::span<const Domain> domains, std::span<std::byte> bytes);
  const port::Memory& memory() const { return memory_; }

 private:
  port::Memory memory_{};
  std::vector<Fid<fid_mr>> registrations_;
};

}  // namespace weft::ofi
