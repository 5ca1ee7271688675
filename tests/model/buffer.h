// NCCL's buffers, and the checks on what happens to each of their slots.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "model/options.h"

namespace model {

// The place of one message in a buffer.
struct Slot {
  // Records that a NIC has written `size` bytes into the slot, between the two times. Fails the run
  // if the GPU may have been reading the slot.
  void note_write(std::size_t size, Nanoseconds first, Nanoseconds last);
  // Fails the run if a NIC may still read the slot. NCCL calls this when a send is reported done.
  void require_unread() const;

  // The GPU's side. Messages with different serial numbers differ in every word.
  void write_message(std::size_t serial) const;
  // Checks every byte of the message, and frees the slot from the time `finished`.
  void read_message(std::size_t serial, Nanoseconds finished);

  std::span<std::byte> bytes;
  std::size_t message_size;
  std::size_t landed = 0;  // The bytes that NICs have written since the GPU last read the slot.
  Nanoseconds landed_at = 0, free_at = 0;
  unsigned readers = 0;  // The NICs' operations that read the slot, and have not completed.
};

// Memory that NCCL registers. It is all host memory, whatever the plugin is told.
class Buffer {
 public:
  Buffer(std::size_t slots, std::size_t slot_size, std::size_t message_size, bool on_gpu);
  Buffer(const Buffer&) = delete;

  // Returns the slot that holds the bytes, or null if they are in none of NCCL's buffers.
  static Slot* slot_holding(std::span<const std::byte> bytes);

  // Fails the run if the scenario's messages are too large for the slot.
  Slot& slot(std::size_t index);
  std::span<std::byte> bytes() const { return bytes_; }
  bool on_gpu() const { return on_gpu_; }

 private:
  std::span<std::byte> bytes_;
  std::vector<Slot> slots_;
  bool on_gpu_;
};

// Maps zeroed memory, which takes up no room until it is touched, and is never freed.
std::span<std::byte> map_pages(std::size_t size);

// memcpy, on the real CPU and not on valgrind's, which would be several times slower.
void copy_natively(std::byte* to, std::span<const std::byte> from);

}  // namespace model
