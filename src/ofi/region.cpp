// Registers memory on each rail with fi_mr_regattr.
#include "ofi/region.h"

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>
#include <functional>

#include "common/format.h"
#include "common/log.h"
#include "common/opaque.h"
#include "common/pages.h"
#include "ofi/admin_probe.h"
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

void report_once(const Domain& domain, Fault fault) {
  if (domain.shared->refused_memory.exchange(true)) return;
  // Only a standby NIC's refusal is a warning. Any other NIC that is skipped has failed, and
  // failover reports that for each peer that uses it.
  log(domain.nic.standby ? Severity::warning : Severity::startup,
      formatted(
          "{} refused to register memory ({}), so some buffers can neither use it nor fail "
          "over to it for now. Remedy: check that NIC in dmesg, and the limit on locked memory",
          domain.nic.name, describe(fault)));
}

}  // namespace

std::uint64_t new_serial() {
  static std::atomic<std::uint64_t> last_serial;
  return ++last_serial;
}

Fid<fid_mr> register_range(const Domain& domain, std::span<std::byte> bytes, std::uint64_t key,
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
    return fi_mr_regattr(domain.handle(), &attributes, flags, out);
  });
}

Region::Region(std::span<const Domain> domains, std::span<std::byte> bytes,
               const std::optional<GpuPlace>& gpu)
    : domains_(domains), key_(new_serial()), gpu_(gpu) {
  // Some providers, such as TCP's, address a region by offset rather than by virtual address. The
  // registration is then extended back to a 128-byte boundary, so that an offset equals its address
  // modulo 128. A sender relies on that to cut stripes between LL128's lines.
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  const bool by_address = (domains.front().nic.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0;
  const std::size_t lead = by_address ? 0 : address % kLine;
  range_ = {bytes.data() - lead, bytes.size() + lead};
  memory_.bytes = bytes;
  memory_.remote_start = RemoteAddr{by_address ? address : lead};
  memory_.on_gpu = gpu.has_value();
  memory_.rails &= ~first_rails(static_cast<unsigned>(domains.size()));

  const std::array<Fault, kMaxRails> probes = probe_nics(domains, true);
  SkippedRails skipped;
  for (unsigned rail = 0; rail < domains.size(); ++rail) {
    memory_.keys[rail] = kNoKey;
    refusals_[rail] = skipped.attempt(rail, domains[rail].nic,
                                      [&] { register_if_answering(rail, probes[rail]); });
    if (is_nic_failure(refusals_[rail])) awaited_ |= rail_bit(rail);
  }
  skipped.require_one_of(domains.size());
  for (unsigned rail = 0; rail < domains.size(); ++rail) {
    if (refusals_[rail] && domains[rail].is_open()) report_once(domains[rail], refusals_[rail]);
  }
  if (awaited_ != 0) keep_dma_buf();
}

Region::Region(std::shared_ptr<const Region> earlier)
    : domains_(earlier->domains_),
      range_(earlier->range_),
      key_(earlier->key_),
      gpu_(earlier->gpu_),
      earlier_(std::move(earlier)),
      memory_(earlier_->memory_) {
  const std::array<Fault, kMaxRails> probes = probe_nics(domains_);
  for (unsigned rail = 0; rail < domains_.size(); ++rail) {
    if (!has_rail(earlier_->awaited_, rail)) continue;
    refusals_[rail] = fault_of([&] { register_if_answering(rail, probes[rail]); });
    if (is_nic_failure(refusals_[rail])) awaited_ |= rail_bit(rail);
  }
}

void Region::register_if_answering(unsigned rail, Fault probe) {
  const Domain& domain = domains_[rail];
  if (is_unresponsive(probe)) throw CallError("fi_mr_regattr", domain.nic.name, probe);
  domain.open();
  add(rail, register_on(domain));
}

// The caller closes its descriptor once the memory is registered, so a later registration needs a
// duplicate.
void Region::keep_dma_buf() {
  if (!gpu_ || !gpu_->dma_buf) return;
  dma_buf_ = UniqueFd(fcntl(gpu_->dma_buf->descriptor, F_DUPFD_CLOEXEC, 0));
  gpu_->dma_buf->descriptor = dma_buf_.number();
  if (!dma_buf_.is_open()) awaited_ = 0;
}

Fid<fid_mr> Region::register_on(const Domain& domain) const {
  return register_range(domain, range_, key_, gpu_);
}

void Region::add(unsigned rail, Fid<fid_mr> registration) {
  memory_.descriptors[rail] = Opaque<engine::MemoryDesc>::unwrap(fi_mr_desc(registration.get()));
  memory_.keys[rail] = RemoteKey{fi_mr_key(registration.get())};
  memory_.rails |= rail_bit(rail);
  memory_.serial = new_serial();
  awaited_ &= ~rail_bit(rail);
  registrations_[rail] = std::move(registration);
}

void Region::deregister() noexcept {
  if (std::ranges::all_of(registrations_, std::logical_not())) return;
  // If there is no memory for probing or deferring, every NIC is asked directly.
  fault_of([&] {
    if (have_just_answered(domains_)) return;
    const std::array<Fault, kMaxRails> probes = probe_nics(domains_);
    for (unsigned rail = 0; rail < domains_.size(); ++rail) {
      if (registrations_[rail] && is_unresponsive(probes[rail]))
        domains_[rail].defer_deregistration(std::move(registrations_[rail]));
    }
  });
  registrations_ = {};
}

}  // namespace weft::ofi
