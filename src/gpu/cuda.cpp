// Implements Accelerator for NVIDIA's GPUs.
#include <fcntl.h>

#include <array>

#include "common/format.h"
#include "gpu/accelerator.h"
#include "gpu/cuda_driver.h"

namespace weft::gpu {
namespace {

using cuda::Driver;

// Makes a context current on this thread for the lifetime of this object.
class BorrowedContext {
 public:
  // Borrows `context` or, if that is null, the GPU's primary context. The primary context is
  // borrowed only if the application has already started it. Starting it here would cost the GPU
  // hundreds of megabytes.
  BorrowedContext(const Driver& driver, int ordinal, cuda::Context context = nullptr)
      : driver_(driver) {
    unsigned flags = 0;
    int active = 0;
    retained_ = !context && driver_(cuda::get_device, &device_, ordinal) &&
                driver_(cuda::get_primary_state, device_, &flags, &active) && active != 0 &&
                driver_(cuda::retain_primary, &context, device_);
    pushed_ = context && driver_(cuda::push_context, context);
  }
  BorrowedContext(const BorrowedContext&) = delete;
  ~BorrowedContext() {
    cuda::Context context = nullptr;
    if (pushed_) driver_(cuda::pop_context, &context);
    if (retained_) driver_(cuda::release_primary, device_);
  }

  bool is_current() const { return pushed_; }

 private:
  const Driver& driver_;
  cuda::Device device_ = 0;
  bool retained_ = false;
  bool pushed_ = false;
};

// Gives an attribute of a GPU, or zero if the driver does not report it.
int attribute_of(const Driver& driver, int ordinal, cuda::DeviceAttribute attribute) {
  cuda::Device device = 0;
  int value = 0;
  const bool reported = driver(cuda::get_device, &device, ordinal) &&
                        driver(cuda::get_device_attribute, &value, attribute, device);
  return reported ? value : 0;
}

// Says whether NICs' writes to a GPU need cuFlushGPUDirectRDMAWrites, or why CUDA cannot make them
// visible.
Expected<bool> gpu_needs_flush(const Driver& driver, int version, int ordinal) {
  using enum cuda::DeviceAttribute;
  const auto attribute = [&](auto which) { return attribute_of(driver, ordinal, which); };
  const auto lacking = [](const char* why) { return tl::unexpected<std::string>(why); };
  if (version < cuda::flush_since) {
    return lacking("CUDA's driver is older than 11.3, and so lacks cuFlushGPUDirectRDMAWrites");
  }
  const cuda::Scope ordered_for{attribute(writes_ordering)};
  // A GPU that uses the host's page tables has a direct link to its CPU, as in GB200. If it can be
  // mapped through PCIe as well, CUDA reports full ordering and its flush does nothing, yet CUDA
  // promises no order between the NIC's data on PCIe and the CPU's flags on the direct link.
  if (ordered_for == cuda::Scope::all_devices && version >= cuda::map_through_pcie_since &&
      attribute(uses_host_page_tables) != 0) {
    return lacking("CUDA cannot flush a GPU that has both PCIe and a direct link to its CPU");
  }
  if (ordered_for >= cuda::Scope::owner) return false;
  if ((attribute(flush_options) & cuda::flush_by_host) != 0) return true;
  return lacking("the GPU does not support cuFlushGPUDirectRDMAWrites");
}

class Cuda final : public Accelerator {
 public:
  Cuda(Driver driver, int version, int gpus)
      : driver_(driver), version_(version), exports_dma_buf_(version >= cuda::dma_buf_since) {
    for (int ordinal = 0; ordinal < gpus && exports_dma_buf_; ++ordinal) {
      exports_dma_buf_ =
          attribute_of(driver_, ordinal, cuda::DeviceAttribute::dma_buf_supported) != 0;
    }
    // If the GPUs differ, the least capable one decides for all.
    for (int ordinal = 0; ordinal < gpus && needs_flush_; ++ordinal) {
      Expected<bool> needed = gpu_needs_flush(driver_, version_, ordinal);
      if (!needed || *needed) needs_flush_ = std::move(needed);
    }
  }

  Kind kind() const override { return Kind::cuda; }

  std::string describe() const override {
    return formatted("CUDA driver {}.{}", version_ / 1000, version_ % 1000 / 10);
  }

  bool exports_dma_buf() const override { return exports_dma_buf_; }

  // Asks for the memory's device ordinal and not for its context, because memory from cuMemCreate
  // has no context.
  Expected<int> owner_of(const std::byte* memory) const override {
    using enum cuda::PointerAttribute;
    auto type = cuda::MemoryType::unknown;
    unsigned managed = 0;
    int ordinal = -1;
    std::array attributes{memory_type, is_managed, device_ordinal};
    std::array<void*, attributes.size()> values{&type, &managed, &ordinal};
    const auto asked = driver_(cuda::get_pointer_attributes, attributes.size(), attributes.data(),
                               values.data(), cuda::device_pointer(memory));
    if (!asked) return tl::unexpected(asked.error());
    if (managed != 0) {
      return tl::unexpected<std::string>(
          "cuPointerGetAttributes says that it is managed memory, which moves");
    }
    if (type != cuda::MemoryType::device) {
      return tl::unexpected<std::string>("cuPointerGetAttributes says that it is not GPU memory");
    }
    return ordinal;
  }

  Expected<UniqueFd> export_dma_buf(std::span<std::byte> pages) const override {
    if (!exports_dma_buf_) {
      return tl::unexpected(
          formatted("{} exports no dma-buf here (that takes 11.7 and NVIDIA's open kernel modules)",
                    describe()));
    }
    const Expected<int> owner = owner_of(pages.data());
    if (!owner) return tl::unexpected(owner.error());

    // Exporting needs a CUDA context, and the calling thread may have none, or another GPU's.
    const BorrowedContext context(driver_, *owner);
    // The first attempt asks for a mapping through PCIe. Without that flag, a GPU that also has a
    // direct link to its CPU would be mapped through that link, and the NIC on the GPU's own PCIe
    // switch would have to go through the CPU. A GPU without such a link refuses the flag, so the
    // second attempt omits it.
    if (version_ >= cuda::map_through_pcie_since) {
      if (auto exported = export_with(pages, cuda::map_through_pcie)) return exported;
    }
    return export_with(pages, 0);
  }

  Expected<bool> needs_flush() const override { return needs_flush_; }

  Expected<void> flush_writes(const std::byte* memory) const override {
    if (!needs_flush_) return tl::unexpected(needs_flush_.error());
    if (!*needs_flush_) return {};
    // CUDA flushes the writes to the current context, which must be the one that owns the memory.
    // Memory from cuMemCreate has none, and NCCL uses it from the GPU's primary context.
    cuda::Context owner = nullptr;
    int ordinal = -1;
    std::array attributes{cuda::PointerAttribute::context, cuda::PointerAttribute::device_ordinal};
    std::array<void*, attributes.size()> values{&owner, &ordinal};
    const auto asked = driver_(cuda::get_pointer_attributes, attributes.size(), attributes.data(),
                               values.data(), cuda::device_pointer(memory));
    if (!asked) return tl::unexpected(asked.error());
    const BorrowedContext context(driver_, ordinal, owner);
    if (!context.is_current()) {
      return tl::unexpected<std::string>("the GPU has no CUDA context to flush");
    }
    return driver_(cuda::flush_writes, cuda::FlushTarget::current_context, cuda::Scope::owner);
  }

 private:
  Expected<UniqueFd> export_with(std::span<std::byte> pages, unsigned long long flags) const {
    int number = -1;
    const auto exported =
        driver_(cuda::get_range_handle, &number, cuda::device_pointer(pages.data()), pages.size(),
                cuda::RangeHandle::dma_buf, flags);
    if (!exported) return tl::unexpected(exported.error());
    // A program that this process executes must not inherit the dma-buf, which would pin the
    // memory.
    fcntl(number, F_SETFD, FD_CLOEXEC);
    return UniqueFd(number);
  }

  Driver driver_;
  int version_;
  bool exports_dma_buf_;
  Expected<bool> needs_flush_ = false;
};

}  // namespace

Expected<std::unique_ptr<Accelerator>> find_accelerator() {
  const Expected<Driver> driver = Driver::load();
  if (!driver) return tl::unexpected(driver.error());
  int version = 0;
  int gpus = 0;
  const auto asked = (*driver)(cuda::get_version, &version).and_then([&] {
    return (*driver)(cuda::count_devices, &gpus);
  });
  if (!asked) return tl::unexpected(asked.error());
  if (gpus == 0) return tl::unexpected<std::string>("CUDA's driver sees no GPU");
  return std::make_unique<Cuda>(*driver, version, gpus);
}

}  // namespace weft::gpu
