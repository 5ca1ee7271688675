// Chooses the libfabric provider and interface for the runs on bare libfabric that --floor asks
// for.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <string_view>

// This header binds fi_getinfo and its relatives to versions that every supported libfabric has.
#include "ofi/compat.h"

namespace weft::bench {

struct InfoDeleter {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, InfoDeleter>;

inline bool runs_over_ip(const fi_info& info) {
  return info.addr_format == FI_SOCKADDR_IN || info.addr_format == FI_SOCKADDR_IN6;
}

// Returns whether `filter` allows `interface`. As in NCCL_SOCKET_IFNAME, the filter is a list of
// prefixes, which a leading ^ makes exclusions and a leading = makes exact names.
bool interface_allowed(std::string_view filter, std::string_view interface);

// Returns libfabric's description of the domain numbered `device`, counting from 0 among those that
// offer RDMA writes and that FI_PROVIDER and NCCL_SOCKET_IFNAME allow. Throws std::runtime_error if
// there are too few.
Info choose_libfabric_provider(int device);

}  // namespace weft::bench
