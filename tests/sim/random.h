// The seeded random numbers that drive the simulator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <random>

namespace weft::sim {

// A seeded random number generator. It avoids the standard library's distributions, because they
// differ between implementations, and a seed must give the same run everywhere.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t bits() { return engine_(); }
  unsigned below(std::size_t bound) { return static_cast<unsigned>(engine_() % bound); }
  unsigned between(unsigned least, unsigned most) { return least + below(most - least + 1); }
  bool percent(unsigned chance) { return below(100) < chance; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace weft::sim
