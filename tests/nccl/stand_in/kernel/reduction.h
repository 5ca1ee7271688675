// The types of NCCL's elements, and the arithmetic of its reductions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace weft::stand_in {

struct ElementType {
  enum class Kind { signed_integer, unsigned_integer, ieee_float, brain_float };
  Kind kind = Kind::unsigned_integer;
  std::size_t size = 1;

  // Returns an n such that the type holds every whole number up to 2^n exactly.
  unsigned exact_bits() const;
  // Stores a whole number as one element.
  void store(std::int64_t value, std::byte* element) const;
};

struct Reduction {
  enum class Operator { sum, product, minimum, maximum };
  Operator with = Operator::sum;
  ElementType type;

  // Combines each element of `other` into the one at the same place in `total`.
  void apply(std::span<std::byte> total, const std::byte* other) const;
};

}  // namespace weft::stand_in
