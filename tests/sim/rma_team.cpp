// Plans a team's puts, gets and signals, makes each rank's calls, and checks the data and the sums.
#include "sim/rma_team.h"

#include <algorithm>

namespace weft::sim {
namespace {

constexpr std::byte kReused{0x3C};

bool holds_only(std::span<const std::byte> bytes, std::byte value) {
  return std::ranges::count(bytes, value) == std::ssize(bytes);
}

}  // namespace

RmaTeam::RmaTeam(Network& network, const std::vector<Node*>& hosts, unsigned operations,
                 Traffic& traffic, bool within_hosts)
    : network_(network),
      random_(network.random()),
      traffic_(traffic),
      depth_(random_.one_of({1U, 8U, 300U})) {
  for (Node* host : hosts) {
    Rank& rank = ranks_.emplace_back(*this, *host, static_cast<unsigned>(ranks_.size()));
    rank.listener = &host->engine.listen(true);
    rank.targets.resize(hosts.size());
    rank.sums.resize(hosts.size() * kWords);
  }
  for (Rank& rank : ranks_) {
    for (const Rank& peer : ranks_) {
      rank.origins.push_back(
          &rank.node.engine.connect(peer.node.engine.handle(*peer.listener), rank.number)
               .as<rma::Origin>());
    }
  }
  plan(operations, within_hosts);
}

void RmaTeam::plan(unsigned operations, bool within_hosts) {
  const unsigned words = random_.one_of({1U, 4U, kWords});
  const unsigned large = random_.one_of({0U, 20U, 90U});
  const unsigned gets = random_.one_of({0U, 20U}), plain = random_.one_of({0U, 40U});
  const unsigned adds = random_.one_of({0U, 30U});
  std::size_t used = 1;
  const auto allocate = [&](std::size_t size) { return std::exchange(used, used + size + 1); };
  for (Rank& rank : ranks_) {
    for (unsigned count = 0; count < operations; ++count) {
      const std::size_t size =
          random_.percent(15) ? 0 : random_.below(random_.percent(large) ? 2000 : 100);
      const unsigned target = random_.below(ranks_.size());
      if (!within_hosts && &ranks_[target].node == &rank.node) continue;
      const unsigned word = random_.below(words);
      const Action action = random_.percent(gets)    ? Action::get
                            : random_.percent(plain) ? Action::none
                                                     : Action::signal;
      rank.to_do.push_back(&planned_.emplace_back(
          PlannedOp{rank.number, target, action, allocate(size), allocate(size), size, word,
                    random_.percent(adds) ? random_.between(2, 1000) : 1, random_.bits()}));
    }
  }
  for (Rank& rank : ranks_) {
    rank.regions.emplace_back(network_, used);
    rank.regions.emplace_back(network_, rank.size());
  }
  for (const PlannedOp& planned : planned_) {
    for (std::size_t at = 0; at < planned.size; ++at)
      source(planned)[at] = pattern_at(planned.pattern, at);
  }
}

std::span<std::byte> RmaTeam::source(const PlannedOp& planned) const {
  const Rank& holder = ranks_[planned.action == Action::get ? planned.target : planned.origin];
  return holder.regions[kData].memory.bytes.subspan(planned.from, planned.size);
}

std::span<std::byte> RmaTeam::destination(const PlannedOp& planned) const {
  const Rank& holder = ranks_[planned.action == Action::get ? planned.origin : planned.target];
  return holder.regions[kData].memory.bytes.subspan(planned.to, planned.size);
}

bool RmaTeam::arrived(const PlannedOp& planned) const {
  if (planned.reused) return true;
  for (std::size_t at = 0; at < planned.size; ++at) {
    if (destination(planned)[at] != pattern_at(planned.pattern, at)) return false;
  }
  return true;
}

// Checks that an operation's data has arrived, and then overwrites it, so that a late write will
// show.
void RmaTeam::reuse(PlannedOp& planned) {
  require(arrived(planned), "a signal or a get was done before its data");
  if (std::exchange(planned.reused, true) || planned.size == 0) return;
  network_.forbid_writes(destination(planned));
  std::ranges::fill(destination(planned), kReused);
}

void RmaTeam::Rank::add(std::uint64_t offset, std::uint64_t value) {
  require(stage != Stage::closed && windows.size() > kSignals, "a signal outlived its window");
  const auto index = static_cast<unsigned>(offset / sizeof(std::uint64_t));
  sums.at(index) += value;
  ++owner.traffic_.signals;
  owner.check_signal(*this, index / kWords, index % kWords);
}

// Checks a signal word of `target` just after `origin` has added to it. The word's sum must count
// no signal twice, and no signal may have overtaken an earlier one from that origin. The data of
// every put up to the last signal that the sum counts must have arrived.
void RmaTeam::check_signal(Rank& target, unsigned origin, unsigned word) {
  const std::span sums = std::span(target.sums).subspan(std::size_t{origin} * kWords, kWords);
  std::array<std::uint64_t, kWords> expected{};
  for (PlannedOp& planned : planned_) {
    if (planned.origin != origin || planned.target != target.number ||
        planned.action == Action::get)
      continue;
    if (expected[word] >= sums[word]) break;
    reuse(planned);
    if (planned.action == Action::signal) expected[planned.word] += planned.value;
  }
  require(expected[word] >= sums[word], "a signal was doubled");
  require(std::ranges::equal(expected, sums, std::less_equal()), "a signal overtook another");
}

void RmaTeam::abort_one_rank() {
  tolerate_failure();
  aborting_rank_ = &ranks_[random_.below(ranks_.size())];
}

bool RmaTeam::busy() const {
  return std::ranges::any_of(ranks_, [](const Rank& rank) { return rank.stage != Stage::closed; });
}

void RmaTeam::step() {
  Rank& rank = ranks_[random_.below(ranks_.size())];
  if (rank.node.paused || rank.stage == Stage::closed) return;
  if (rank.stage == Stage::connecting) return connect(rank);
  if (random_.percent(50)) rank.node.engine.progress_if_due(rank.team->poller);
  if (rank.stage == Stage::revoking) return withdraw(rank);

  const rma::Origin* failed = rank.team->failed();
  require(!failed || may_fail_, failed ? failed->failure()->cause : "");
  const auto all_reach = [&](Stage stage) {
    return std::ranges::all_of(ranks_, [&](const Rank& peer) { return peer.stage >= stage; });
  };
  if (failed || (&rank == aborting_rank_ && all_reach(Stage::running))) {
    failed_ = true;
    revoke_next(rank);
  } else if (rank.stage == Stage::registering) {
    if (rank.team->exchanged(*rank.windows.back())) register_next(rank);
  } else if (rank.stage == Stage::running) {
    run(rank);
  } else if (all_reach(Stage::waiting)) {
    // Every rank has finished its operations, so this rank starts to deregister its windows, as
    // NCCL would after a barrier. Signals may still be on their way to those windows.
    revoke_next(rank);
  }
}

void RmaTeam::connect(Rank& rank) {
  Engine& engine = rank.node.engine;
  while (auto* target = engine.accept<rma::Target>(*rank.listener))
    rank.targets.at(target->rma_rank) = target;
  const auto connected = [&](rma::Origin* origin) { return engine.connected(*origin); };
  if (std::ranges::count(rank.targets, nullptr) > 0 ||
      !std::ranges::all_of(rank.origins, connected))
    return;
  engine.close(*rank.listener);
  rank.team = &engine.open_team(rank.origins, rank.targets);
  register_next(rank);
}

void RmaTeam::register_next(Rank& rank) {
  const std::size_t next = rank.windows.size();
  rank.stage = next < rank.regions.size() ? Stage::registering : Stage::running;
  if (rank.stage == Stage::registering)
    rank.windows.push_back(&rank.team->share_window(&rank.regions[next].memory, &rank));
}

void RmaTeam::run(Rank& rank) {
  if (rank.to_do.empty() && rank.open.empty()) {
    rank.stage = Stage::waiting;
  } else if (!rank.to_do.empty() && rank.open.size() < depth_ && random_.percent(70)) {
    for (unsigned burst = random_.one_of({1U, 1U, 20U}); burst > 0 && !rank.to_do.empty(); --burst)
      post(rank);
  } else if (!rank.open.empty()) {
    const auto tested =
        rank.open.begin() + (random_.percent(50) ? 0 : random_.below(rank.open.size()));
    const auto [planned, operation] = *tested;
    if (!rank.node.engine.test(*operation)) return;
    rank.open.erase(tested);
    ++traffic_.messages;
    if (planned->action != Action::get) return void(std::ranges::fill(source(*planned), kReused));
    reuse(*planned);
    ++traffic_.gets;
  }
}

void RmaTeam::post(Rank& rank) {
  PlannedOp& planned = *rank.to_do.front();
  rank.to_do.pop_front();
  network_.expect_writes(destination(planned));
  rma::Origin& origin = *rank.origins[planned.target];
  const rma::Access from{rank.windows[kData], planned.from}, to{rank.windows[kData], planned.to};
  const wire::Effect signal{
      .action = planned.action,
      .offset = (planned.origin * kWords + planned.word) * sizeof(std::uint64_t),
      .value = planned.value};
  rma::RmaOp* operation = rank.node.engine.start(
      planned.action == Action::get ? origin.get(from, to, planned.size)
      : planned.action == Action::none
          ? origin.put(from, to, planned.size, nullptr, {})
          : origin.put(from, to, planned.size, rank.windows[kSignals], signal));
  require(operation || origin.failure(), "an operation was neither taken nor failed");
  // `operation` is null if the connection has failed. NCCL would stop there, but this rank goes on
  // posting until Team::review, which runs on a timer, notices the failure.
  if (operation) rank.open.emplace_back(&planned, operation);
  failed_ |= !operation;
  require(operation || may_fail_, operation ? "" : origin.failure()->cause);
}

void RmaTeam::revoke_next(Rank& rank) {
  if (!rank.windows.empty()) {
    rank.stage = Stage::revoking;
    rank.calls_left = failed_ ? random_.one_of({1U, 50U, 1000U}) : UINT_MAX;
    return rank.team->revoke(*rank.windows.back());
  }
  Engine& engine = rank.node.engine;
  engine.close(*rank.team);
  for (rma::Origin* origin : rank.origins) engine.close(*origin);
  for (rma::Target* target : rank.targets) engine.close(*target);
  rank.stage = Stage::closed;
}

void RmaTeam::withdraw(Rank& rank) {
  if (!rank.dropped) {
    rma::Window& window = *rank.windows.back();
    if (rank.team->in_use(window) && --rank.calls_left > 0) return;
    failed_ |=
        std::ranges::any_of(rank.targets, [](auto* end) { return end->failure().has_value(); });
    rank.node.engine.drop(window);
    rank.windows.pop_back();
  }
  rank.dropped = failed_ && rank.node.engine.withdrawal_incomplete();
  if (rank.dropped) return;
  const engine::Memory& memory = rank.regions[rank.windows.size()].memory;
  rank.node.engine.withdraw(memory);
  network_.deregister_memory(memory);
  revoke_next(rank);
}

void RmaTeam::check_outcome() const {
  require(may_fail_ || !failed_, "a target failed");
  std::vector<std::vector<std::uint64_t>> due(ranks_.size(),
                                              std::vector<std::uint64_t>(ranks_.size() * kWords));
  for (const PlannedOp& planned : planned_) {
    network_.forbid_writes(destination(planned));
    require(!planned.reused || holds_only(destination(planned), kReused), "a late write landed");
    require(may_fail_ || arrived(planned), "a put was lost");
    if (planned.action == Action::signal)
      due[planned.target][planned.origin * kWords + planned.word] += planned.value;
  }
  for (const Rank& rank : ranks_)
    require(may_fail_ || rank.sums == due[rank.number], "a signal was lost");
}

}  // namespace weft::sim
