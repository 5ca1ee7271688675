// Tells NCCL and its user what the devices' properties cannot: the instance type's defaults, a
// topology file, and a warning if a GPU is far from its NIC. The user's own settings always win.
#pragma once

#include <string>
#include <vector>

#include "common/unique_fd.h"
#include "topology/device_plan.h"

namespace weft::topology {

// Whether NCCL_TOPO_FILE names a file that NcclHints made.
bool nccl_reads_our_topology();

// Sets the instance type's defaults for NCCL's variables, and gives NCCL the topology file.
// Construct this only when the plugin's init can no longer fail, so that another network is not
// left with Weft's hints. The defaults stay set for the life of the process, because NCCL caches
// them. The topology file is removed when this object is destroyed.
class NcclHints {
 public:
  NcclHints(const Host& host, const std::vector<DevicePlan>& plans);
  NcclHints(const NcclHints&) = delete;
  ~NcclHints();

 private:
  void publish(const std::string& topology);

  UniqueFd file_;
};

}  // namespace weft::topology
