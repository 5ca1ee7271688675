// Checks each memory registration, and registers the backing host memory in place of device memory.
#include <unistd.h>

#include <atomic>
#include <climits>

#include "gpu/layer/layer.h"
#include "gpu/layer/newer_libfabric.h"

namespace weft::gpu {
namespace {

std::atomic<int> open_regions;

void check(bool rule, const char* mistake) { require(rule, "fi_mr_regattr", mistake); }

const Patch<fi_ops_mr, Domain>& patch_of(fid* domain) {
  return patch_in<Domain>(reinterpret_cast<fid_domain*>(domain)->mr);
}

void check_host_memory(const iovec* parts, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint64_t start = address_of(parts[i].iov_base);
    check(!is_device(start) && !(stand_in() && stand_in()->owner_of({start, 1})),
          "device memory is registered as host memory");
  }
}

int close_region(fid* object) {
  const DeviceRegion region =
      *DeviceRegions::get().take(fi_mr_desc(reinterpret_cast<fid_mr*>(object)));
  delete std::exchange(object->ops, const_cast<fi_ops*>(region.real));
  --open_regions;
  stand_in()->record("deregistration");
  return fi_close(object);
}

// Returns the device memory that a dma-buf registration covers, or nothing if the descriptor is not
// a dma-buf. The layer does not abort for such a descriptor as it does for other mistakes, because
// a real kernel returns an error that the caller may handle.
std::optional<Range> range_of(const DmaBuf& buffer) {
  const std::optional<Range> exported = stand_in()->exported_as(buffer.descriptor);
  if (!exported) return std::nullopt;
  const std::uint64_t base = address_of(buffer.base);
  const Range range{base + buffer.offset, buffer.size};
  check(base % getpagesize() == 0, "base_addr is not on a page");
  check(base == exported->start, "base_addr is not where the dma-buf starts");
  check(exported->holds(range), "offset and len reach outside the dma-buf");
  return range;
}

int register_device(fid* object, const fi_mr_attr& attributes, std::uint64_t flags, fid_mr** made) {
  const auto& patch = patch_of(object);
  const bool dma_buf = (flags & kDmaBufFlag) != 0;
  check(attributes.iface == FI_HMEM_CUDA, "iface is not FI_HMEM_CUDA");
  check(patch.data->hmem, "the domain was opened without FI_HMEM");
  check((flags & ~(kDmaBufFlag | FI_HMEM_DEVICE_ONLY)) == 0, "unknown flags");
  check(!dma_buf || patch.data->api >= FI_VERSION(1, 20), "FI_MR_DMABUF needs API 1.20");
  check(attributes.iov_count == 1 && attributes.mr_iov, "there must be one range");
  check(attributes.offset == 0, "fi_mr_attr's offset must be 0");

  const std::optional<Range> range =
      dma_buf ? range_of(*reinterpret_cast<const DmaBuf*>(attributes.mr_iov))
              : Range{address_of(attributes.mr_iov->iov_base), attributes.mr_iov->iov_len};
  if (!range) return -FI_EINVAL;
  const std::optional<int> owner = stand_in()->owner_of(*range);
  check(owner.has_value(), "what is registered as device memory is not");
  check(attributes.device.cuda == *owner, "device.cuda is not the GPU that holds the memory");

  const char* route = dma_buf ? "dma-buf" : "plain";
  if (refuses(route)) return dma_buf ? -FI_EOPNOTSUPP : -FI_EFAULT;
  if (open_regions >= setting("STAND_IN_GPU_REGIONS", INT_MAX)) return -FI_ENOMEM;
  const iovec backing{pointer_to(backing_of(range->start)), range->size};
  const int result = patch.real->regv(object, &backing, 1, attributes.access, 0,
                                      attributes.requested_key, 0, made, attributes.context);
  if (result != 0) return result;

  fi_ops*& operations = (*made)->fid.ops;
  DeviceRegions::get().put(fi_mr_desc(*made), {*range, patch.data, operations});
  operations = new fi_ops(*operations);
  operations->close = close_region;
  ++open_regions;
  stand_in()->record(route);
  return 0;
}

int register_attributes(fid* object, const fi_mr_attr* attributes, std::uint64_t flags,
                        fid_mr** made) {
  if (attributes->iface != FI_HMEM_SYSTEM) return register_device(object, *attributes, flags, made);
  check((flags & kDmaBufFlag) == 0, "a dma-buf is registered as host memory");
  check_host_memory(attributes->mr_iov, attributes->iov_count);
  return patch_of(object).real->regattr(object, attributes, flags, made);
}

}  // namespace

void wrap_registration(fid_domain& object, Domain& domain) {
  auto& operations = make_permanent<Patch<fi_ops_mr, Domain>>().install(object.mr, domain);
  operations.regattr = register_attributes;
  operations.regv = [](fid* in, const iovec* parts, std::size_t count, auto... rest) {
    check_host_memory(parts, count);
    return patch_of(in).real->regv(in, parts, count, rest...);
  };
  operations.reg = [](fid* in, const void* start, std::size_t size, auto... rest) {
    const iovec part{const_cast<void*>(start), size};
    check_host_memory(&part, 1);
    return patch_of(in).real->reg(in, start, size, rest...);
  };
}

}  // namespace weft::gpu
