// Maps and unmaps anonymous pages.
#include "common/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <new>

namespace weft {
namespace {

std::byte* map(std::size_t size) {
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  return static_cast<std::byte*>(start);
}

}  // namespace

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

Pages::Pages(std::size_t size) : start_(map(size), Unmapper{size}) {}

void Pages::Unmapper::operator()(std::byte* start) const { munmap(start, size); }

}  // namespace weft
