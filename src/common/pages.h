// Page-aligned memory for pools and for buffers that are registered with a NIC.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace weft {

std::size_t page_size();

// Owns whole zeroed pages, which use physical memory only once they are touched. They share no page
// with other data. That makes them safe to register in a process that forks, where the RDMA
// libraries may leave registered pages out of the child.
class Pages {
 public:
  explicit Pages(std::size_t size);  // Throws std::bad_alloc.
  // Gives pages whose addresses are never used again, except by a later call of this function. That
  // suits memory which a peer's NIC may write to after we have finished with it.
  static Pages for_late_writes(std::size_t size);

  std::span<std::byte> bytes() const { return {start_.get(), start_.get_deleter().size}; }

 private:
  struct Unmapper {
    std::size_t size;
    bool keeps_addresses;
    void operator()(std::byte* start) const;
  };
  Pages(std::byte* start, Unmapper unmapper) : start_(start, unmapper) {}

  std::unique_ptr<std::byte, Unmapper> start_;
};

}  // namespace weft
