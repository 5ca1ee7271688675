#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace weft {

std::size_t page_size();

// Whole zeroed pages, which cost memory only once touched. Sharing no page with other data keeps
// them safe to register in a process that forks.
class Pages {
 public:
  explicit Pages(std::size_t size);  // Throws std::bad_alloc.
  std::span<std::byte> bytes() const { return {start_.get(), start_.get_deleter().size}; }

 private:
  struct Unmapper {
    std::size_t size;
    void operator()(std::byte* start) const;
  };
  std::unique_ptr<std::byte, Unmapper> start_;
};

}  // namespace weft
