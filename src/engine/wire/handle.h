// What listen gives NCCL to carry to the sender.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "engine/wire/frames.h"

namespace weft::wire {

inline constexpr std::size_t kHandleSize = 128;

using Family = std::array<char, 8>;  // Ends can talk only if theirs are equal.

struct Handle {
  WorkerId worker;
  std::uint64_t listener;
  std::array<Address, kMaxRails> control;  // So that set-up depends on no one rail.
  Family family;
  Name name;
  std::uint32_t rails;     // How many of `control` are set.
  std::uint8_t terms = 0;  // What else the ends must agree on.
};

// Keeps as many of the first rails as fit: 8 of IPv4, at least 4 of EFA and 2 of IPv6.
void write_handle(const Handle& handle, std::span<std::byte, kHandleSize> bytes);

// Throws SetupError if the bytes are damaged, or come from another plugin or protocol version.
Handle read_handle(std::span<const std::byte, kHandleSize> bytes);

// Text to and from a fixed field, cut to fit and safe to print.
template <class Field>
Field to_field(std::string_view text) {
  Field field{};
  text.copy(field.data(), field.size());
  return field;
}
std::string from_field(std::span<const char> field);

}  // namespace weft::wire
