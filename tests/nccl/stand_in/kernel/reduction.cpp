// Implements NCCL's reductions on the CPU, for each element type.
#include "nccl/stand_in/kernel/reduction.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

namespace weft::stand_in {
namespace {

// A 16-bit float: an IEEE half or a bfloat16. Arithmetic is done in 32-bit floats, and each result
// is truncated.
template <int MantissaBits>
struct ShortFloat {
  static constexpr int kDropped = 23 - MantissaBits;
  // Multiplying by this constant converts the short float's exponent bias to that of a float.
  static constexpr float kRebias = MantissaBits == 7 ? 1.0F : 0x1p112F;

  ShortFloat() = default;
  explicit ShortFloat(float value)
      : bits(std::bit_cast<std::uint32_t>(std::abs(value) / kRebias) >> kDropped |
             (std::signbit(value) ? 0x8000 : 0)) {}
  explicit operator float() const {
    const float magnitude = std::bit_cast<float>((bits & 0x7FFFU) << kDropped) * kRebias;
    return bits & 0x8000 ? -magnitude : magnitude;
  }

  std::uint16_t bits;
};

// Calls the visitor with a value of the C++ type that stands for the element type.
void visit(ElementType type, auto visitor) {
  using enum ElementType::Kind;
  const auto by_size = [&](auto... candidates) {
    ((sizeof candidates == type.size ? visitor(candidates) : void()), ...);
  };
  switch (type.kind) {
    case signed_integer:
      return by_size(std::int8_t{}, std::int32_t{}, std::int64_t{});
    case unsigned_integer:
      return by_size(std::uint8_t{}, std::uint32_t{}, std::uint64_t{});
    case ieee_float:
      return by_size(ShortFloat<10>{}, float{}, double{});
    case brain_float:
      return by_size(ShortFloat<7>{});
  }
}

template <class T>
using Arithmetic = std::conditional_t<std::is_class_v<T>, float, T>;

// The type in which a sum or a product of integers may wrap around.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

template <class T>
void combine(std::span<std::byte> total, const std::byte* other, auto operation) {
  for (std::size_t offset = 0; offset < total.size(); offset += sizeof(T)) {
    T a, b;
    std::memcpy(&a, &total[offset], sizeof a);
    std::memcpy(&b, other + offset, sizeof b);
    a = static_cast<T>(operation(static_cast<Arithmetic<T>>(a), static_cast<Arithmetic<T>>(b)));
    std::memcpy(&total[offset], &a, sizeof a);
  }
}

}  // namespace

unsigned ElementType::exact_bits() const {
  if (kind == Kind::brain_float) return 8;
  if (kind == Kind::ieee_float) return size == 2 ? 11 : size == 4 ? 24 : 53;
  return 8 * size - 2;
}

void ElementType::store(std::int64_t value, std::byte* element) const {
  visit(*this, [&]<class T>(T) {
    const auto converted = static_cast<T>(static_cast<Arithmetic<T>>(value));
    std::memcpy(element, &converted, sizeof converted);
  });
}

void Reduction::apply(std::span<std::byte> total, const std::byte* other) const {
  visit(type, [&]<class T>(T) {
    using Wide = Wrapping<Arithmetic<T>>;
    switch (with) {
      case Operator::sum:
        return combine<T>(total, other, [](Wide a, Wide b) { return a + b; });
      case Operator::product:
        return combine<T>(total, other, [](Wide a, Wide b) { return a * b; });
      case Operator::minimum:
        return combine<T>(total, other, [](auto a, auto b) { return std::min(a, b); });
      case Operator::maximum:
        return combine<T>(total, other, [](auto a, auto b) { return std::max(a, b); });
    }
  });
}

}  // namespace weft::stand_in
