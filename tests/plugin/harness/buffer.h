// Buffers and payloads for tests, made so that every byte, and the bytes around it, can be checked.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "plugin/harness/wait.h"

namespace weft::test {

using Bytes = std::span<std::byte>;

inline constexpr std::size_t KiB = 1024, MiB = 1024 * KiB, GiB = 1024 * MiB;

// No payload contains either of these bytes. kBlank marks memory that nothing has written yet, and
// kPoison marks memory that has been taken back, which nothing may write again.
inline constexpr std::byte kBlank{0xA5};
inline constexpr std::byte kPoison{0};

// Fills `bytes` with the payload of this seed. Both ends of a transfer can compute the same
// payload.
void write_payload(Bytes bytes, std::uint64_t seed);
void fill(Bytes bytes, std::byte value);

// Checks that the first `size` bytes are the payload of this seed, and that the rest are kBlank.
void expect_payload(Bytes bytes, std::size_t size, std::uint64_t seed,
                    Where where = Where::current());
// Checks that each byte either matches the payload of this seed or is still kBlank, as after a
// transfer that was cut short.
void expect_partial_payload(Bytes bytes, std::uint64_t seed);
void expect_all(Bytes bytes, std::byte value, Where where = Where::current());

// A buffer on pages of its own, which starts filled with kBlank. Guard bytes on both sides are
// checked for stray writes when the buffer is unmapped or remapped.
class Buffer {
 public:
  explicit Buffer(std::size_t size, std::size_t misalignment = 0);
  Buffer(const Buffer&) = delete;
  ~Buffer() { unmap(); }

  Bytes bytes() const { return bytes_; }
  void unmap();
  // Replaces the pages with new ones at the same address, as a later allocation might get. The new
  // pages hold kPoison.
  void remap();

 private:
  void expect_guards_intact() const;

  Bytes mapping_, bytes_;
  std::byte guard_ = kBlank;
};

}  // namespace weft::test
