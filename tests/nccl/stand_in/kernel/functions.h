// Decodes the function number by which NCCL 2.22 and later tell their kernel which collective to
// run.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "nccl/stand_in/kernel/collective.h"

namespace weft::stand_in {

// Says which optional device functions a release of NCCL has. Each one that is present shifts the
// numbers of the functions after it.
struct FunctionSet {
  bool sum_post_div_of_signed = false;
  bool pat = false;
  bool float8 = false;
  bool all_gather_v = false;
};

// One of NCCL's device functions. The fields hold NCCL's own names, because NCCL numbers its
// functions in the alphabetical order of those names.
struct Function {
  std::string_view operation, reduction, type, algorithm;
  Protocol protocol;

  // Returns the collective that this function runs, with the buffers and sizes unset. Ends the
  // process if the stand-in cannot emulate the function.
  Collective collective(std::uint64_t reduction_argument) const;
};

// Lists a release's device functions for collectives. A function's index is its number.
std::vector<Function> number_functions(FunctionSet set);

}  // namespace weft::stand_in
