// A value that changes only under a lock, but that other threads may read without the lock.
#pragma once

#include <concepts>

namespace weft {

// A holder of the lock uses the value as it would a plain one. Any other thread calls peek(), which
// may give a stale value and orders nothing. No operation needs a locked instruction. The default
// constructor leaves the value uninitialised, as it does a plain one.
template <std::integral T>
class Published {
 public:
  Published() = default;
  Published(T value) : value_(value) {}

  operator T() const { return value_; }
  T peek() const { return __atomic_load_n(&value_, __ATOMIC_RELAXED); }

  Published& operator=(T value) {
    __atomic_store_n(&value_, value, __ATOMIC_RELAXED);
    return *this;
  }
  T operator++() { return assigned(value_ + 1); }
  T operator--() { return assigned(value_ - 1); }

 private:
  T assigned(T value) {
    *this = value;
    return value;
  }

  T value_;
};

}  // namespace weft
