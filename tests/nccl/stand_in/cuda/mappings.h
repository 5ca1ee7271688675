// The memory that the stand-in CUDA runtime has allocated. All of it is host memory that the CPU
// can use, and each allocation has its own mmap, so that a use after free faults.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

namespace weft::stand_in {

// Where memory appears to be. The values are those of cudaMemoryType.
enum class Place : int { unknown = 0, host = 1, device = 2 };

struct Mapping {
  std::byte* start;
  std::size_t size;
  Place place;
  int gpu;
  // True if cuMemMap made the mapping. `owner`, which keeps the memory alive, is then a Physical of
  // virtual_memory_calls.cpp.
  bool from_cu_mem;
  std::shared_ptr<void> owner;
};

void add_mapping(Mapping mapping);
std::optional<Mapping> find_mapping(const void* inside);
// Removes the mapping that begins at `start`. Returns false if there is none.
bool remove_mapping(const void* start);

}  // namespace weft::stand_in
