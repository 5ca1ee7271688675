// Test data that a receiver can compute from a seed. It varies with the seed and with the offset,
// so that stale or misplaced bytes are found to be wrong.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace weft::bench {

// Hashes a seed and an index. Use the top bits of the result, which depend on every bit of both
// arguments.
constexpr std::uint64_t scramble(std::uint64_t seed, std::uint64_t index) {
  constexpr std::uint64_t kGoldenRatio = 0x9e37'79b9'7f4a'7c15;
  const std::uint64_t spread = (seed * kGoldenRatio + index) * kGoldenRatio;
  return (spread ^ (spread >> 32)) * kGoldenRatio;
}

void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed);
// Makes every byte of a receive buffer differ from the pattern, so that a byte that never arrives
// counts as wrong.
void fill_inverted_pattern(std::span<std::byte> bytes, std::uint64_t seed);
std::uint64_t count_wrong_bytes(std::span<const std::byte> bytes, std::uint64_t seed);

}  // namespace weft::bench
