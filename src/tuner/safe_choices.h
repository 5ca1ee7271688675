// The choices that NCCL 2.21 is sure to have enabled. That release shows a tuner no costs and runs
// whatever the tuner answers, even a choice that has no kernel or that corrupts data.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "tuner/table/choice.h"

namespace weft::tuner {

class SafeChoices {
 public:
  // Works out the enabled choices for a communicator on `nodes` nodes, from NCCL_ALGO and
  // NCCL_PROTO.
  explicit SafeChoices(std::size_t nodes);

  bool allows(Collective collective, Choice choice, bool has_collnet, bool has_nvls) const;

 private:
  std::vector<std::pair<Collective, Choice>> enabled_;
};

}  // namespace weft::tuner
