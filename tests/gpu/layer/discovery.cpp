// Makes fi_getinfo offer FI_HMEM, and wraps each domain, queue and endpoint that is opened on an
// efa fabric.
#include <sys/types.h>

#include <memory>
#include <utility>

#include "gpu/journal.h"
#include "gpu/layer/layer.h"

namespace weft::gpu {
namespace {

bool is_efa(const fi_fabric_attr* fabric) {
  return fabric && fabric->prov_name && fabric->prov_name == std::string_view("efa");
}

int get_info(const char* abi, std::uint32_t api, const char* node, const char* service,
             std::uint64_t flags, const fi_info* hints, fi_info** found) {
  const auto real = in_libfabric<decltype(fi_getinfo)>("fi_getinfo", abi);
  // A libfabric that is built for CUDA opens the runtime by this name, once, as it starts.
  static const bool lacks_runtime = refuses("no-runtime") && !dlopen("libcudart.so", RTLD_NOW);
  const WithoutHmem hidden(hints);
  if (!hidden.was_asked()) return real(api, node, service, flags, hints, found);

  require(hints->domain_attr && (hints->domain_attr->mr_mode & FI_MR_HMEM), "fi_getinfo",
          "FI_HMEM is in the hints without FI_MR_HMEM");
  *found = nullptr;
  if (!stand_in() || lacks_runtime || refuses("init") || refuses("hmem")) return -FI_ENODATA;
  if (const int result = real(api, node, service, flags, hints, found)) return result;
  for (fi_info** link = found; *link;) {
    fi_info* info = *link;
    // Without peer-to-peer DMA, only the efa fabric still offers FI_HMEM, because it can copy
    // through CUDA. The efa-direct fabric cannot.
    const bool direct = info->fabric_attr->name == std::string_view("efa-direct");
    if (is_efa(info->fabric_attr) && !(direct && refuses("p2p"))) {
      info->caps |= FI_HMEM;
      info->tx_attr->caps |= FI_HMEM;
      info->rx_attr->caps |= FI_HMEM;
      info->domain_attr->mr_mode |= FI_MR_HMEM;
      link = &info->next;
    } else {
      *link = std::exchange(info->next, nullptr);
      in_libfabric<decltype(fi_freeinfo)>("fi_freeinfo", abi)(info);
    }
  }
  return *found ? 0 : -FI_ENODATA;
}

int open_endpoint(fid_domain* object, fi_info* info, fid_ep** endpoint, void* context) {
  const auto& patch = patch_in<Domain>(object->ops);
  const WithoutHmem hidden(info);
  const int result = patch.real->endpoint(object, info, endpoint, context);
  if (result == 0) wrap_endpoint(**endpoint, *patch.data, hidden.was_asked());
  return result;
}

int open_queue(fid_domain* object, fi_cq_attr* attributes, fid_cq** queue, void* context) {
  const int result =
      patch_in<Domain>(object->ops).real->cq_open(object, attributes, queue, context);
  if (result == 0) wrap_queue(**queue, attributes->format);
  return result;
}

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** object, void* context) {
  // FI_HMEM is hidden in a copy, because the caller's other threads may be reading `info`.
  const std::unique_ptr<fi_info, decltype(&fi_freeinfo)> copy(
      in_libfabric<decltype(fi_dupinfo)>("fi_dupinfo", "FABRIC_1.3")(info),
      in_libfabric<decltype(fi_freeinfo)>("fi_freeinfo", "FABRIC_1.3"));
  if (!copy) return -FI_ENOMEM;
  const WithoutHmem hidden(copy.get());
  const int result =
      patch_in<fid_fabric>(fabric->ops).real->domain(fabric, copy.get(), object, context);
  if (result != 0) return result;

  // A domain's name is its NIC's name followed by "-rdm".
  const std::string name = info->domain_attr->name;
  Domain& domain = make_permanent<Domain>() = {name.substr(0, name.rfind('-')), fabric->api_version,
                                               hidden.was_asked()};
  auto& operations = make_permanent<Patch<fi_ops_domain, Domain>>().install((*object)->ops, domain);
  operations.endpoint = open_endpoint;
  operations.cq_open = open_queue;
  wrap_registration(**object, domain);
  return 0;
}

}  // namespace

StandIn* stand_in() {
  static StandIn* const found = find_stand_in();
  return found;
}

#pragma GCC visibility push(default)
extern "C" {

INTERPOSE_GET_INFO(get_info)

int fi_fabric(fi_fabric_attr* attributes, fid_fabric** fabric, void* context) {
  return open_patched_fabric(attributes, fabric, context,
                             is_efa(attributes) ? open_domain : nullptr);
}

// The emulated EFA device calls these two hooks as it accesses memory; see tests/efa/dma.cpp. A
// write is recorded in the journal of the memory's owner, which hides it from the GPU. An RDMA read
// that a process makes of its own GPU memory flushes the earlier writes of the same NIC.
void efa_observe_write(pid_t owner, const char* nic, std::uint64_t address, std::size_t size) {
  note_write(owner, nic, {address, size});
}

void efa_observe_read(pid_t owner, const char* nic, std::uint64_t address, std::size_t size) {
  if (owner == getpid() && size > 0 && stand_in()) stand_in()->flush(nic, address);
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace weft::gpu
