// Maps and unmaps anonymous pages.
#include "common/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <new>
#include <vector>

namespace weft {
namespace {

std::byte* map(std::size_t size) {
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  return static_cast<std::byte*>(start);
}

// The mappings that Pages::for_late_writes has made. The object is never destroyed, because a
// worker may close after the process's static destructors have run.
struct KeptMappings {
  struct Mapping {
    std::byte* start;
    std::size_t size;
    bool in_use;
  };
  static KeptMappings& of_process() {
    static auto& kept = *new KeptMappings;
    return kept;
  }

  std::mutex mutex;
  std::vector<Mapping> mappings;
};

}  // namespace

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

Pages::Pages(std::size_t size) : start_(map(size), Unmapper{size, false}) {}

Pages Pages::for_late_writes(std::size_t size) {
  auto& [mutex, mappings] = KeptMappings::of_process();
  const std::scoped_lock lock(mutex);
  auto found = std::ranges::find_if(
      mappings, [&](const auto& mapping) { return mapping.size == size && !mapping.in_use; });
  if (found == mappings.end()) {
    mappings.reserve(mappings.size() + 1);
    found = mappings.insert(mappings.end(), {map(size), size, false});
  }
  found->in_use = true;
  return {found->start, {size, true}};
}

void Pages::Unmapper::operator()(std::byte* start) const {
  if (!keeps_addresses) {
    munmap(start, size);
    return;
  }
  madvise(start, size, MADV_DONTNEED);
  auto& [mutex, mappings] = KeptMappings::of_process();
  const std::scoped_lock lock(mutex);
  std::ranges::find(mappings, start, &KeptMappings::Mapping::start)->in_use = false;
}

}  // namespace weft
