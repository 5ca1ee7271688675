// Keeps the table of the memory that the stand-in CUDA runtime has allocated.
#include "nccl/stand_in/cuda/mappings.h"

#include <map>
#include <mutex>

namespace weft::stand_in {
namespace {

std::mutex mutex;

// The table is never destroyed, because NCCL's threads may outlive main.
auto& mappings() {
  static auto* const all = new std::map<const void*, Mapping, std::greater<>>;
  return *all;
}

}  // namespace

void add_mapping(Mapping mapping) {
  const std::scoped_lock lock(mutex);
  const void* start = mapping.start;
  mappings().emplace(start, std::move(mapping));
}

std::optional<Mapping> find_mapping(const void* inside) {
  const std::scoped_lock lock(mutex);
  const auto below = mappings().lower_bound(inside);
  if (below == mappings().end() || inside >= below->second.start + below->second.size) return {};
  return below->second;
}

bool remove_mapping(const void* start) {
  const std::scoped_lock lock(mutex);
  return mappings().erase(start) == 1;
}

}  // namespace weft::stand_in
