// The rules that one communicator follows.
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
  int registered = kAny;  // NCCL says from version 4. Until then a rule that asks cannot match.
};

// NCCL's estimate of the time that each choice would take.
class Costs {
 public:
  Costs(float* cells, int algorithms, int protocols)
      : cells_(cells), algorithms_(algorithms), protocols_(protocols) {}

  // NCCL marks a ruled-out choice with -1, but then scales some entries, so only the sign counts.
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

  // The first rule that matches and whose choice is allowed, or null. Allocates nothing.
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
