// Page-aligned host memory, unmapped on destruction so that a late access faults.
#pragma once

#include <cstddef>
#include <span>

namespace weft::bench {

class Buffer {
 public:
  // Never empty: a plugin cannot be asked to register nothing.
  explicit Buffer(std::size_t bytes);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

inline std::span<float> as_floats(std::span<std::byte> bytes) {
  return {reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float)};
}

}  // namespace weft::bench
