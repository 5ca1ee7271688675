// A range of memory that is registered on every working NIC of a device.
#pragma once

#include <optional>
#include <span>
#include <vector>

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

class Region {
 public:
  // Registers `bytes`, which is host memory unless `gpu` is given. Throws CallError, and then
  // leaves nothing registered.
  Region(std::span<const Domain> domains, std::span<std::byte> bytes,
         const std::optional<GpuPlace>& gpu = {});
  const engine::Memory& memory() const { return memory_; }

 private:
  engine::Memory memory_{};
  std::vector<Fid<fid_mr>> registrations_;
};

}  // namespace weft::ofi
