// One simulated RMA team, from connect to close. Each rank is driven as NCCL's threads would drive
// it.
#pragma once

#include "sim/flow.h"

namespace weft::sim {

class RmaTeam {
 public:
  // Puts one rank on each of `hosts`. Each rank will make `operations` operations, which
  // go to ranks on its own host only if `within_hosts` is set.
  RmaTeam(Network& network, const std::vector<Node*>& hosts, unsigned operations, Traffic& traffic,
          bool within_hosts);
  RmaTeam(const RmaTeam&) = delete;

  // Allows connections to fail from now on. Wrong bytes, wrong signals and hangs are still
  // violations.
  void tolerate_failure() { may_fail_ = true; }
  // Makes a random rank leave the team with its operations unfinished, as soon as every rank has
  // registered its windows.
  void abort_one_rank();

  void step();  // Makes one call at one rank, chosen at random.
  bool busy() const;
  // Checks that no late write landed and, unless failure is tolerated, that every byte and every
  // sum is exact.
  void check_outcome() const;

 private:
  using Action = wire::Effect::Action;
  enum Windows : std::uint8_t { kData, kSignals };
  enum class Stage : std::uint8_t { connecting, registering, running, waiting, revoking, closed };
  static constexpr unsigned kWords = 32;  // How many signal words a rank has for each origin.

  struct PlannedOp {
    unsigned origin, target;
    Action action;
    std::size_t from, to, size;
    unsigned word;
    std::uint64_t value;
    std::uint64_t pattern;
    // True once the simulator has overwritten the destination with a marker, in order to detect a
    // late write. It does so when a signal or a finished get shows that the data has arrived.
    bool reused = false;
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
    // How many more calls the rank makes before it drops a window that is still in use.
    unsigned calls_left = 0;
    bool dropped = false;  // True from dropping a window until its memory is deregistered.
  };

  void plan(unsigned operations, bool within_hosts);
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
