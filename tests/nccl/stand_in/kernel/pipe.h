// The GPU's end of one of NCCL's connections, in each of NCCL's three protocols. The other end is
// NCCL's proxy thread, or another GPU of the same host.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace weft::stand_in {

enum class Protocol : unsigned { ll, ll128, simple };
inline constexpr unsigned kProtocols = 3;
inline constexpr unsigned kSlots = 8;

// What the GPU and NCCL's proxy thread tell each other about one slot of a connection.
struct SlotNote {
  static constexpr int kAtOffset = 1;
  static constexpr std::int64_t kFree = -1;

  int mode;
  int offset;  // Where the slot lies in a shared buffer, if the mode is kAtOffset.
  std::int64_t size;
  void* unused;
};

// One direction of one of NCCL's connections, converted from the structure of whichever release is
// running. The data passes through a ring of kSlots slots, and each protocol has its own buffer for
// that ring.
struct Connection {
  std::array<std::byte*, kProtocols> buffers;
  std::array<std::size_t, kProtocols> slot_sizes;
  // The number of steps that the sender has produced. Each step uses one slot.
  std::uint64_t* tail;
  std::uint64_t* head;  // The number of steps that the receiver has consumed.
  // The number of steps that this GPU has sent or received on the connection. The count is in
  // NCCL's memory, so that it lasts from one kernel to the next.
  std::uint64_t* step;
  bool nic_reaches_gpu = false;
  SlotNote* notes = nullptr;  // One note for each slot, or null if the other end is a GPU.
  // NCCL 2.14 has no SlotNote, and keeps each slot's size and offset in these two arrays.
  int* sizes = nullptr;
  int* offsets = nullptr;
};

// How an operation divides its chunks into steps, each of which uses one slot of a connection.
// NCCL's proxy thread counts steps by itself, so each chunk must take exactly the number of steps
// that NCCL expects.
struct Framing {
  Protocol protocol;
  // If set, a chunk of the Simple protocol goes as two slices of two steps each, instead of one
  // step.
  bool sliced = false;
  std::size_t element_size = 1;
  // If set, the NIC reads and writes the user's buffers directly, and the GPU only signals when
  // they are ready.
  bool zero_copy = false;
};

class Pipe {
 public:
  Pipe(const Connection& connection, const Framing& framing);

  bool zero_copy() const { return zero_copy_; }
  std::size_t largest_chunk() const;

  void send(std::span<const std::byte> chunk);
  // Waits until the NIC no longer needs the user's buffer. A sender calls this after its last
  // chunk.
  void finish_sending() const;

  // Tells the other end that this kernel has started. A receiver calls this before its first chunk.
  void start_receiving() const;
  // Waits for a chunk and copies it out of the slots. With zero copy there is nothing to copy,
  // because the NIC has written the chunk in place.
  void receive(std::span<std::byte> chunk);

 private:
  // The layout of LL or LL128 data in a slot. Each line has `line` bytes, which are `data` bytes of
  // payload and then a flag that tells the receiver that the line has arrived. The number of lines
  // sent is rounded up to a multiple of `lines_in_granule`.
  struct LineFormat {
    std::size_t line, data, lines_in_granule;
  };
  LineFormat line_format() const;
  std::uint64_t& step() const { return *connection_.step; }
  std::size_t slot_size() const;
  std::byte* slot() const;
  template <class Byte>
  std::span<Byte> slice(std::span<Byte> chunk, unsigned index) const;

  void send_slice(std::span<const std::byte> slice);
  void receive_slice(std::span<std::byte> slice);
  std::size_t write_lines(std::span<const std::byte> slice) const;
  void read_lines(std::span<std::byte> slice) const;

  Connection connection_;
  Protocol protocol_;
  std::size_t element_size_;
  unsigned slices_;  // The number of slices in a chunk, and also of steps in a slice.
  bool zero_copy_;
};

constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

}  // namespace weft::stand_in
