// Registers memory on each rail with fi_mr_regattr.
#include "ofi/region.h"

#include <sys/uio.h>

#include "common/format.h"
#include "common/log.h"
#include "common/opaque.h"
#include "common/pages.h"
#include "ofi/query_nics.h"
#include "ofi/skipped_rails.h"

namespace weft::ofi {
namespace {

void place_on(const GpuPlace& gpu, fi_mr_attr& attributes) {
  switch (gpu.kind) {
    case gpu::Accelerator::Kind::cuda:
      attributes.iface = FI_HMEM_CUDA;
      attributes.device.cuda = gpu.device;
  }
}

Fid<fid_mr> register_on(const Domain& domain, std::span<std::byte> bytes, std::uint64_t key,
                        const std::optional<GpuPlace>& gpu) {
  const iovec range{bytes.data(), bytes.size()};
  Padded<fi_mr_attr> padded;
  fi_mr_attr& attributes = padded.fields;
  attributes.mr_iov = &range;
  attributes.iov_count = 1;
  attributes.access = access_flags(domain.nic.mode);
  attributes.requested_key = key;
  if (gpu) place_on(*gpu, attributes);

  MrDmaBuf dma_buf{};
  std::uint64_t flags = 0;
  if (gpu && gpu->dma_buf) {
    // Peers address a dma-buf region from base_addr + offset, so base_addr is chosen to make that
    // sum the memory's virtual address.
    const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
    const std::uint64_t offset = gpu->dma_buf->offset + address % page_size();
    dma_buf = {gpu->dma_buf->descriptor, offset, bytes.size(), address - offset};
    // From libfabric 1.20, mr_iov shares a union with the pointer to a dma-buf's description. Older
    // headers lack that pointer, so it is stored through mr_iov.
    attributes.mr_iov = reinterpret_cast<const iovec*>(&dma_buf);
    flags = kMrDmaBuf;
  }
  return open<fid_mr>("fi_mr_regattr", domain.nic.name, [&](fid_mr** out) {
    return fi_mr_regattr(domain.domain.get(), &attributes, flags, out);
  });
}

void report_once(const Domain& domain, Fault fault) {
  if (domain.refused_memory->exchange(true)) return;
  // Only a standby NIC's refusal is a warning. Any other NIC that is skipped has failed, and
  // failover reports that for each peer that uses it.
  log(domain.nic.standby ? Severity::warning : Severity::startup,
      formatted("{} refused to register memory ({}), so some buffers can neither use it nor fail "
                "over to it. Remedy: check that NIC in dmesg, and the limit on locked memory",
                domain.nic.name, describe(fault)));
}

}  // namespace

Region::Region(std::span<const Domain> domains, std::span<std::byte> bytes,
               const std::optional<GpuPlace>& gpu) {
  static std::atomic<std::uint64_t> last_serial;
  // Some providers, such as TCP's, address a region by offset rather than by virtual address. The
  // registration is then extended back to a 128-byte boundary, so that an offset equals its address
  // modulo 128. A sender relies on that to cut stripes between LL128's lines.
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  const bool by_address = (domains.front().nic.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0;
  const std::size_t lead = by_address ? 0 : address % kLine;
  memory_.bytes = bytes;
  memory_.remote_start = RemoteAddr{by_address ? address : lead};
  memory_.serial = ++last_serial;
  memory_.on_gpu = gpu.has_value();

  registrations_.reserve(domains.size());
  SkippedRails skipped;
  std::array<Fault, kMaxRails> refusals{};
  for (unsigned rail = 0; rail < domains.size(); ++rail) {
    memory_.keys[rail] = kNoKey;
    const Fault fault = skipped.attempt(rail, domains[rail], [&] {
      registrations_.push_back(register_on(
          domains[rail], {bytes.data() - lead, bytes.size() + lead}, memory_.serial, gpu));
      fid_mr* registration = registrations_.back().get();
      memory_.descriptors[rail] = Opaque<engine::MemoryDesc>::unwrap(fi_mr_desc(registration));
      memory_.keys[rail] = RemoteKey{fi_mr_key(registration)};
    });
    if (fault && !domains[rail].fault) refusals[rail] = fault;
  }
  skipped.require_one_of(domains.size());
  for (unsigned rail = 0; rail < domains.size(); ++rail) {
    if (refusals[rail]) report_once(domains[rail], refusals[rail]);
  }
  memory_.rails &= ~skipped.rails();
}

}  // namespace weft::ofi
