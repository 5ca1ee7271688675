// Writes and checks the bytes of test messages.
#include "tool/bench/pattern.h"

namespace weft::bench {
namespace {

std::byte pattern_at(std::uint64_t seed, std::size_t index) {
  return static_cast<std::byte>(scramble(seed, index) >> 56);
}

}  // namespace

void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed) {
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = pattern_at(seed, i);
}

void fill_inverted_pattern(std::span<std::byte> bytes, std::uint64_t seed) {
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = ~pattern_at(seed, i);
}

std::uint64_t count_wrong_bytes(std::span<const std::byte> bytes, std::uint64_t seed) {
  std::uint64_t wrong = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) wrong += bytes[i] != pattern_at(seed, i);
  return wrong;
}

}  // namespace weft::bench
