// A hash of every call that the engines of one simulated network make on their transports, for
// showing that a refactoring changes no behaviour. Clock reads and fixed facts are left out.
// If SIM_HASHES names a file, each network appends its hash to it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace weft::sim {

class CallHash {
 public:
  CallHash();
  ~CallHash();

  void add(std::string_view call, auto... numbers) {
    ++calls_;
    add_bytes(std::as_bytes(std::span(call)));
    (mix(static_cast<std::uint64_t>(numbers)), ...);
  }
  void add_bytes(std::span<const std::byte> bytes) {
    for (const std::byte byte : bytes) mix(static_cast<std::uint64_t>(byte));
  }

 private:
  void mix(std::uint64_t number) { value_ = ((value_ ^ number) * 0x100000001b3) ^ (value_ >> 29); }

  std::uint64_t value_ = 0, calls_ = 0;
};

}  // namespace weft::sim
