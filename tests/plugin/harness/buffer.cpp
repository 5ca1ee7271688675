// Generates and checks payloads, and maps guarded buffers.
#include "plugin/harness/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

namespace weft::test {
namespace {

constexpr std::size_t kGuard = 4 * KiB;

// Returns a table of random bytes. A payload is this table, repeated, from an offset that the seed
// picks. The table's length is prime, so a misplaced stripe does not line up with the pattern.
Bytes noise() {
  static std::vector<std::byte> table = [] {
    std::vector<std::byte> bytes(262'139);
    std::minstd_rand random;
    for (std::byte& byte : bytes) {
      do byte = static_cast<std::byte>(random() >> 8);
      while (byte == kBlank || byte == kPoison);
    }
    return bytes;
  }();
  return table;
}

// Cuts `bytes` into consecutive parts, and calls visit(part, expected) for each. `expected` is the
// slice of the noise() table that the payload of this seed has in that part.
template <class Visit>
void walk(Bytes bytes, std::uint64_t seed, Visit visit) {
  for (Bytes source = noise().subspan(seed * 7919 % noise().size()); !bytes.empty();
       source = noise()) {
    const std::size_t length = std::min(bytes.size(), source.size());
    visit(bytes.first(length), source.first(length));
    bytes = bytes.subspan(length);
  }
}

void report(Bytes whole, const std::byte& found, std::byte wanted, Where where) {
  ADD_FAILURE_AT(where.file_name(), static_cast<int>(where.line()))
      << "byte " << &found - whole.data() << " of " << whole.size() << " is "
      << std::to_integer<int>(found) << ", not " << std::to_integer<int>(wanted) << " (blank is "
      << std::to_integer<int>(kBlank) << ")";
}

std::byte* map(std::byte* address, std::size_t size) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE | (address ? MAP_FIXED : 0);
  void* pages = mmap(address, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return static_cast<std::byte*>(pages);
}

}  // namespace

void write_payload(Bytes bytes, std::uint64_t seed) {
  walk(bytes, seed,
       [](Bytes part, Bytes from) { std::memcpy(part.data(), from.data(), part.size()); });
}

void fill(Bytes bytes, std::byte value) {
  if (!bytes.empty()) std::memset(bytes.data(), std::to_integer<int>(value), bytes.size());
}

void expect_payload(Bytes bytes, std::size_t size, std::uint64_t seed, Where where) {
  walk(bytes.first(size), seed, [&](Bytes part, Bytes wanted) {
    if (std::memcmp(part.data(), wanted.data(), part.size()) == 0) return;
    const auto [found, expected] = std::ranges::mismatch(part, wanted);
    report(bytes, *found, *expected, where);
  });
  expect_all(bytes.subspan(size), kBlank, where);
}

void expect_partial_payload(Bytes bytes, std::uint64_t seed) {
  walk(bytes, seed, [&](Bytes part, Bytes wanted) {
    for (std::size_t i = 0; i < part.size(); ++i) {
      if (part[i] != wanted[i] && part[i] != kBlank) {
        report(bytes, part[i], wanted[i], Where::current());
      }
    }
  });
}

void expect_all(Bytes bytes, std::byte value, Where where) {
  if (bytes.empty()) return;
  // If the buffer equals itself shifted by one byte, then all its bytes equal the first. This check
  // uses memcmp because that is quick even under a sanitizer.
  if (bytes[0] == value && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0) {
    return;
  }
  report(bytes, *std::ranges::find_if(bytes, [&](std::byte b) { return b != value; }), value,
         where);
}

Buffer::Buffer(std::size_t size, std::size_t misalignment) {
  const std::size_t total = kGuard + misalignment + size + kGuard;
  mapping_ = {map(nullptr, total), total};
  bytes_ = mapping_.subspan(kGuard + misalignment, size);
  fill(mapping_, kBlank);
}

void Buffer::unmap() {
  if (mapping_.empty()) return;
  expect_guards_intact();
  EXPECT_EQ(munmap(mapping_.data(), mapping_.size()), 0);
  mapping_ = bytes_ = {};
}

void Buffer::remap() {
  expect_guards_intact();
  map(mapping_.data(), mapping_.size());
  guard_ = kPoison;
}

void Buffer::expect_guards_intact() const {
  expect_all(mapping_.first(bytes_.data() - mapping_.data()), guard_);
  expect_all(mapping_.last(kGuard), guard_);
}

}  // namespace weft::test
