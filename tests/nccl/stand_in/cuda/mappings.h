// The memory that the stand-in has handed out. All of it is host memory that the CPU can use, and
// each allocation is a mapping of its own, so that a use after free faults.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

namespace weft::stand_in {

// The values are CUDA's memory types.
enum class Place : int { unknown = 0, host = 1, device = 2 };

struct Mapping {
  std::byte* start;
  std::size_t size;
  Place place;
  int gpu;
  bool from_cu_mem;  // Whether cuMemMap made it.
  std::shared_ptr<void> owner;
};

void add_mapping(Mapping mapping);
std::optional<Mapping> find_mapping(const void* inside);
// Returns whether a mapping started there.
bool remove_mapping(const void* start);

}  // namespace weft::stand_in
