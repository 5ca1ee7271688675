#include "sim/party.h"

#include <algorithm>

namespace weft::sim {
namespace {

constexpr std::byte kReused{0x3C};

bool holds_only(std::span<const std::byte> bytes, std::byte value) {
  return std::ranges::count(bytes, value) == std::ssize(bytes);
}

}  // namespace

Party::Party(Network& network, const std::vector<Node*>& hosts, unsigned operations,
             Traffic& traffic)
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
      rank.origins.push_back(&static_cast<rma::Origin&>(
          rank.node.engine.dial(peer.node.engine.handle(*peer.listener), rank.number)));
    }
  }
  plan(operations);
}

void Party::plan(unsigned operations) {
  const unsigned words = random_.one_of({1U, 4U, kWords});
  const unsigned large = random_.one_of({0U, 20U, 90U});
  const unsigned gets = random_.one_of({0U, 20U}), plain = random_.one_of({0U, 40U});
  const unsigned adds = random_.one_of({0U, 30U});
  std::size_t used = 1;
  const auto carve = [&](std::size_t size) { return std::exchange(used, used + size + 1); };
  for (Rank& rank : ranks_) {
    for (unsigned count = 0; count < operations; ++count) {
      const std::size_t size =
          random_.percent(15) ? 0 : random_.below(random_.percent(large) ? 2000 : 100);
      const unsigned word = random_.below(words);
      const Action action = random_.percent(gets)    ? Action::get
                            : random_.percent(plain) ? Action::none
                                                     : Action::signal;
      rank.to_do.push_back(&deeds_.emplace_back(
          Deed{rank.number, random_.below(ranks_.size()), action, carve(size), carve(size), size,
               word, random_.percent(adds) ? random_.between(2, 1000) : 1, random_.bits()}));
    }
  }
  for (Rank& rank : ranks_) {
    rank.regions.emplace_back(network_, used);
    rank.regions.emplace_back(network_, rank.size());
  }
  for (const Deed& deed : deeds_) {
    for (std::size_t at = 0; at < deed.size; ++at) source(deed)[at] = pattern_at(deed.pattern, at);
  }
}

std::span<std::byte> Party::source(const Deed& deed) const {
  const Rank& owner = ranks_[deed.action == Action::get ? deed.target : deed.origin];
  return owner.regions[kData].memory.bytes.subspan(deed.from, deed.size);
}

std::span<std::byte> Party::destination(const Deed& deed) const {
  const Rank& owner = ranks_[deed.action == Action::get ? deed.origin : deed.target];
  return owner.regions[kData].memory.bytes.subspan(deed.to, deed.size);
}

bool Party::arrived(const Deed& deed) const {
  if (deed.reused) return true;
  for (std::size_t at = 0; at < deed.size; ++at) {
    if (destination(deed)[at] != pattern_at(deed.pattern, at)) return false;
  }
  return true;
}

void Party::reuse(Deed& deed) {
  require(arrived(deed), "a signal or a get was done before its data");
  if (std::exchange(deed.reused, true) || deed.size == 0) return;
  network_.forbid_writes(destination(deed));
  std::ranges::fill(destination(deed), kReused);
}

void Party::Rank::add(std::uint64_t offset, std::uint64_t value) {
  require(stage != Stage::closed && windows.size() > kSignals, "a signal outlived its window");
  const auto index = static_cast<unsigned>(offset / sizeof(std::uint64_t));
  sums.at(index) += value;
  ++party.traffic_.signals;
  party.check_signal(*this, index / kWords, index % kWords);
}

void Party::check_signal(Rank& target, unsigned origin, unsigned word) {
  const std::span sums = std::span(target.sums).subspan(std::size_t{origin} * kWords, kWords);
  std::array<std::uint64_t, kWords> earned{};
  for (Deed& deed : deeds_) {
    if (deed.origin != origin || deed.target != target.number || deed.action == Action::get)
      continue;
    if (earned[word] >= sums[word]) break;
    reuse(deed);
    if (deed.action == Action::signal) earned[deed.word] += deed.value;
  }
  require(earned[word] >= sums[word], "a signal was doubled");
  require(std::ranges::equal(earned, sums, std::less_equal()), "a signal overtook another");
}

void Party::abort_one_rank() {
  tolerate_failure();
  quitter_ = &ranks_[random_.below(ranks_.size())];
}

bool Party::busy() const {
  return std::ranges::any_of(ranks_, [](const Rank& rank) { return rank.stage != Stage::closed; });
}

void Party::step() {
  Rank& rank = ranks_[random_.below(ranks_.size())];
  if (rank.node.paused || rank.stage == Stage::closed) return;
  if (rank.stage == Stage::connecting) return connect(rank);
  if (random_.percent(50)) rank.node.engine.progress(*rank.group);
  if (rank.stage == Stage::revoking) return withdraw(rank);

  const rma::Origin* failed = rank.group->failed();
  require(!failed || may_fail_, failed ? failed->failure()->cause : "");
  const auto all_reach = [&](Stage stage) {
    return std::ranges::all_of(ranks_, [&](const Rank& peer) { return peer.stage >= stage; });
  };
  if (failed || (&rank == quitter_ && all_reach(Stage::running))) {
    failed_ = true;
    revoke_next(rank);
  } else if (rank.stage == Stage::offering) {
    if (rank.group->exchanged(*rank.windows.back())) offer_next(rank);
  } else if (rank.stage == Stage::running) {
    run(rank);
  } else if (all_reach(Stage::waiting)) {
    revoke_next(rank);  // After a barrier, but with signals perhaps still on their way.
  }
}

void Party::connect(Rank& rank) {
  Engine& engine = rank.node.engine;
  while (auto* target = engine.accept<rma::Target>(*rank.listener))
    rank.targets.at(target->member.value_or(-1)) = target;
  const auto connected = [&](rma::Origin* origin) { return engine.connected(*origin); };
  if (std::ranges::count(rank.targets, nullptr) > 0 ||
      !std::ranges::all_of(rank.origins, connected))
    return;
  engine.close(*rank.listener);
  rank.group = &engine.open_group(rank.origins, rank.targets);
  offer_next(rank);
}

void Party::offer_next(Rank& rank) {
  const std::size_t next = rank.windows.size();
  rank.stage = next < rank.regions.size() ? Stage::offering : Stage::running;
  if (rank.stage == Stage::offering)
    rank.windows.push_back(&rank.group->offer(&rank.regions[next].memory, &rank));
}

void Party::run(Rank& rank) {
  if (rank.to_do.empty() && rank.open.empty()) {
    rank.stage = Stage::waiting;
  } else if (!rank.to_do.empty() && rank.open.size() < depth_ && random_.percent(70)) {
    for (unsigned burst = random_.one_of({1U, 1U, 20U}); burst > 0 && !rank.to_do.empty(); --burst)
      post(rank);
  } else if (!rank.open.empty()) {
    const auto tested =
        rank.open.begin() + (random_.percent(50) ? 0 : random_.below(rank.open.size()));
    const auto [deed, operation] = *tested;
    if (!rank.node.engine.test(*operation)) return;
    rank.open.erase(tested);
    ++traffic_.messages;
    if (deed->action != Action::get) return void(std::ranges::fill(source(*deed), kReused));
    reuse(*deed);
    ++traffic_.gets;
  }
}

void Party::post(Rank& rank) {
  Deed& deed = *rank.to_do.front();
  rank.to_do.pop_front();
  network_.expect_writes(destination(deed));
  rma::Origin& origin = *rank.origins[deed.target];
  const rma::Access from{rank.windows[kData], deed.from}, to{rank.windows[kData], deed.to};
  const wire::Effect signal{.action = deed.action,
                            .offset = (deed.origin * kWords + deed.word) * sizeof(std::uint64_t),
                            .value = deed.value};
  rma::Operation* operation =
      rank.node.engine.start(deed.action == Action::get ? origin.get(from, to, deed.size)
                             : deed.action == Action::none
                                 ? origin.put(from, to, deed.size, nullptr, {})
                                 : origin.put(from, to, deed.size, rank.windows[kSignals], signal));
  require(operation || origin.failure(), "an operation was neither taken nor failed");
  // NCCL would stop here. The review that follows finds the failure.
  if (operation) rank.open.emplace_back(&deed, operation);
  failed_ |= !operation;
  require(operation || may_fail_, operation ? "" : origin.failure()->cause);
}

void Party::revoke_next(Rank& rank) {
  if (!rank.windows.empty()) {
    rank.stage = Stage::revoking;
    rank.patience = failed_ ? random_.one_of({1U, 50U, 1000U}) : UINT_MAX;
    return rank.group->revoke(*rank.windows.back());
  }
  Engine& engine = rank.node.engine;
  engine.close(*rank.group);
  for (rma::Origin* origin : rank.origins) engine.close(*origin);
  for (rma::Target* target : rank.targets) engine.close(*target);
  rank.stage = Stage::closed;
}

void Party::withdraw(Rank& rank) {
  rma::Window& window = *rank.windows.back();
  if (rank.group->in_use(window) && --rank.patience > 0) return;
  failed_ |=
      std::ranges::any_of(rank.targets, [](auto* end) { return end->failure().has_value(); });
  rank.node.engine.drop(window);
  rank.windows.pop_back();
  const engine::Memory& memory = rank.regions[rank.windows.size()].memory;
  rank.node.engine.withdraw(memory);
  network_.deregister_memory(memory);
  revoke_next(rank);
}

void Party::check_outcome() const {
  require(may_fail_ || !failed_, "a target failed");
  std::vector<std::vector<std::uint64_t>> due(ranks_.size(),
                                              std::vector<std::uint64_t>(ranks_.size() * kWords));
  for (const Deed& deed : deeds_) {
    network_.forbid_writes(destination(deed));
    require(!deed.reused || holds_only(destination(deed), kReused), "a late write landed");
    require(may_fail_ || arrived(deed), "a put was lost");
    if (deed.action == Action::signal)
      due[deed.target][deed.origin * kWords + deed.word] += deed.value;
  }
  for (const Rank& rank : ranks_)
    require(may_fail_ || rank.sums == due[rank.number], "a signal was lost");
}

}  // namespace weft::sim
