// Allocates stand-in GPU memory, and hides each NIC's writes from the GPU until they are flushed.
#include "gpu/driver/memory.h"

#include <algorithm>
#include <cstring>

namespace weft::gpu {
namespace {

std::byte* in_backing(std::uint64_t address) { return pointer_to(backing_of(address)); }

std::byte* in_flushed(const Allocation& allocation, std::uint64_t address) {
  return allocation.flushed.bytes().data() + backing_of(address) -
         backing_of(allocation.range.start);
}

Range overlap(Range a, Range b) {
  const std::uint64_t start = std::max(a.start, b.start);
  return {start, std::max(std::min(a.end(), b.end()), start) - start};
}

}  // namespace

Range pages_of(Range range) {
  const auto page = static_cast<std::uint64_t>(getpagesize());
  const std::uint64_t start = range.start / page * page;
  return {start, (range.end() + page - 1) / page * page - start};
}

Allocation::Allocation(Kind its_kind, int its_gpu, std::size_t size, std::size_t alignment)
    : kind(its_kind), gpu(its_gpu), backing(size + 2 * alignment), flushed(size) {
  const std::uint64_t next = (address_of(backing.bytes().data()) + alignment - 1) / alignment;
  range = {(next | 1) * alignment | kDeviceBit, size};
}

std::uint64_t Memory::allocate(Allocation::Kind kind, int gpu, std::size_t size,
                               std::size_t alignment) {
  if (!journal_.is_open()) journal_ = open_journal(getpid(), O_RDWR | O_CREAT | O_TRUNC);
  // The journal of NICs' writes is read before the allocation is made. Otherwise writes to a freed
  // allocation at the same addresses would be attributed to the new one.
  read_journal();
  Allocation allocation(kind, gpu, size, alignment);
  const Range range = allocation.range;
  allocations_.emplace(pages_of(range).start, std::move(allocation));
  return range.start;
}

void Memory::free(const Allocation& allocation) {
  allocations_.erase(pages_of(allocation.range).start);
}

Allocation* Memory::find(std::uint64_t address) {
  const auto below = allocations_.lower_bound(address);
  if (below == allocations_.end()) return nullptr;
  return pages_of(below->second.range).holds({address, 1}) ? &below->second : nullptr;
}

void Memory::write(Allocation& allocation, std::uint64_t address, std::span<const std::byte> from) {
  std::memcpy(in_backing(address), from.data(), from.size());
  std::memcpy(in_flushed(allocation, address), from.data(), from.size());
}

void Memory::read(Allocation& allocation, std::uint64_t address, std::span<std::byte> to) {
  std::memcpy(to.data(), in_backing(address), to.size());
  read_journal();
  const Range wanted{backing_of(address), to.size()};
  for (const Write& write : allocation.unflushed) {
    const Range hidden = overlap(write.backing, wanted);
    if (hidden.size == 0) continue;
    std::memcpy(&to[hidden.start - wanted.start], in_flushed(allocation, hidden.start),
                hidden.size);
  }
}

void Memory::flush(std::string_view nic, int gpu) {
  read_journal();
  for (auto& entry : allocations_) {
    Allocation& allocation = entry.second;
    if (allocation.gpu != gpu) continue;
    std::erase_if(allocation.unflushed, [&](const Write& write) {
      if (!nic.empty() && nic != write.nic.data()) return false;
      const auto [start, size] = write.backing;
      std::memcpy(in_flushed(allocation, start), in_backing(start), size);
      return true;
    });
  }
}

void Memory::read_journal() {
  for (Write write; ::read(journal_.number(), &write, sizeof write) == sizeof write;) {
    Allocation* allocation = find(write.backing.start | kDeviceBit);
    if (!allocation || write.backing.size == 0) continue;
    require(allocation->range.holds({write.backing.start | kDeviceBit, write.backing.size}),
            write.nic.data(), "wrote outside an allocation");
    if (ordering() != "owner") allocation->unflushed.insert(write);
  }
}

}  // namespace weft::gpu
