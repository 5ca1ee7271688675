// Chooses the libfabric provider and interface for the floor.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <string_view>

namespace weft::bench {

struct InfoDeleter {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, InfoDeleter>;

inline bool runs_over_ip(const fi_info& info) {
  return info.addr_format == FI_SOCKADDR_IN || info.addr_format == FI_SOCKADDR_IN6;
}

// `filter` has NCCL_SOCKET_IFNAME's form: prefixes, after ^ to exclude and = to match exactly.
bool interface_allowed(std::string_view filter, std::string_view interface);

// The `device`-th usable domain. Throws std::runtime_error.
Info choose_libfabric_provider(int device);

}  // namespace weft::bench
