// Memory whose every byte, and the bytes around it, can be checked.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "plugin/harness/wait.h"

namespace weft::test {

using Bytes = std::span<std::byte>;

inline constexpr std::size_t KiB = 1024, MiB = 1024 * KiB, GiB = 1024 * MiB;

// No payload holds either of these.
inline constexpr std::byte kBlank{0xA5};
inline constexpr std::byte kPoison{0};

void write_payload(Bytes bytes, std::uint64_t seed);
void fill(Bytes bytes, std::byte value);

// The first `size` bytes are the payload, and the rest are blank.
void expect_payload(Bytes bytes, std::size_t size, std::uint64_t seed,
                    Where where = Where::current());
// Each byte is the payload's or blank, as after a transfer that was cut short.
void expect_partial_payload(Bytes bytes, std::uint64_t seed);
void expect_all(Bytes bytes, std::byte value, Where where = Where::current());

// Starts blank, on pages of its own, between guard bytes that are checked when it goes.
class Buffer {
 public:
  explicit Buffer(std::size_t size, std::size_t misalignment = 0);
  Buffer(const Buffer&) = delete;
  ~Buffer() { unmap(); }

  Bytes bytes() const { return bytes_; }
  void unmap();
  // Swaps in new pages at the same address, as a later allocation might get. They hold poison.
  void remap();

 private:
  void expect_guards_intact() const;

  Bytes mapping_, bytes_;
  std::byte guard_ = kBlank;
};

}  // namespace weft::test
