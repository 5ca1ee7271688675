// Selects the rule that applies to each collective operation of one communicator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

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

// NCCL's table of estimated times, by algorithm and protocol. NCCL runs the cheapest choice.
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

 private:
  float* cell(Choice choice) const {
    return &cells_[static_cast<int>(choice.algorithm) * protocols_ +
                   static_cast<int>(choice.protocol)];
  }

  float* cells_;
  int algorithms_, protocols_;
};

class Policy {
 public:
  Policy(const Table& table, std::size_t ranks, std::size_t nodes) {
    for (const Rule& rule : table) {
      if (fits(rule.ranks, ranks) && fits(rule.nodes, nodes)) rules_.push_back(rule);
    }
  }

  std::size_t size() const { return rules_.size(); }

  // Returns the first rule that matches `operation` and whose choice `allowed` accepts, or null.
  // Allocates nothing.
  template <class Allowed>
  const Rule* find(const Operation& operation, const Allowed& allowed) const {
    for (const Rule& rule : rules_) {
      if (rule.collective == operation.collective && operation.bytes >= rule.min_bytes &&
          operation.bytes <= rule.max_bytes && fits(rule.pipelined, operation.pipelined) &&
          fits(rule.registered, operation.registered) && allowed(rule.choice)) {
        return &rule;
      }
    }
    return nullptr;
  }

 private:
  static bool fits(int wanted, auto actual) {
    return wanted == kAny || std::cmp_equal(wanted, actual);
  }

  Table rules_;
};

}  // namespace weft::tuner
