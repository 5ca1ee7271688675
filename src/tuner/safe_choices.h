// NCCL 2.21 shows a tuner no costs and runs whatever it answers, even a choice with no kernel or
// one that corrupts data. These are the choices that it is sure to have left on.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "tuner/table/choice.h"

namespace weft::tuner {

class SafeChoices {
 public:
  // Reads NCCL_ALGO and NCCL_PROTO.
  explicit SafeChoices(std::size_t nodes);

  bool allows(Collective collective, Choice choice, bool has_collnet, bool has_nvls) const;

 private:
  std::vector<std::pair<Collective, Choice>> enabled_;
};

}  // namespace weft::tuner
