// Registers GPU memory by dma-buf or by peer memory, explains what is missing for each, and flushes
// through the GPU's driver.
#include "ofi/gpu_access.h"

#include "common/format.h"
#include "common/log.h"
#include "common/pages.h"
#include "common/text.h"
#include "gpu/unversioned_names.h"
#include "ofi/startup.h"
#include "topology/instance.h"

namespace weft::ofi {
namespace {

using Domains = std::span<const Domain>;

gpu::Expected<std::shared_ptr<const Region>> attempt(Domains domains, std::span<std::byte> bytes,
                                                     const GpuPlace& place) {
  try {
    return std::make_shared<const Region>(domains, bytes, place);
  } catch (const CallError& error) {
    return tl::unexpected(std::string(error.cause()));
  }
}

// Registers GPU memory through the kernel's peer-memory support, and tries twice. From libfabric
// 2.5, a provider that is given no dma-buf exports one itself, and stops doing so only after that
// has failed once. Only the second try is therefore sure to use peer memory.
auto as_peer_memory(Domains domains, std::span<std::byte> bytes, GpuPlace place) {
  place.dma_buf.reset();
  auto region = attempt(domains, bytes, place);
  return region ? region : attempt(domains, bytes, place);
}

std::span<std::byte> pages_around(std::span<std::byte> bytes) {
  const std::size_t page = page_size();
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(bytes.data()) % page;
  return {bytes.data() - lead, (lead + bytes.size() + page - 1) / page * page};
}

std::string missing_for_dma_buf(const gpu::Accelerator& accelerator, bool allowed) {
  std::vector<std::string> missing;
  if (!allowed) missing.emplace_back("WEFT_DMABUF is off");
  if (!registers_dma_buf()) {
    missing.push_back(formatted("libfabric is {} and must be 1.20", library_version()));
  }
  if (!accelerator.exports_dma_buf()) {
    missing.push_back(
        formatted("{} exports none, which takes 11.7, NVIDIA's open kernel module and Linux 5.12",
                  accelerator.describe()));
  }
  return joined(missing, "; ");
}

std::string why_no_peer_to_peer(const Nic& nic) {
  if (libfabric_switch(kDisableP2pVariable) == true) {
    return formatted("{} is on", kDisableP2pVariable);
  }
  const std::string kinds = environment("FI_HMEM");
  const std::string advice = gpu::missing_runtime_advice();
  return formatted("libfabric {} offers no peer-to-peer FI_HMEM on {}{}{}", library_version(),
                   nic.name, kinds.empty() ? "" : formatted(" under FI_HMEM={}", printable(kinds)),
                   advice.empty() ? "" : "; " + advice);
}

}  // namespace

GpuAccess::GpuAccess(const Nic& nic, bool dma_buf_allowed) {
  if (!nic.efa()) return;
  if (!nic.mode.reaches_gpu && !nic.mode.native_reads && fi_version() >= FI_VERSION(1, 18)) {
    no_direct_path_ = "the NIC has no RDMA, or FI_EFA_USE_DEVICE_RDMA turns it off";
    return;
  }
  auto found = gpu::find_accelerator();
  if (found && nic.mode.reaches_gpu) {
    accelerator_ = std::move(*found);
    no_dma_buf_ = missing_for_dma_buf(*accelerator_, dma_buf_allowed);
    return;
  }
  if (topology::instance_of(topology::survey_host().product).lacks_gpu_direct) {
    no_direct_path_ = "this instance type has no GPUDirect";
    return;
  }
  std::vector<std::string> missing;
  if (!found) missing.push_back(found.error());
  if (!nic.mode.reaches_gpu) missing.push_back(why_no_peer_to_peer(nic));
  no_direct_path_ = joined(missing, "; ");
  log(Severity::warning,
      formatted("GPU memory cannot be used directly, so NCCL will copy all data through host "
                "memory, at a fraction of the bandwidth: {}. Remedy: {}",
                no_direct_path_, kGetGpuDirect));
}

std::string GpuAccess::describe(const Nic& nic) const {
  if (takes_dma_buf(nic)) return "GPUDirect on, with dma-buf";
  if (reaches(nic)) return formatted("GPUDirect on, without dma-buf ({})", no_dma_buf_);
  return formatted("host memory only ({})", nic.efa() ? no_direct_path_ : "GPUDirect needs EFA");
}

GpuAccess::Attempt GpuAccess::by_dma_buf(Domains domains, std::span<std::byte> bytes,
                                         GpuPlace place) const {
  if (!no_dma_buf_.empty()) return tl::unexpected(no_dma_buf_);
  if (place.dma_buf) return attempt(domains, bytes, place);
  return accelerator_->export_dma_buf(pages_around(bytes)).and_then([&](const UniqueFd& exported) {
    // The descriptor can be closed after registration, because the NIC's driver keeps its own
    // reference.
    place.dma_buf = {exported.number(), 0};
    return attempt(domains, bytes, place);
  });
}

std::shared_ptr<const Region> GpuAccess::register_memory(Domains domains,
                                                         std::span<std::byte> bytes,
                                                         std::optional<DmaBuf> dma_buf) const {
  const gpu::Expected<int> owner = accelerator_->owner_of(bytes.data());
  if (!owner) {
    throw SetupError(Blame::system, owner.error(), "register as GPU memory only what a GPU holds");
  }
  const GpuPlace place{accelerator_->kind(), *owner, dma_buf};
  std::vector<std::string> refusals;
  for (const bool use_dma_buf : {dma_buf.has_value(), !dma_buf.has_value()}) {
    const char* way = use_dma_buf ? "dma-buf" : "peer memory";
    const Attempt region =
        use_dma_buf ? by_dma_buf(domains, bytes, place) : as_peer_memory(domains, bytes, place);
    if (!region) {
      refusals.push_back(formatted("by {}: {}", way, region.error()));
      continue;
    }
    if (!refusals.empty() && !fell_back_.test_and_set()) {
      log(Severity::startup,
          formatted("registers GPU memory by {}, having failed {}", way, refusals.front()));
    }
    return *region;
  }
  throw SetupError(Blame::system,
                   formatted("{}; with libfabric {} and {}", joined(refusals, "; "),
                             library_version(), accelerator_->describe()),
                   "load efa_nv_peermem or use NVIDIA's open kernel module; if earlier buffers "
                   "did register, the GPU's BAR1 space may be full, so register fewer");
}

bool GpuAccess::flush(const engine::Memory& memory) const noexcept try {
  if (!memory.on_gpu) return true;
  const gpu::Expected<void> flushed = accelerator_->flush_writes(memory.bytes.data());
  if (!flushed && !flush_refused_.test_and_set()) {
    log(Severity::warning,
        formatted("cannot flush GPU memory without the NIC that wrote it, because {}. The flush "
                  "waits for that NIC, and fails after WEFT_PEER_TIMEOUT. Remedy: check the NICs "
                  "in dmesg",
                  flushed.error()));
  }
  return flushed.has_value();
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace weft::ofi
