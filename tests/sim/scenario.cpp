// Draws a scenario's workers from its seed, and runs its phases.
#include "sim/scenario.h"

#include <algorithm>

namespace weft::sim {

using namespace std::chrono_literals;

namespace {

Conditions conditions_for(Rails rails, Focus focus, Random& random) {
  Conditions conditions = Conditions::drawn_from(random);
  if (focus == Focus::rings) {
    conditions.cancels = true;
    conditions.completes_early = conditions.sequenced = false;
  }
  if (rails == Rails::healthy) return conditions;
  conditions.sequenced = false;
  if (rails == Rails::timeless) {
    return {.try_again = conditions.try_again,
            .mail_fails = random.one_of({0U, 0U, 2U}),
            .cancels = true,
            .step = {}};
  }
  conditions.step = rails == Rails::flapping ? 400us : random.one_of<Duration>({50us, 200us});
  return conditions;
}

}  // namespace

Scenario::Scenario(std::uint64_t seed, Rails rails, Focus focus)
    : random_(seed),
      network_(random_, conditions_for(rails, focus, random_)),
      small_(rails == Rails::flapping),
      timeless_(rails == Rails::timeless),
      on_rings_(focus == Focus::rings),
      tagged_(rails == Rails::healthy && !on_rings_ && random_.percent(30)),
      backstop_(rails != Rails::healthy) {
  const bool failing = rails != Rails::healthy && !timeless_;
  for (unsigned count = small_ ? 2 : random_.between(1, 3); count > 0; --count) {
    NodeConfig config{
        .rails =
            small_ ? random_.between(2, 4) : random_.one_of({failing ? 2U : 1U, 2U, 3U, 4U, 8U}),
        .receive_depth = random_.one_of({4U, 96U}),
        .arrival_room = {4096, random_.one_of({8U, 2048U}), random_.one_of({4U, 64U, 64U})},
        .eager_max = random_.percent(15) ? 0U : 512U,
        .tagged = tagged_,
        // With failing rails, the rail timeout is so short that delayed operations
        // are often taken for failures. With healthy rails it is so long that they
        // never are.
        .timeouts = {.rail_timeout = failing ? 10ms : 100h},
        .can_retransmit = failing || timeless_ ||
                          (!tagged_ && !network_.conditions().sequenced && random_.percent(90))};
    if (tagged_ && random_.percent(50)) config.rails = 1;
    if (on_rings_) config.rails = std::min(config.rails, wire::kMailRails);
    if (config.can_retransmit && config.rails == 2 && random_.percent(30))
      config.standby = rail_bit(1);
    config.sends_are_cheaper =
        config.can_retransmit && !on_rings_ && random_.percent(config.rails == 1 ? 70 : 10);
    config.posts_are_costly = config.sends_are_cheaper || (!on_rings_ && random_.percent(15));
    // A receiver holds grants back only if its engine has a backstop, so the engine is told that it
    // has one. The setting does not make the scenario run any extra progress passes.
    config.backstop = config.posts_are_costly;
    config.has_mailboxes = config.can_retransmit && network_.conditions().cancels &&
                           config.rails <= wire::kMailRails && !config.posts_are_costly &&
                           random_.percent(96);
    config.standing_grants = random_.percent(97);
    config.refuses_optional_memory = random_.percent(3);
    // A send is staged only if there is a backstop to send it again.
    config.backstop |= config.has_mailboxes && backstop_;
    config.gathers = !tagged_ && !network_.conditions().sequenced &&
                     !network_.conditions().completes_early && random_.percent(90);
    all_recover_ &= config.can_retransmit;
    nodes_.emplace_back(network_, config);
  }
  if (!failing) return;
  if (on_rings_) fences_left_ = random_.one_of({0U, 12U});
  if (network_.conditions().cancels) {
    sickness_ = random_.one_of({Sickness::none, Sickness::passing,
                                nodes_.size() > 1 ? Sickness::lasting : Sickness::none});
  }
  injector_.emplace(random_, nodes_,
                    small_ ? random_.one_of({5U, 30U}) : random_.one_of({10U, 100U, 500U}),
                    sickness_);
}

unsigned Scenario::groups() {
  return small_ ? random_.between(1, 6) : random_.one_of({1U, 10U, 60U});
}

void Scenario::step() {
  network_.step();
  if (injector_) injector_->step();
  for (Flow& flow : flows_) {
    if (fences_left_ > 0 && flow.busy() && random_.below(150) == 0) {
      --fences_left_;
      flow.request_fence();
    }
    flow.step();
  }
  for (RmaTeam& team : teams_) team.step();
  if (!backstop_ || !random_.percent(injector_ ? 40 : 10)) return;
  Node& node = any_node();
  if (node.paused) return;
  node.engine.progress();
  if (injector_) node.engine.run_timers();
}

void Scenario::run() {
  // The most steps that may pass with no message finishing before the run counts as hung. Failing
  // rails need more, because a rail that completes probes but delivers no data takes seconds to
  // detect, and a stripe may meet several such rails in turn.
  const unsigned most_idle = injector_ ? 2'000'000 : 100'000;
  const auto busy = [&] {
    return std::ranges::any_of(flows_, &Flow::busy) || std::ranges::any_of(teams_, &RmaTeam::busy);
  };
  for (unsigned idle = 0; busy(); ++idle) {
    require(idle < most_idle, "no progress: something waits for ever");
    // On the tagged protocol, a receiver cannot see an eager message for which it has posted no
    // receive. After its sender has closed, it therefore waits out a 30 s grace period in case that
    // message is the one that it wants. The clock jumps past that period so that the wait is not
    // taken for a hang.
    // The same goes for the spacing of closes, and for the repeat of a grant whose mail has been
    // overwritten, in a scenario whose steps are short.
    if (!injector_ && !timeless_ && idle > most_idle / 4) network_.skip(1ms);
    // The workers have no peer timeout, so that it cannot turn a hang into an error.
    if (idle % 50'000 == 49'999) {
      for (Flow& flow : flows_) flow.time_out_copy_without_barrier();
    }
    const std::uint64_t before = traffic_.messages;
    step();
    if (traffic_.messages != before) idle = 0;
  }
}

void Scenario::connect_flows() {
  for (unsigned count = random_.between(1, small_ ? 2 : 4); count > 0; --count) {
    Node& from = any_node();
    const bool lasting = sickness_ == Sickness::lasting;
    Node& other = &from == &nodes_.front() ? nodes_.back() : nodes_.front();
    flows_.emplace_back(
        network_, from, small_ || lasting ? other : any_node(), traffic_,
        Flow::Limits{.partly_registered = injector_ && injector_->has_fixed_safe_rail(),
                     .has_rings = random_.percent(on_rings_ && !timeless_ ? 80 : 40)});
  }
  // The clock jumps past the connect's retry interval, so that some ConnectRequests are sent twice.
  for (unsigned pauses = random_.below(injector_ ? 2 : 3); pauses > 0; --pauses) {
    for (Node& node : nodes_) node.engine.run_timers();
    step();
    network_.skip(300ms);
  }
  run();
}

void Scenario::transfer(bool last) {
  for (Flow& flow : flows_) {
    if (!flow.closed()) flow.plan(last, groups());
  }
  run();
}

void Scenario::transfer_and_abort() {
  std::vector<Flow*> active;
  for (Flow& flow : flows_) {
    // Some flows stay idle, to check that an abort does them no harm.
    if (flow.closed() || random_.percent(40)) continue;
    flow.plan(false, groups());
    if (!all_recover_) flow.tolerate_failure();
    active.push_back(&flow);
  }
  if (active.empty()) return run();
  for (RmaTeam& team : teams_) {
    if (!all_recover_) team.tolerate_failure();
  }
  for (unsigned steps = random_.below(300); steps > 0; --steps) step();
  Flow& aborted = *active[random_.below(active.size())];
  aborted.tolerate_failure();
  aborted.abort_one_end();
  backstop_ = true;
  run();
  for (Flow* flow : active) {
    if (flow == &aborted || !all_recover_) flow->close();
  }
  run();
  if (tagged_) spread_addresses();
}

void Scenario::transfer_and_abort_all() {
  std::vector<Flow*> active;
  for (Flow& flow : flows_) {
    if (flow.closed()) continue;
    flow.plan(false, 2 * groups());
    active.push_back(&flow);
  }
  for (Flow* flow : active) {
    for (unsigned steps = random_.below(200); steps > 0; --steps) step();
    flow->tolerate_failure();
    flow->abort_one_end();
  }
  run();
  for (Flow* flow : active) flow->close();
  run();
}

void Scenario::misuse_rings() {
  for (Flow& flow : flows_) {
    if (flow.has_rings() && !flow.closed()) flow.plan_misuse();
  }
  run();
}

void Scenario::add_rma_team() {
  if (tagged_) return;
  std::vector<Node*> hosts(random_.between(small_ ? 2 : 1, small_ ? 2 : 4));
  for (Node*& host : hosts) host = &any_node();
  if (small_) hosts = {&nodes_.front(), &nodes_.back()};
  teams_.emplace_back(network_, hosts, small_ ? groups() : random_.one_of({3U, 30U, 400U}),
                      traffic_, sickness_ != Sickness::lasting);
  backstop_ = true;
}

void Scenario::abort_rma_team() {
  if (tagged_) return;
  for (unsigned steps = random_.below(2000); steps > 0; --steps) step();
  teams_.back().abort_one_rank();
  run();
}

// Runs until every worker has received the addresses of its peers' reopened endpoints. Before that,
// a flow that the abort did not touch could lose an eager tagged message by sending it to an
// ingress endpoint that has closed.
void Scenario::spread_addresses() {
  const auto has_work = [](Node& node) {
    return node.engine.progress() || !node.engine.control_settled();
  };
  for (unsigned steps = 0; std::ranges::count_if(nodes_, has_work) > 0 || !network_.quiet();
       ++steps) {
    require(steps < 100'000, "the network never falls quiet");
    network_.step();
  }
}

void Scenario::shut_down() {
  backstop_ = true;
  for (Flow& flow : flows_) flow.close();
  run();
  if (injector_) injector_->restore_all();
  const auto tidy = [](const Node& node) {
    return node.engine.peer_count() == 0 && node.transport.addresses() == 0;
  };
  for (unsigned steps = 0; !network_.quiet() || !std::ranges::all_of(nodes_, tidy); ++steps) {
    require(steps < 100'000, "peers or addresses outlive their connections");
    // A peer to which a sick NIC may still send is kept for the whole peer timeout.
    if (steps > 10'000) network_.skip(1ms);
    step();
  }
  for (const Flow& flow : flows_) flow.check_released_memory();
  for (const RmaTeam& team : teams_) team.check_outcome();
}

}  // namespace weft::sim
