// What NCCL and its user must be told beyond the devices' properties: the instance type's defaults,
// a topology file, and that a GPU is far from its NIC. The user's own settings win.
#pragma once

#include <string>
#include <vector>

#include "base/descriptor.h"
#include "runtime/device_plan.h"

namespace weft::runtime {

// Whether NCCL_TOPO_FILE names a file that NcclHints made.
bool nccl_reads_our_topology();

// Make it once init can no longer fail. The defaults stay for the life of the process, since NCCL
// caches them; the file goes with this object.
class NcclHints {
 public:
  NcclHints(const platform::Host& host, const std::vector<DevicePlan>& plans);
  NcclHints(const NcclHints&) = delete;
  ~NcclHints();

 private:
  void publish(const std::string& topology);

  Descriptor file_;
};

}  // namespace weft::runtime
