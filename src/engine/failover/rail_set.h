// The state of the rails between this worker and one peer: which are usable, what is queued on
// each, and how fast each delivers. Only RailSet changes that state. Other code reports events to
// it. docs/internals/architecture.md draws the states.
#pragma once

#include <algorithm>
#include <array>
#include <cassert>
#include <cstdint>
#include <optional>
#include <vector>

#include "common/deadline.h"
#include "common/error.h"
#include "common/limits.h"

namespace weft::engine {

enum class RailState : std::uint8_t {
  closed,  // One end lacks an endpoint on the rail. The rail monitor's next round marks it down.
  up,
  // The rail gave a fault, or is quiet while others work. New work avoids it until it completes
  // something, but the stripes on it are still waited for.
  suspect,
  // The rail is given up for a hold-out time, and the stripes on it are retransmitted.
  down,
};

// What RailSet::judge needs to know about one of the rail monitor's rounds.
struct RailRound {
  // The number of rounds that it takes for `time` to have passed.
  unsigned rounds_in(Duration time) const { return static_cast<unsigned>(time / length) + 1; }

  Time now;
  Duration length;
  RailMask control_busy;  // The rails that have control packets to deliver.
  // True while stripes may be waiting for a recovery or an address update. A rail that delivers
  // none of those is not at fault.
  bool writes_held;
};

// A rail that has gone down or come back up, with the facts for its log line.
struct RailChange {
  unsigned rail;
  const char* cause = nullptr;  // Why the rail went down. Null if it came back up.
  Fault fault{};                // The rail's latest fault, if it had one.
  Duration hold_out{};          // How long the rail stays down before it is probed.
  RailMask usable = 0;          // The rails that are left in use.
  // True for a standby rail that lacks an endpoint, which is not worth a warning.
  bool unopened_standby = false;
};

// What the engine should do about a peer's rails after one round.
struct RailVerdict {
  // If true, send again what had a fault, and move work off the rails that are not usable.
  bool reroute = false;
  RailMask probes = 0;  // The rails to test with a keepalive.
  bool active = false;  // True if any rail had work or a completion in this round.
  std::vector<RailChange> changes;
};

class RailSet {
 public:
  // The rail monitor runs this many rounds in each rail timeout.
  static constexpr unsigned kRoundsPerTimeout = 8;
  static constexpr unsigned kFullWeight = 256;  // The weight of the fastest rail.

  // Sets how many rails both ends have, and which either end keeps only as a standby.
  void configure(unsigned count, RailMask standby) {
    count_ = count;
    standby_ = standby;
  }
  // Sets the rails on which both ends have all their endpoints.
  void set_open(RailMask open) {
    if (std::exchange(open_, open) != open) unreachable_ = false;
    choose_usable();
  }

  unsigned count() const { return count_; }
  RailState state(unsigned rail) const;
  RailMask open() const { return open_; }
  RailMask down() const { return down_; }
  // The rails for new work: those that are up and are not standbys. If there are none, the standbys
  // that are up, and failing those the suspect rails. None while the peer is unreachable().
  RailMask usable() const { return usable_; }
  // True from when every rail has been failing or refusing probes for a while, until a probe is
  // answered. Only keepalives are posted meanwhile, so that such a peer costs the others little.
  bool unreachable() const { return unreachable_; }
  // True if the peer is unreachable for a reason that its being late cannot explain.
  bool failing() const { return unreachable_ && (faulted_ != 0 || open_ == 0); }
  // True if some rail has completed something within the last rail timeout of monitoring.
  bool answering() const { return unheard_rounds_ < kRoundsPerTimeout; }
  // Narrows `allowed` to its best rails, in the order of preference that usable() has. Zero if all
  // of them are down or closed.
  RailMask best_of(RailMask allowed) const {
    if ((allowed & usable_) != 0) return allowed & usable_;
    allowed &= open_ & ~down_;
    return (allowed & ~suspect_) != 0 ? allowed & ~suspect_ : allowed;
  }
  // True while the rail monitor must keep checking this peer even if it has no work: a rail is
  // suspect or down, or an operation that had a fault may still have to be sent again.
  bool needs_monitoring() const { return (suspect_ | down_) != 0 || retry_due_ || unreachable_; }

  // True while an operation on the rail may be using one of the peer's addresses. libfabric forbids
  // removing such an address.
  bool in_use(unsigned rail) const {
    return loads_[rail].transfers + loads_[rail].mail + loads_[rail].abandoned > 0;
  }
  bool any_in_use() const;
  std::uint64_t queued_bytes(unsigned rail) const { return loads_[rail].queued_bytes; }
  // How many of our stripes to this peer are posted on the rail, and not abandoned.
  unsigned posted(unsigned rail) const { return loads_[rail].posted; }
  // Gives the rails that have delivered a stripe since the last call.
  RailMask take_moving() {
    collect_deliveries();
    return std::exchange(moving_, 0);
  }
  unsigned weight(unsigned rail) const { return loads_[rail].weight; }
  // True if the usable rails' weights differ enough that messages should be cut by weight.
  bool uneven() const { return uneven_; }

  // The usable rails that have delivered at a quarter of the fastest one's rate or less, in several
  // samples in a row. A rail stays slow until it reaches half that rate.
  RailMask slow() const { return slow_ & usable_; }
  // Gives the rails that have become slow, or have ceased to be, since the last call.
  RailMask take_changes_of_speed() { return slow_ ^ std::exchange(reported_slow_, slow_); }

  // The rail that the latest message was given, or rail 0 before the first.
  unsigned latest_pick() const { return std::max(next_data_rail_, 1U) - 1; }
  // Chooses one of `rails`, which must not be empty, to carry `size` more bytes.
  unsigned pick(RailMask rails, std::uint32_t size) {
    return uneven_ ? first_to_finish(rails, size) : least_queued(rails);
  }
  // Like pick(), for a small message. It takes the rails in turn unless the next has a long queue,
  // because looking for the shortest one would then cost more than it saves.
  unsigned pick_quickly(RailMask rails, std::uint32_t size) {
    constexpr std::uint64_t kShortQueue = 128 << 10;
    const unsigned rail = next_rail(rails, next_data_rail_);
    if (loads_[rail].queued_bytes > kShortQueue || uneven_) [[unlikely]]
      return pick_carefully(rails, size);
    next_data_rail_ = rail + 1;
    return rail;
  }
  // Chooses the one of `rails` with the fewest bytes queued. Rails that tie take turns.
  unsigned least_queued(RailMask rails) {
    unsigned best = next_rail(rails, next_data_rail_);
    for (rails &= ~rail_bit(best); rails != 0 && loads_[best].queued_bytes > 0;) {
      const unsigned rail = next_rail(rails, next_data_rail_);
      rails &= ~rail_bit(rail);
      if (loads_[rail].queued_bytes < loads_[best].queued_bytes) best = rail;
    }
    next_data_rail_ = best + 1;
    return best;
  }
  // Chooses the one of `rails` that, going by its weight, would deliver `size` more bytes soonest.
  unsigned first_to_finish(RailMask rails, std::uint32_t size);

  // A stripe is queued on a rail from when the rail is chosen until the stripe completes, fails or
  // moves. `passes` is the engine's count of progress passes.
  void on_stripe_queued(unsigned rail, std::size_t bytes, std::uint32_t passes) {
    Load& load = loads_[rail];
    ++load.transfers;
    if (load.queued_bytes == 0 && bytes != 0) load.busy_passes -= passes;
    load.queued_bytes += bytes;
  }
  void on_stripe_dequeued(unsigned rail, std::size_t bytes, std::uint32_t passes) {
    Load& load = loads_[rail];
    assert(load.transfers > 0 && load.queued_bytes >= bytes);
    --load.transfers;
    load.queued_bytes -= bytes;
    if (load.queued_bytes == 0 && bytes != 0) load.busy_passes += passes;
  }
  void on_stripe_posted(unsigned rail) { ++loads_[rail].posted; }
  void on_stripe_unposted(unsigned rail) { --loads_[rail].posted; }
  void on_stripe_delivered(unsigned rail, std::size_t bytes) {
    fresh_deliveries_ |= rail_bit(rail);
    loads_[rail].sample_bytes += bytes;
    ++loads_[rail].sample_stripes;
  }

  void on_eager_posted(unsigned rail) { ++loads_[rail].transfers; }
  // Counts a packet that must be sent again as work on the rail that has refused it, for this
  // round.
  void on_eager_refused(unsigned rail) { refusing_ |= rail_bit(rail); }
  // Stops counting an eager packet as work on the rail, when it completes, fails or is abandoned.
  void on_eager_ended(unsigned rail) {
    assert(loads_[rail].transfers > 0);
    --loads_[rail].transfers;
  }
  void on_eager_delivered(unsigned rail) {
    on_success(rail);
    // A packet that gets through while stripes wait is no proof that the rail carries writes.
    if (loads_[rail].queued_bytes == 0) delivered_ |= rail_bit(rail);
  }

  // Mail makes its rail busy, but is too small to show that the rail delivers data.
  unsigned mail_posted(unsigned rail) const { return loads_[rail].mail; }
  void on_mail_posted(unsigned rail) { ++loads_[rail].mail; }
  void on_mail_ended(unsigned rail) {
    assert(loads_[rail].mail > 0);
    --loads_[rail].mail;
  }

  // An operation is abandoned when we stop waiting for it although the provider still holds it.
  void on_abandoned(unsigned rail) { ++loads_[rail].abandoned; }
  void on_abandoned_returned(unsigned rail) {
    assert(loads_[rail].abandoned > 0);
    --loads_[rail].abandoned;
  }

  // Records that some operation on the rail has completed without a fault.
  void on_success(unsigned rail) { heard_ |= rail_bit(rail); }
  void on_probe_answered(unsigned rail);
  // Records a fault, and makes the rail suspect.
  void on_fault(unsigned rail, Fault fault);
  // Makes the rail suspect, and has the next round send the failed operation again.
  void on_retryable_fault(unsigned rail, Fault fault);
  // Records that a stripe or an eager packet has had a fault on the rail. Several rounds with such
  // a fault, and no data delivered, mark the rail down even if its probes succeed.
  void on_data_fault(unsigned rail) { history_[rail].data_fault = true; }
  // Has the next round ignore hold-out times, because a transfer can use only rails that are down.
  void retry_down_rails_now() { retry_down_rails_now_ = true; }

  // Ends one of the rail monitor's rounds: moves rails between states by what they did in it.
  RailVerdict judge(const RailRound& round);
  // Decides whether the peer is unreachable. Call it once in each round, after the probes have been
  // posted. `refusing` holds the rails on which the provider would not accept the probe.
  void check_reachable(RailMask refusing);
  void mark_unreachable();

  // Turns the rails' delivery rates into weights, once enough rounds and stripes have been
  // measured. Call it once in each round.
  void update_weights(std::uint32_t passes);
  void set_weights(const std::array<unsigned, kMaxRails>& weights, bool uneven);

 private:
  // What is on one rail, and how fast it has been delivering.
  struct Load {
    std::uint64_t queued_bytes = 0;  // The total size of the stripes that are queued on the rail.
    unsigned transfers = 0;          // The number of queued stripes and posted eager packets.
    unsigned posted = 0;
    unsigned mail = 0;  // The number of writes to mailboxes that are posted and not abandoned.
    unsigned abandoned = 0;
    // What the rail has delivered since the weights were last updated.
    std::uint64_t sample_bytes = 0;
    std::uint32_t sample_stripes = 0;
    // For how many progress passes the rail has had bytes queued since the weights were last
    // updated. Passes serve as the clock because they cost nothing to read, and stop when the
    // process does. The count of passes is subtracted when the rail turns busy and added when it
    // turns idle, so while the rail is busy a reader must add the current count.
    std::uint32_t busy_passes = 0;
    unsigned weight = kFullWeight;
  };

  // The evidence against one rail. mark_down() clears it.
  struct History {
    // Rounds in a row in which the rail had work, or was suspect, and completed nothing.
    unsigned quiet_rounds = 0;
    // The quiet rounds since the first one, after the first two, in which another rail completed
    // something, and how many of those saw another rail do so.
    unsigned outrun_rounds = 0, comparisons = 0;
    // Rounds in which the rail had transfers and was answering, since it was last idle or
    // delivered data.
    unsigned starved_rounds = 0;
    // Rounds in which data on the rail had a fault, since the rail last delivered data.
    unsigned data_fault_rounds = 0;
    bool data_fault = false;  // True if data has had a fault in the current round.
    Fault fault;  // The latest fault. Cleared after a round in which the rail completes something.
    Duration hold_out{};  // How long the rail had to stay down, the last time that it went down.
    unsigned slow_samples = 0;  // Samples in a row in which the rail's weight was very low.
    Time changed_at{};          // When the rail last went down or came back up.
  };

  [[gnu::noinline]] unsigned pick_carefully(RailMask rails, std::uint32_t size) {
    return pick(rails, size);
  }
  void choose_usable();
  void find_slow_rails(RailMask measured);
  // Moves `fresh_deliveries_` into the three masks that it stands for.
  void collect_deliveries() {
    heard_ |= fresh_deliveries_;
    delivered_ |= fresh_deliveries_;
    moving_ |= std::exchange(fresh_deliveries_, 0);
  }
  // What a round has found out about the rails that completed nothing.
  struct Quiet {
    RailMask to_probe = 0;  // The rails that have been quiet for long enough, or have had a fault.
    bool needs_comparison = false;  // True if judging one of them takes another rail's answer.
  };

  Quiet judge_quiet(RailMask busy, RailMask heard, const RailRound& round, RailVerdict& verdict);
  RailMask choose_probes(const Quiet& quiet, RailMask busy, RailMask heard, const RailRound& round);
  void judge_starved(const RailRound& round, RailVerdict& verdict);
  RailMask review_down(RailMask heard, const RailRound& round, RailVerdict& verdict);
  RailChange mark_down(unsigned rail, const char* cause, Time now);
  RailChange mark_up(unsigned rail, Time now);

  unsigned count_ = 0;
  // The rails for new work. choose_usable() derives them from `open_`, `standby_`, `suspect_` and
  // `down_`, and must run after any of those changes.
  RailMask usable_ = 0;
  RailMask open_ = 0;
  RailMask standby_ = 0;
  RailMask suspect_ = 0;
  RailMask down_ = 0;

  // The rails that have delivered a stripe since collect_deliveries(), which must run before any of
  // the next three masks is read or cleared.
  RailMask fresh_deliveries_ = 0;
  RailMask heard_ = 0;       // The rails that have completed something in the current round.
  RailMask delivered_ = 0;   // The rails that have delivered data in the current round.
  RailMask refusing_ = 0;    // The rails that have refused an eager packet in the current round.
  RailMask moving_ = 0;      // The rails that have delivered a stripe since take_moving().
  RailMask ever_heard_ = 0;  // The rails that have completed something in any earlier round.
  // The rails that have had a fault since the last round in which any rail completed something.
  RailMask faulted_ = 0;
  // True if an operation has had a fault and must be sent again. Cleared after a round in which
  // some rail completes something.
  bool retry_due_ = false;
  bool unreachable_ = false;
  unsigned unheard_rounds_ = 0;  // Rounds in a row in which no rail completed anything.
  unsigned next_probe_round_ =
      0;                    // The value of `unheard_rounds_` from which probes are due again.
  bool comparing_ = false;  // True if the previous round probed a rail to compare a quiet one with.
  bool retry_down_rails_now_ = false;
  Time next_probe_of_down_rails_{};

  bool uneven_ = false;
  RailMask slow_ = 0, reported_slow_ = 0;
  unsigned sample_rounds_ = 0;   // Rounds since the weights were last updated.
  unsigned next_data_rail_ = 0;  // The rail that wins the next tie, so that idle rails take turns.
  std::array<Load, kMaxRails> loads_;
  std::array<History, kMaxRails> history_;
};

}  // namespace weft::engine
