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

  // Makes everything that any NIC has written to the GPU that holds `memory` visible to that GPU's
  // kernels, running ones included. The calling thread needs no context. On a GPU that orders such
  // writes by itself, this succeeds without calling the driver.
  virtual Expected<void> flush_writes(const std::byte* memory) const = 0;
  // Says whether flush_writes has to call the driver, or else why it can never succeed.
  virtual Expected<bool> needs_flush() const = 0;
};

// Loads the GPU's driver. On failure, the text says why GPU memory cannot be used.
Expected<std::unique_ptr<Accelerator>> find_accelerator();

}  // namespace weft::gpu
