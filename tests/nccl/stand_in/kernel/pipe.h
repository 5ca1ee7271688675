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

// What the GPU and the proxy tell each other about one slot.
struct SlotNote {
  static constexpr int kAtOffset = 1;
  static constexpr std::int64_t kFree = -1;

  int mode;
  int offset;  // Where the slot lies in a shared buffer, if the mode is kAtOffset.
  std::int64_t size;
  void* unused;
};

// One direction of one connection, in a form that all releases of NCCL fit: a ring of slots.
struct Connection {
  std::array<std::byte*, kProtocols> buffers;
  std::array<std::size_t, kProtocols> slot_sizes;
  std::uint64_t* tail;  // Steps produced.
  std::uint64_t* head;  // Steps consumed.
  std::uint64_t* step;  // The GPU's own position, which lasts from one kernel to the next.
  bool nic_reaches_gpu = false;
  SlotNote* notes = nullptr;  // Null where the other end is a GPU.
  // NCCL 2.14 has these two arrays in place of the notes.
  int* sizes = nullptr;
  int* offsets = nullptr;
};

// How an operation uses a connection. The proxy counts steps by itself, so each chunk must take the
// steps that NCCL expects.
struct Framing {
  Protocol protocol;
  bool sliced = false;  // A Simple chunk goes as two slices of two steps, and not as one step.
  std::size_t element_size = 1;
  bool zero_copy = false;  // The NIC uses the user's buffers, and the GPU only says when.
};

class Pipe {
 public:
  Pipe(const Connection& connection, const Framing& framing);

  bool zero_copy() const { return zero_copy_; }
  std::size_t largest_chunk() const;

  void send(std::span<const std::byte> chunk);
  // Waits until the NIC no longer needs the user's buffer. A sender calls it last.
  void finish_sending() const;

  // Tells the other end that this kernel has started. A receiver calls it first.
  void start_receiving() const;
  // Without zero copy, the chunk is copied out of the slots. With it, the NIC has placed the chunk.
  void receive(std::span<std::byte> chunk);

 private:
  // LL and LL128 send whole granules of lines, and each line is `data` bytes and then a flag.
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
