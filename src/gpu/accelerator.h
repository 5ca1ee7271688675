// All that Weft asks of a GPU's driver. No call allocates device memory, copies or synchronises,
// so each is safe while the application captures a graph. Thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "common/error.h"
#include "common/unique_fd.h"

namespace weft::gpu {

// A failure is a phrase for a log line: the call, and what the driver said.
template <class T>
using Answer = tl::expected<T, std::string>;

class Accelerator {
 public:
  enum class Kind : std::uint8_t { cuda };

  virtual ~Accelerator() = default;

  virtual Kind kind() const = 0;
  virtual std::string describe() const = 0;  // As in "CUDA driver 12.8".
  virtual bool exports_dma_buf() const = 0;

  // The driver's number for the GPU that holds this memory.
  virtual Answer<int> owner_of(const std::byte* memory) const = 0;

  // `pages` starts and ends on a page of the host's.
  virtual Answer<UniqueFd> export_dma_buf(std::span<std::byte> pages) const = 0;
};

// Loads the driver. The failure says why GPU memory cannot be used.
Answer<std::unique_ptr<Accelerator>> find_accelerator();

}  // namespace weft::gpu
