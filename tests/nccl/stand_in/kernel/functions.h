// What the function number in a batch of NCCL 2.22 or later stands for.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "nccl/stand_in/kernel/collective.h"

namespace weft::stand_in {

// The functions that only some releases have. Each shifts the numbers of those that follow it.
struct FunctionSet {
  bool sum_post_div_of_signed = false;
  bool pat = false;
  bool float8 = false;
  bool all_gather_v = false;
};

// The names are NCCL's, because it numbers the functions in the alphabetical order of these fields.
struct Function {
  std::string_view operation, reduction, type, algorithm;
  Protocol protocol;

  // Leaves the buffers and sizes unset. Ends the process if the stand-in cannot play the function.
  Collective collective(std::uint64_t reduction_argument) const;
};

// The functions of a release's collectives, each at the index of its number.
std::vector<Function> number_functions(FunctionSet set);

}  // namespace weft::stand_in
