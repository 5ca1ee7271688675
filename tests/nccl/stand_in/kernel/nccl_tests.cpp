// Emulates the kernels of nccl-tests that prepare inputs, prepare expected results and count
// errors.
#include "nccl/stand_in/kernel/nccl_tests.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "nccl/stand_in/kernel/reduction.h"
#include "nccl/stand_in/unsupported.h"

namespace weft::stand_in {
namespace {

using Operator = Reduction::Operator;

template <class T>
T argument(void** arguments, int index) {
  return *static_cast<T*>(arguments[index]);
}

// Returns the element type of a kernel, which is the first template argument in its demangled name.
ElementType type_in(const std::string& name) {
  using enum ElementType::Kind;
  static const std::map<std::string, ElementType> kTypes{{"signed char", {signed_integer, 1}},
                                                         {"unsigned char", {unsigned_integer, 1}},
                                                         {"unsigned short", {unsigned_integer, 2}},
                                                         {"int", {signed_integer, 4}},
                                                         {"unsigned int", {unsigned_integer, 4}},
                                                         {"long", {signed_integer, 8}},
                                                         {"unsigned long", {unsigned_integer, 8}},
                                                         {"__half", {ieee_float, 2}},
                                                         {"float", {ieee_float, 4}},
                                                         {"double", {ieee_float, 8}},
                                                         {"__nv_bfloat16", {brain_float, 2}}};
  const std::size_t start = name.find('<') + 1;
  const std::string type = name.substr(start, name.find_first_of(",>", start) - start);
  if (!kTypes.contains(type)) unsupported("nccl-tests with elements of type " + type);
  return kTypes.at(type);
}

Operator operator_in(const std::string& name) {
  for (const auto& [word, meaning] : {std::pair{"ReduceNil>", Operator::sum},
                                      {"ReduceSum>", Operator::sum},
                                      {"ReduceProd>", Operator::product},
                                      {"ReduceMin>", Operator::minimum},
                                      {"ReduceMax>", Operator::maximum}}) {
    if (name.find(word) != std::string::npos) return meaning;
  }
  unsupported("averages and scaled sums: use sum, prod, min or max");
}

std::uint64_t scramble(std::uint64_t value) {
  value = (value ^ value >> 31) * 0x9E37'79B9'7F4A'7C15;
  value = (value ^ value >> 29) * 0xD6E8'FEB8'6659'FD93;
  return value ^ value >> 32;
}

// Generates each rank's input. The values are whole numbers, as large as they can be while every
// partial result stays exact in any order of reduction.
struct Inputs {
  Reduction reduction;
  int ranks;
  std::uint64_t seed;
  std::int64_t first_index;

  void fill(int rank, std::span<std::byte> elements) const {
    const ElementType type = reduction.type;
    const std::int64_t bound = std::max((std::int64_t{1} << type.exact_bits()) / ranks, 1L);
    const std::uint64_t stream = scramble(scramble(seed + 1) + rank);
    std::int64_t index = first_index;
    for (std::size_t offset = 0; offset < elements.size(); offset += type.size, ++index) {
      const std::uint64_t random = scramble(stream + index);
      const bool large = reduction.with != Operator::product || index % ranks == rank;
      const std::int64_t magnitude = large ? 1 + static_cast<std::int64_t>(random / 2) % bound : 1;
      type.store(random % 2 ? -magnitude : magnitude, &elements[offset]);
    }
  }

  void fill_with_result(std::span<std::byte> elements) const {
    fill(0, elements);
    std::vector<std::byte> other(elements.size());
    for (int rank = 1; rank < ranks; ++rank) {
      fill(rank, other);
      reduction.apply(elements, other.data());
    }
  }
};

// Emulates prepareInput2 or prepareExpected2. The kernel's arguments are the elements, their count,
// the operator, the number of ranks, this rank (only for inputs), the seed and the first index.
Task fill_kernel(const std::string& name, void** arguments, bool of_inputs) {
  const ElementType type = type_in(name);
  const std::span elements(argument<std::byte*>(arguments, 0),
                           argument<std::int64_t>(arguments, 1) * type.size);
  const int seed_at = of_inputs ? 5 : 4;
  const Inputs inputs{{operator_in(name), type},
                      argument<int>(arguments, 3),
                      argument<std::uint64_t>(arguments, seed_at),
                      argument<std::int64_t>(arguments, seed_at + 1)};
  if (!of_inputs) return [=] { inputs.fill_with_result(elements); };
  return [=, rank = argument<int>(arguments, 4)] { inputs.fill(rank, elements); };
}

// Emulates verifyPrepared. The kernel's arguments are the results, the expected results, their
// count, a tolerance, and the counter of wrong elements.
Task check_kernel(const std::string& name, void** arguments) {
  return
      [size = type_in(name).size, results = argument<const std::byte*>(arguments, 0),
       expected = argument<const std::byte*>(arguments, 1),
       count = argument<std::size_t>(arguments, 2), wrong = argument<std::int64_t*>(arguments, 4)] {
        if (std::memcmp(results, expected, count * size) == 0) return;
        for (std::size_t offset = 0; offset < count * size; offset += size) {
          *wrong += std::memcmp(results + offset, expected + offset, size) != 0;
        }
      };
}

}  // namespace

Task nccl_tests_kernel(const std::string& name, void** arguments) {
  const auto is = [&](const char* kernel) { return name.find(kernel) != std::string::npos; };
  if (is("prepareInput2<")) return fill_kernel(name, arguments, true);
  if (is("prepareExpected2<")) return fill_kernel(name, arguments, false);
  if (is("verifyPrepared<")) return check_kernel(name, arguments);
  return {};
}

}  // namespace weft::stand_in
