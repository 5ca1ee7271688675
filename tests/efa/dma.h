// The functions through which an emulated NIC makes every access to registered memory.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace efa::dma {

// What a NIC records about registered memory. The record is in the machine's shared state, so any
// process may use it.
struct Memory {
  pid_t process;
  bool imported;          // True if the memory is a mapping of a dmabuf, which unpin must unmap.
  std::uint64_t address;  // The memory's start, in the address space of `process`.
  std::uint64_t length;
  std::uint64_t locked;  // Bytes that count against RLIMIT_MEMLOCK.
  // True once deregistration has failed. The program may then unmap the memory while a NIC still
  // uses it, which is harmless on hardware, so a copy must fail and not crash.
  bool may_be_unmapped;
};

// pin and pin_dmabuf prepare memory for DMA and describe it in `pinned`. They return zero or an
// errno value.
int pin(int nic, void* address, std::size_t length, bool writable, Memory& pinned);
int pin_dmabuf(int nic, int descriptor, std::uint64_t offset, std::size_t length, Memory& pinned);
void unpin(int nic, const Memory& pinned);

// Describes one of the emulator's own buffers, so that `copy` can use it as either end.
Memory buffer(std::span<std::byte> bytes);

// The kind of operation that a copy is part of. A send's payload is copied twice: `send` is the
// copy from the sender's memory into a buffer of the emulator's, and `receive` is the later copy
// from that buffer into the receiver's memory.
enum class Kind : std::uint8_t { send, receive, write, read };

// The source or the destination of a copy, which starts `offset` bytes into `memory`.
struct Place {
  int nic;  // The index of the NIC through which this memory is reached.
  const Memory& memory;
  std::uint64_t offset;
};

struct Piece {
  std::uint64_t offset, length;  // The offset is added to both the source and the destination.
};
inline constexpr std::size_t kMaxPieces = 8;

// Copies the pieces in the order given. At least one end must be in the calling process. Returns
// false if the other process has exited or has unmapped the memory.
bool copy(Kind kind, const Place& from, const Place& to, std::span<const Piece> pieces);

// Lets other processes read and write this process's memory. Each process must call this before any
// other function in this header.
void allow_peer_access();

}  // namespace efa::dma
