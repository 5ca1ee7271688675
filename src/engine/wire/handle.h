// The connection handle: the bytes that listen gives to NCCL, and that NCCL carries to the sender.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "engine/wire/frames.h"

namespace weft::wire {

inline constexpr std::size_t kHandleSize = 128;

// Names a network, such as "tcp4". Two ends can connect only if theirs are equal.
using Family = std::array<char, 8>;

// A process's "host:pid", padded with zeros. It serves until the handshake brings the whole name.
using ShortName = std::array<char, 28>;
ShortName shorten(const ProcessName& name);

struct Handle {
  WorkerId worker;
  std::uint32_t listener;
  // The control endpoint's address on each rail, so that set-up survives the failure of any one.
  std::array<Address, kMaxRails> control;
  Family family;
  ShortName name;
  std::uint32_t rails;  // How many elements of `control` are set.
  // Bits for the settings that both ends must share. plugin/agreement.h makes and checks them.
  std::uint8_t terms = 0;
  // A hash of what decides NCCL's algorithms and protocols, which both ends must share too.
  std::uint32_t tuning = 0;
};

// Encodes a handle with as many of its first rails as fit: all 8 for IPv4, at least 4 for EFA, and
// at least 2 for IPv6.
void write_handle(const Handle& handle, std::span<std::byte, kHandleSize> bytes);

// Throws SetupError if the bytes are damaged, or come from another plugin or protocol version.
Handle read_handle(std::span<const std::byte, kHandleSize> bytes);

// to_field() cuts text to fit a field of fixed size. from_field() gives it back, made safe to
// print.
template <class Field>
Field to_field(std::string_view text) {
  Field field{};
  text.copy(field.data(), field.size());
  return field;
}
std::string from_field(std::span<const char> field);

}  // namespace weft::wire
