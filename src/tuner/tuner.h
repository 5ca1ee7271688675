// The tuner of one communicator, which answers NCCL's questions about each collective operation. No
// answer allocates.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tuner/costs.h"
#include "tuner/safe_choices.h"
#include "tuner/table/table.h"

namespace weft::tuner {

struct Operation {
  Collective collective;
  std::uint64_t bytes;
  int pipelined;
  // 1 if the operation's buffers are registered with NCCL, and 0 if not. Before ABI version 4 NCCL
  // does not say, so this is kAny, and a rule whose regBuff is 0 or 1 never matches.
  int registered = kAny;
};

class Tuner {
 public:
  Tuner(const Table& table, std::size_t ranks, std::size_t nodes);

  // How many of the table's rules are for this communicator.
  std::size_t size() const { return choosing_.size() + chunking_.size(); }

  // Makes the communicator's first operation keep NCCL's own algorithm. From 2.22, NCCL connects
  // ranks only when an operation needs an algorithm, and ranks that need different ones wait for
  // each other for ever without calling the net plugin. NCCL's own algorithm is the one that all
  // ranks have in common, whatever their tuners, so it gets them as far as the net plugin's
  // connect, which compares their tuning.
  void keep_first_algorithm() { keeps_algorithm_ = true; }
  bool keeps_algorithm() const { return keeps_algorithm_; }

  // Returns the first rule that matches `operation` and whose choice NCCL allows, and makes that
  // choice the cheapest. Returns null, and changes no cost, if there is no such rule. It passes
  // over a ring that NCCL is avoiding for 8-bit floats, and heeds keep_first_algorithm().
  const Rule* choose(const Operation& operation, Costs& costs);
  // Returns the first rule that matches `operation` and is safe under NCCL 2.21, or null.
  const Rule* choose_without_costs(const Operation& operation, bool has_collnet,
                                   bool has_nvls) const;

  // Returns the chunk size for `bytes` on one channel, or 0 to leave NCCL's.
  std::uint64_t chunk_bytes(Collective collective, std::uint64_t bytes, Choice running) const;

 private:
  std::size_t ranks_, nodes_;
  Table choosing_, chunking_;
  SafeChoices safe_;
  bool keeps_algorithm_ = false;
};

}  // namespace weft::tuner
