// One one-sided group from connect to close, with each rank driven as NCCL's threads would.
#pragma once

#include "sim/flow.h"

namespace weft::sim {

class RmaTeam {
 public:
  // A rank on each of `hosts`, which makes that many operations.
  RmaTeam(Network& network, const std::vector<Node*>& hosts, unsigned operations, Traffic& traffic);
  RmaTeam(const RmaTeam&) = delete;

  // From now on an error is allowed, though wrong bytes, wrong signals and hanging still are not.
  void tolerate_failure() { may_fail_ = true; }
  // One rank leaves with operations unfinished, as soon as all have their windows.
  void abort_one_rank();

  void step();  // One call, by one rank.
  bool busy() const;
  // Unless something failed, every byte and every sum must be exact.
  void check_outcome() const;

 private:
  using Action = wire::Effect::Action;
  enum Windows : std::uint8_t { kData, kSignals };
  enum class Stage : std::uint8_t { connecting, registering, running, waiting, revoking, closed };
  static constexpr unsigned kWords = 32;  // For each origin.

  struct PlannedOp {
    unsigned origin, target;
    Action action;
    std::size_t from, to, size;
    unsigned word;
    std::uint64_t value;
    std::uint64_t pattern;
    bool reused = false;  // Its destination, since a signal or a test said that it was filled.
  };

  struct Rank final : rma::SignalWords {
    Rank(RmaTeam& its_owner, Node& its_node, unsigned its_number)
        : owner(its_owner), node(its_node), number(its_number) {}

    std::uint64_t size() const override { return sums.size() * sizeof(std::uint64_t); }
    void add(std::uint64_t offset, std::uint64_t value) override;
    void flush() override {}

    RmaTeam& owner;
    Node& node;
    const unsigned number;
    Stage stage = Stage::connecting;
    engine::Listener* listener = nullptr;
    std::vector<rma::Origin*> origins;
    std::vector<rma::Target*> targets;
    rma::Team* team = nullptr;
    std::deque<Region> regions;
    std::vector<rma::Window*> windows;
    std::vector<std::uint64_t> sums;
    std::deque<PlannedOp*> to_do;
    std::deque<std::pair<PlannedOp*, rma::RmaOp*>> open;
    unsigned calls_left = 0;  // Calls left before it drops a window that is still in use.
  };

  void plan(unsigned operations);
  std::span<std::byte> source(const PlannedOp& planned) const;
  std::span<std::byte> destination(const PlannedOp& planned) const;
  bool arrived(const PlannedOp& planned) const;
  void reuse(PlannedOp& planned);
  void check_signal(Rank& target, unsigned origin, unsigned word);

  void connect(Rank& rank);
  void register_next(Rank& rank);
  void run(Rank& rank);
  void post(Rank& rank);
  void revoke_next(Rank& rank);
  void withdraw(Rank& rank);

  Network& network_;
  Random& random_;
  Traffic& traffic_;
  const unsigned depth_;
  std::deque<Rank> ranks_;
  std::deque<PlannedOp> planned_;
  Rank* aborting_rank_ = nullptr;
  bool may_fail_ = false, failed_ = false;
};

}  // namespace weft::sim
