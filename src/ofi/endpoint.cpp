// Configures, enables and closes an endpoint.
#include "ofi/endpoint.h"

#include <rdma/fi_cm.h>

namespace weft::ofi {

bool Endpoint::close() {
  Endpoint closing = std::exchange(*this, {});
  closing.handle.reset();
  AdminThread::note_progress();
  return try_close(std::move(closing.own_queue));
}

Info copy_of_info(const Nic& nic) {
  Info info(fi_dupinfo(nic.info.get()));
  if (!info) throw std::bad_alloc();
  return info;
}

void set_efa_options(fid_ep& endpoint, const Domain& domain) {
  const Nic& nic = domain.nic;
  // Turns an option off. A libfabric that does not know the option also lacks the feature that it
  // controls, so FI_ENOPROTOOPT is not an error.
  const auto turn_off = [&](Option option, const char* call) {
    const int result = set_option(endpoint, option, false);
    if (result != -FI_ENOPROTOOPT) check(result, call, nic.name);
  };
  turn_off(kSharedMemoryPermitted, "turning off FI_OPT_SHARED_MEMORY_PERMITTED");
  // The provider must not copy through CUDA, because a CUDA call could wait for the very GPU kernel
  // that is waiting for the data.
  if (nic.mode.reaches_gpu) turn_off(kCudaApiPermitted, "turning off FI_OPT_CUDA_API_PERMITTED");
  // If the NIC can keep each 128-byte line in order, the endpoint is asked to do so. The request is
  // skipped on efa-direct, where it changes nothing: it only asks the NIC what discovery has found
  // already, and takes up a queue pair to do so.
  if (nic.mode.lines_in_order && !nic.mode.direct) {
    const int result = set_option(endpoint, order_option(nic.mode), true);
    if (result != 0) throw domain.endpoint_refused("asking for 128-byte order", result);
  }
}

Address enable(fid_ep& endpoint, const Domain& domain) {
  const BlockedSignals inherited;  // Any thread that the provider starts inherits this signal mask.
  if (const int result = with_nic_errno([&] { return fi_enable(&endpoint); }))
    throw domain.endpoint_refused("fi_enable", result);
  AdminThread::note_progress();
  Address address;
  std::size_t size = address.bytes.size();
  check(fi_getname(&endpoint.fid, address.bytes.data(), &size), "fi_getname", domain.nic.name);
  return address;
}

}  // namespace weft::ofi
