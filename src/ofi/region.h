// A range of memory that is registered on every working NIC of a device.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>

#include "common/unique_fd.h"
#include "engine/transport.h"
#include "gpu/accelerator.h"
#include "ofi/domain.h"

namespace weft::ofi {

struct DmaBuf {
  int descriptor;
  std::uint64_t offset;  // The offset in the dma-buf of the page in which the memory starts.
};

struct GpuPlace {
  gpu::Accelerator::Kind kind;
  int device;
  std::optional<DmaBuf> dma_buf;
};

inline bool registers_dma_buf() { return api_version() >= kDmaBufApi; }

// Returns a number that is never zero and never repeats, for Memory::serial or as a requested key.
std::uint64_t new_serial();

// Registers `bytes` on one NIC. They are host memory unless `gpu` is given. Throws CallError.
Fid<fid_mr> register_range(const Domain& domain, std::span<std::byte> bytes, std::uint64_t key,
                           const std::optional<GpuPlace>& gpu = {});

// The NICs are probed before memory is registered or deregistered, and those that do not answer are
// left out. The calls themselves stay on the caller's thread, which has the GPU's context.
class Region {
 public:
  // Registers `bytes`, which is host memory unless `gpu` is given. Throws CallError, and then
  // leaves nothing registered.
  Region(std::span<const Domain> domains, std::span<std::byte> bytes,
         const std::optional<GpuPlace>& gpu = {});
  // Makes a region that has the registrations of `earlier`, and is also registered on as many of
  // the rails that `earlier` awaits as now accept it.
  explicit Region(std::shared_ptr<const Region> earlier);
  Region(const Region&) = delete;
  ~Region() { deregister(); }

  const engine::Memory& memory() const { return memory_; }
  // The rails that lack this memory because their NICs had failed, and may yet take it.
  RailMask awaited() const { return awaited_; }
  Fault refusal(unsigned rail) const { return refusals_[rail]; }

  // Registers the memory on one more NIC, for `add`. This function uses nothing that changes, so
  // any thread may call it at any time. Throws CallError.
  Fid<fid_mr> register_on(const Domain& domain) const;
  void add(unsigned rail, Fid<fid_mr> registration);
  void deregister() noexcept;

 private:
  void register_if_answering(unsigned rail, Fault probe);
  void keep_dma_buf();

  std::span<const Domain> domains_;
  std::span<std::byte> range_;  // What is registered, which may begin before `memory_.bytes`.
  std::uint64_t key_;
  std::optional<GpuPlace> gpu_;
  UniqueFd dma_buf_;  // Our own descriptor of the dma-buf in `gpu_`, if a rail was awaited.
  std::shared_ptr<const Region> earlier_;

  engine::Memory memory_{};
  RailMask awaited_ = 0;
  std::array<Fault, kMaxRails> refusals_{};
  std::array<Fid<fid_mr>, kMaxRails> registrations_;
};

}  // namespace weft::ofi
