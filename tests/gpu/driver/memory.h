// The memory of the stand-in GPUs. NICs read and write the host memory that backs an allocation,
// but the GPU sees a NIC's writes only after they have been flushed.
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
  // The host memory that NICs read and write.
  Pages backing;
  // A copy of the contents as they were when last flushed. In any range that a write in `unflushed`
  // covers, the GPU sees this copy instead of `backing`.
  Pages flushed;
  Range range;                  // The allocation's device addresses.
  std::vector<Range> mappings;  // For an address reservation, the range of each cuMemMap in it.
  std::set<Write> unflushed;
};

class Memory {
 public:
  // Allocates memory, and returns its device address. The address is aligned to `alignment` but to
  // nothing larger, so that code which assumes more alignment fails. Throws std::bad_alloc.
  std::uint64_t allocate(Allocation::Kind kind, int gpu, std::size_t size, std::size_t alignment);
  void free(const Allocation& allocation);
  // Returns the allocation whose pages contain the device address, or null.
  Allocation* find(std::uint64_t address);

  void write(Allocation& allocation, std::uint64_t address, std::span<const std::byte> from);
  void read(Allocation& allocation, std::uint64_t address, std::span<std::byte> to);
  // Makes a NIC's writes visible to a GPU. An empty name flushes the writes of every NIC.
  void flush(std::string_view nic, int gpu);

 private:
  // Reads the NICs' writes that have been appended to this process's journal (see gpu/journal.h)
  // since the last call, and adds each to the `unflushed` set of its allocation.
  void read_journal();

  // Every allocation, keyed by the address of its first page, in descending order.
  std::map<std::uint64_t, Allocation, std::greater<>> allocations_;
  UniqueFd journal_;
};

// Widens a range to whole pages.
Range pages_of(Range range);

}  // namespace weft::gpu
