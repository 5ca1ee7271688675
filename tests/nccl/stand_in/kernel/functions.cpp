// Reproduces the numbering of NCCL's device functions, and maps each function to a Collective.
#include "nccl/stand_in/kernel/functions.h"

#include <charconv>
#include <map>

#include "common/format.h"
#include "nccl/stand_in/unsupported.h"

namespace weft::stand_in {
namespace {

using Names = std::vector<std::string_view>;

// Whether a release of NCCL with the optional functions in `set` has a device function, and so a
// function number, for this combination of operation, reduction, type, algorithm and protocol.
bool exists(const Function& function, FunctionSet set) {
  const auto& [operation, reduction, type, algorithm, protocol] = function;
  const bool nvls = algorithm.starts_with("NVLS"), is_signed = type.starts_with('i');
  if (protocol != Protocol::simple && algorithm != "RING" && algorithm != "TREE") return false;
  if (algorithm == "PAT" && !set.pat) return false;
  if (reduction.empty()) return operation != "AllGatherV" || set.all_gather_v;
  if (type.starts_with("f8") && (!set.float8 || nvls)) return false;
  if (nvls) {
    if (type.ends_with('8')) return false;
    if (reduction == "Sum") return !is_signed;
    return reduction == "MinMax" && type != "f32" && type != "f64";
  }
  if (reduction == "SumPostDiv") {
    return type.starts_with('u') || (is_signed && set.sum_post_div_of_signed);
  }
  return !is_signed;  // NCCL reduces signed integers with the function for unsigned ones.
}

ElementType type_named(std::string_view name) {
  using enum ElementType::Kind;
  if (name == "bf16") return {brain_float, 2};
  if (name.starts_with("f8")) unsupported("reductions of 8-bit floats");
  std::size_t bits = 0;
  std::from_chars(name.begin() + 1, name.end(), bits);
  return {name.starts_with('f') ? ieee_float : unsigned_integer, bits / 8};
}

// Decodes the argument of NCCL's MinMax reduction. For integers the argument is a mask: all ones
// for a maximum and zero for a minimum, with the top bit flipped if the type is signed.
Reduction minimum_or_maximum(ElementType type, std::uint64_t argument) {
  const bool maximum = argument & 1, top_bit = argument >> (8 * type.size - 1) & 1;
  if (type.kind == ElementType::Kind::unsigned_integer && maximum != top_bit) {
    type.kind = ElementType::Kind::signed_integer;
  }
  return {maximum ? Reduction::Operator::maximum : Reduction::Operator::minimum, type};
}

Reduction reduction_of(const Function& function, std::uint64_t argument) {
  // NCCL moves the data of an operation with no reduction as plain bytes.
  if (function.reduction.empty()) return {};
  const ElementType type = type_named(function.type);
  if (function.reduction == "Sum") return {Reduction::Operator::sum, type};
  if (function.reduction == "Prod") return {Reduction::Operator::product, type};
  if (function.reduction == "MinMax") return minimum_or_maximum(type, argument);
  unsupported("averages and scaled sums: use sum, prod, min or max");
}

}  // namespace

Collective Function::collective(std::uint64_t reduction_argument) const {
  static const std::map<std::string_view, Operation> kPlayed{
      {"AllGather", Operation::all_gather},
      {"AllReduce", Operation::all_reduce},
      {"Broadcast", Operation::broadcast},
      {"Reduce", Operation::reduce},
      {"ReduceScatter", Operation::reduce_scatter}};
  const auto played = kPlayed.find(operation);
  if (played == kPlayed.end() || (algorithm != "RING" && algorithm != "TREE")) {
    unsupported(formatted("{} by the algorithm {}", operation, algorithm));
  }
  const Reduction arithmetic = reduction_of(*this, reduction_argument);
  const bool sliced = algorithm == "RING" && operation != "Broadcast" && operation != "Reduce";
  return {.operation = played->second,
          .on_tree = algorithm == "TREE",
          .framing{protocol, sliced, arithmetic.type.size},
          .reduction = arithmetic};
}

std::vector<Function> number_functions(FunctionSet set) {
  struct Family {
    std::string_view operation;
    bool reduces;
    Names algorithms;
  };
  const std::vector<Family> families{
      {"AllGather", false, {"COLLNET_DIRECT", "NVLS", "PAT", "RING"}},
      {"AllGatherV", false, {"RING"}},
      {"AllReduce", true, {"COLLNET_CHAIN", "COLLNET_DIRECT", "NVLS", "NVLS_TREE", "RING", "TREE"}},
      {"Broadcast", false, {"RING"}},
      {"Reduce", true, {"RING"}},
      {"ReduceScatter", true, {"COLLNET_DIRECT", "NVLS", "PAT", "RING"}}};
  const Names none{""}, reductions{"MinMax", "PreMulSum", "Prod", "Sum", "SumPostDiv"};
  const Names types{"bf16", "f16", "f32", "f64", "f8e4m3", "f8e5m2",
                    "i32",  "i64", "i8",  "u32", "u64",    "u8"};

  std::vector<Function> functions;
  for (const Family& family : families) {
    for (const std::string_view reduction : family.reduces ? reductions : none) {
      for (const std::string_view type : family.reduces ? types : none) {
        for (const std::string_view algorithm : family.algorithms) {
          for (const Protocol protocol : {Protocol::ll, Protocol::ll128, Protocol::simple}) {
            const Function function{family.operation, reduction, type, algorithm, protocol};
            if (exists(function, set)) functions.push_back(function);
          }
        }
      }
    }
  }
  return functions;
}

}  // namespace weft::stand_in
