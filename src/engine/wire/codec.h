// Copies records to and from packets, which need not be aligned.
#pragma once

#include <bit>
#include <cassert>
#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>

namespace weft::wire {

static_assert(std::endian::native == std::endian::little, "records are sent as they lie in memory");

// A type that can be sent as it lies in memory. It has no padding, so its layout is what its
// declaration says, and no uninitialised byte leaves the process.
template <class T>
concept Record = std::has_unique_object_representations_v<T>;

class Writer {
 public:
  explicit Writer(std::span<std::byte> packet) : packet_(packet) {}

  std::size_t size() const { return size_; }
  std::size_t room() const { return packet_.size() - size_; }

  template <Record T>
  void put(const T& record) {
    put_bytes(std::as_bytes(std::span(&record, 1)));
  }
  void put_bytes(std::span<const std::byte> bytes) {
    assert(bytes.size() <= room());
    if (bytes.empty()) return;
    std::memcpy(packet_.data() + size_, bytes.data(), bytes.size());
    size_ += bytes.size();
  }

 private:
  std::span<std::byte> packet_;
  std::size_t size_ = 0;
};

class Reader {
 public:
  explicit Reader(std::span<const std::byte> packet) : rest_(packet) {}

  bool empty() const { return rest_.empty(); }
  std::byte peek() const { return rest_.front(); }

  // Reads the next record. False, with nothing consumed, if too few bytes are left.
  template <Record T>
  [[nodiscard]] bool get(T& record) {
    if (rest_.size() < sizeof(T)) return false;
    std::memcpy(&record, rest_.data(), sizeof(T));
    rest_ = rest_.subspan(sizeof(T));
    return true;
  }

  // Reads the next `size` bytes in place. False, with nothing consumed, if too few are left.
  [[nodiscard]] bool get_bytes(std::size_t size, std::span<const std::byte>& bytes) {
    if (rest_.size() < size) return false;
    bytes = rest_.first(size);
    rest_ = rest_.subspan(size);
    return true;
  }

 private:
  std::span<const std::byte> rest_;
};

}  // namespace weft::wire
