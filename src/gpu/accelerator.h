// The interface through which Weft uses a GPU's driver. No call allocates device memory, copies or
// synchronises, so each is safe while the application captures a CUDA graph. Thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "common/error.h"
#include "common/unique_fd.h"

namespace weft::gpu {

// A value, or a phrase for a log line that names the failed call and the driver's error.
template <class T>
using Expected = tl::expected<T, std::string>;

class Accelerator {
 public:
  enum class Kind : std::uint8_t { cuda };

  virtual ~Accelerator() = default;

  virtual Kind kind() const = 0;
  virtual std::string describe() const = 0;  // Names the driver, as in "CUDA driver 12.8".
  virtual bool exports_dma_buf() const = 0;

  // Returns the driver's ordinal of the GPU that holds `memory`.
  virtual Expected<int> owner_of(const std::byte* memory) const = 0;

  // Exports GPU memory as a dma-buf. `pages` must start and end on a boundary of the host's pages.
  virtual Expected<UniqueFd> export_dma_buf(std::span<std::byte> pages) const = 0;
};

// Loads the GPU's driver. On failure, the text says why GPU memory cannot be used.
Expected<std::unique_ptr<Accelerator>> find_accelerator();

}  // namespace weft::gpu
