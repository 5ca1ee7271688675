// The layouts of the entries in an EFA NIC's send, receive and completion rings. libfabric's direct
// data path reads and writes these itself. All fields are little-endian.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace efa {

// A descriptor has room for only the low 24 bits of a local key.
inline constexpr std::uint32_t kLocalKeyMask = 0xffffff;

enum class Opcode : std::uint8_t { send, read, write };

struct Buffer {
  std::uint32_t length, key;
  std::uint64_t address;
};

struct SendDescriptor {
  std::uint16_t id;
  // The bits of `control`.
  static constexpr std::uint8_t kOpcode = 0x0f, kHasImmediate = 0x10, kInline = 0x20;
  std::uint8_t control, framing;
  std::uint16_t target_queue_pair;
  std::uint16_t count;  // The number of inline bytes, or else the number of local buffers.
  std::uint32_t immediate;
  std::uint16_t address_handle, hints;
  std::uint32_t qkey;
  std::array<std::byte, 12> reserved;
  // A send has its local buffers or its inline bytes here. RDMA has the remote buffer, and then the
  // local one.
  std::array<Buffer, 2> buffers;
};
static_assert(sizeof(SendDescriptor) == 64);

// One segment of a receive. A receive with several segments takes consecutive descriptors.
struct ReceiveDescriptor {
  std::uint64_t address;
  std::uint16_t id, length;
  static constexpr std::uint32_t kLastSegment = 1U << 31;  // This flag shares a word with the key.
  std::uint32_t key;
};
static_assert(sizeof(ReceiveDescriptor) == 16);

struct CompletionDescriptor {
  std::uint16_t id;
  std::uint8_t status;
  // The bits of `flags`. kPhase is set on the NIC's first pass round the ring, clear on its second,
  // and so on, which tells the reader a new entry from an old one.
  static constexpr std::uint8_t kPhase = 0x01, kOutbound = 0x02, kInbound = 0x04,
                                kHasImmediate = 0x08, kWrite = 0x20, kUnsolicited = 0x80;
  std::uint8_t flags;
  std::uint16_t queue_pair;
  // The remaining fields describe only inbound completions.
  std::uint16_t length, address_handle, source_queue_pair;
  std::uint32_t immediate;
  union {
    std::uint16_t length_high;                // For a write.
    std::array<std::uint8_t, 16> source_gid;  // For a send from a NIC that has no address handle.
  };
};
static_assert(sizeof(CompletionDescriptor) == 32);

// The address handle that a completion names if the receiver has none for the sender.
inline constexpr std::uint16_t kUnknownSource = 0xffff;

}  // namespace efa
