// NCCL's table of estimated times for one operation, by algorithm and protocol. NCCL runs the
// cheapest choice.
#pragma once

#include <cstddef>
#include <optional>

#include "tuner/table/choice.h"

namespace weft::tuner {

class Costs {
 public:
  Costs(float* cells, int algorithms, int protocols)
      : cells_(cells), algorithms_(algorithms), protocols_(protocols) {}

  // Whether NCCL has left `choice` available. NCCL marks a ruled-out choice with a cost of -1, but
  // then multiplies some costs by a factor, so any negative cost counts as ruled out.
  bool allows(Choice choice) const {
    return static_cast<int>(choice.algorithm) < algorithms_ &&
           static_cast<int>(choice.protocol) < protocols_ && *cell(choice) >= 0;
  }
  void make_cheapest(Choice choice) { *cell(choice) = 0; }

  // Returns the algorithm that NCCL would run, or nothing if it has ruled every choice out.
  std::optional<Algorithm> cheapest_algorithm() const;

  // Whether NCCL is avoiding rings for this operation, as it does to keep the precision of 8-bit
  // floats. `pipelined` is the number of operations that NCCL runs together.
  bool avoids_rings(std::size_t ranks, std::size_t nodes, int pipelined) const;

 private:
  float* cell(Choice choice) const {
    return &cells_[static_cast<int>(choice.algorithm) * protocols_ +
                   static_cast<int>(choice.protocol)];
  }
  // Returns the least cost of the algorithm's available protocols, or infinity if it has none.
  float least_cost(int algorithm) const;

  float* cells_;
  int algorithms_, protocols_;
};

}  // namespace weft::tuner
