// The GPUs' memory. NICs read and write a window; the GPU sees their writes only once flushed.
#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "common/pages.h"
#include "gpu/journal.h"

namespace weft::gpu {

struct Allocation {
  enum class Kind : std::uint8_t { plain, managed, reserved, mapped };

  Allocation(Kind its_kind, int its_gpu, std::size_t size, std::size_t alignment);

  Kind kind;
  int gpu;
  Pages window;
  Pages flushed;                // What the GPU sees in place of unflushed bytes.
  Range range;                  // In device addresses.
  std::vector<Range> mappings;  // In a reservation, one for each cuMemMap.
  std::set<Write> unflushed;
};

class Memory {
 public:
  // Aligned to `alignment` and to nothing larger. Throws std::bad_alloc.
  std::uint64_t allocate(Allocation::Kind kind, int gpu, std::size_t size, std::size_t alignment);
  void free(const Allocation& allocation);
  // By any address in its pages.
  Allocation* find(std::uint64_t address);

  void write(Allocation& allocation, std::uint64_t address, std::span<const std::byte> from);
  void read(Allocation& allocation, std::uint64_t address, std::span<std::byte> to);
  void flush(std::string_view nic, int gpu);  // With no name, every NIC.

 private:
  void catch_up();

  std::map<std::uint64_t, Allocation, std::greater<>> allocations_;  // By first page.
  UniqueFd journal_;
};

// The whole pages that hold a range.
Range pages_of(Range range);

}  // namespace weft::gpu
