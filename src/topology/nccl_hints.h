// What NCCL and its user must be told beyond the devices' properties: the instance type's defaults,
// a topology file, and that a GPU is far from its NIC. The user's own settings win.
#pragma once

#include <string>
#include <vector>

#include "common/unique_fd.h"
#include "topology/device_plan.h"

namespace weft::topology {

// Whether NCCL_TOPO_FILE names a file that NcclHints made.
bool nccl_reads_our_topology();

// Make it once init can no longer fail. The defaults stay for the life of the process, since NCCL
// caches them; the file goes with this object.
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
