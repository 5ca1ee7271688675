// Pins registered memory, and copies bytes between the memory of two processes as a NIC would.
#include "efa/dma.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstring>

#include "efa/process.h"

// Another preloaded library may define these hooks to learn of a NIC's accesses to memory, as
// tests/gpu/layer does to model when a GPU sees a write. efa_observe_write is called after a NIC
// has written memory, and efa_observe_read before a NIC reads memory for an RDMA read. `owner` is
// the process whose memory it is, and `nic` names the NIC with which that memory is registered. The
// hooks run in whichever process moves the bytes, which need not be `owner`. A long transfer makes
// several calls.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void efa_observe_write(pid_t owner, const char* nic,
                                                                 std::uint64_t address,
                                                                 std::size_t size);
[[gnu::weak, gnu::visibility("default")]] void efa_observe_read(pid_t owner, const char* nic,
                                                                std::uint64_t address,
                                                                std::size_t size);
}

namespace efa::dma {
namespace {

pid_t self;  // This process's id, which is cached because getpid is a system call.

void* pointer(std::uint64_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

iovec pages_of(std::uint64_t address, std::size_t length) {
  const std::uint64_t page = getpagesize(), first = address / page * page;
  return {pointer(first), (address + length + page - 1) / page * page - first};
}

void* at(const Place& place, const Piece& piece) {
  return pointer(place.memory.address + place.offset + piece.offset);
}

// Whether a copy can be made without a system call.
bool is_local(const Place& from, const Place& to) {
  return from.memory.process == to.memory.process && !from.memory.may_be_unmapped &&
         !to.memory.may_be_unmapped;
}

bool move(const Place& from, const Place& to, std::span<const Piece> pieces) {
  if (is_local(from, to)) {
    for (const Piece& piece : pieces) std::memmove(at(to, piece), at(from, piece), piece.length);
    return true;
  }
  std::array<iovec, kMaxPieces> sources, targets;
  const std::size_t count = pieces.size();
  std::size_t total = 0;
  for (std::size_t i = 0; i < count; ++i) {
    sources[i] = {at(from, pieces[i]), pieces[i].length};
    targets[i] = {at(to, pieces[i]), pieces[i].length};
    total += pieces[i].length;
  }
  const ssize_t copied =
      from.memory.process == self
          ? process_vm_writev(to.memory.process, sources.data(), count, targets.data(), count, 0)
          : process_vm_readv(from.memory.process, targets.data(), count, sources.data(), count, 0);
  return copied == static_cast<ssize_t>(total);
}

// Copies a piece so that the last word of each aligned 128-byte block lands after the rest of the
// block. Neither memmove nor the kernel stores in order, even within 128 bytes, and a spinning
// reader does see the disorder. So the last word, where LL128 has its flag, is copied separately.
bool move_in_order(const Place& from, const Place& to, const Piece& piece) {
  constexpr std::uint64_t kBlock = 128, kWord = 8;
  auto* source = static_cast<std::byte*>(at(from, piece));
  auto* target = static_cast<std::byte*>(at(to, piece));
  std::array<iovec, IOV_MAX> parts;
  for (std::uint64_t left = piece.length; left > 0;) {
    std::size_t count = 0, total = 0;
    while (total < left && count < parts.size()) {
      const std::uint64_t room = kBlock - reinterpret_cast<std::uint64_t>(target + total) % kBlock;
      const std::uint64_t block = std::min(room, left - total), word = std::min(block, kWord);
      parts[count++] = {source + total, block - word};
      parts[count++] = {source + total + block - word, word};
      total += block;
    }
    const iovec whole{target, total};
    if (is_local(from, to)) {
      for (const iovec& part : std::span(parts).first(count)) {
        std::memmove(target + (static_cast<std::byte*>(part.iov_base) - source), part.iov_base,
                     part.iov_len);
        std::atomic_thread_fence(std::memory_order_release);
      }
    } else if (process_vm_writev(to.memory.process, parts.data(), count, &whole, 1, 0) !=
               static_cast<ssize_t>(total)) {
      return false;
    }
    source += total;
    target += total;
    left -= total;
  }
  return true;
}

// Calls an observer hook, if it is defined, for the range that the pieces cover. One call is enough
// because the pieces leave no gap between them.
void notify_observer(decltype(&efa_observe_read) observer, const Place& place,
                     std::span<const Piece> pieces) {
  if (observer == nullptr) return;
  std::uint64_t begin = UINT64_MAX, end = 0;
  for (const Piece& piece : pieces) {
    begin = std::min(begin, piece.offset);
    end = std::max(end, piece.offset + piece.length);
  }
  if (begin == end) return;
  observer(place.memory.process, machine()->nic(place.nic).name.data(),
           place.memory.address + place.offset + begin, end - begin);
}

}  // namespace

void allow_peer_access() {
  self = getpid();
  // Under the Yama security module, this lets other processes use process_vm_writev on this one.
  // The call fails on a kernel without Yama, where it is not needed.
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
}

int pin(int /*nic*/, void* address, std::size_t length, bool writable, Memory& pinned) {
  const auto start = reinterpret_cast<std::uint64_t>(address);
  const iovec pages = pages_of(start, length);
  if (madvise(pages.iov_base, pages.iov_len, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ)) {
    return EFAULT;
  }
  pinned = {.process = self, .address = start, .length = length, .locked = pages.iov_len};
  return 0;
}

// Any file that can be mapped is accepted in place of a dmabuf, so that tests can use a memfd.
int pin_dmabuf(int /*nic*/, int descriptor, std::uint64_t offset, std::size_t length,
               Memory& pinned) {
  struct stat file{};
  if (fstat(descriptor, &file) != 0) return EBADF;
  if (offset + length > static_cast<std::uint64_t>(file.st_size)) return EINVAL;
  const std::uint64_t skipped = offset % getpagesize();
  void* const start = mmap(nullptr, skipped + length, PROT_READ | PROT_WRITE, MAP_SHARED,
                           descriptor, static_cast<off_t>(offset - skipped));
  if (start == MAP_FAILED) return EINVAL;
  pinned = {.process = self,
            .imported = true,
            .address = reinterpret_cast<std::uint64_t>(start) + skipped,
            .length = length};
  return 0;
}

void unpin(int /*nic*/, const Memory& pinned) {
  if (!pinned.imported) return;
  const iovec pages = pages_of(pinned.address, pinned.length);
  munmap(pages.iov_base, pages.iov_len);
}

Memory buffer(std::span<std::byte> bytes) {
  return {.process = self,
          .address = reinterpret_cast<std::uint64_t>(bytes.data()),
          .length = bytes.size()};
}

bool copy(Kind kind, const Place& from, const Place& to, std::span<const Piece> pieces) {
  if (kind == Kind::read) notify_observer(efa_observe_read, from, pieces);
  const auto in_order = [&](const Piece& piece) { return move_in_order(from, to, piece); };
  const bool ordered = kind == Kind::write && machine()->hardware.in_order_128;
  if (!(ordered ? std::ranges::all_of(pieces, in_order) : move(from, to, pieces))) return false;
  if (kind != Kind::send) notify_observer(efa_observe_write, to, pieces);
  return true;
}

}  // namespace efa::dma
