// The end of an RMA connection that issues puts, gets and signals. It is a Sender that numbers its
// operations, and grants itself one entry for each.
#pragma once

#include "engine/p2p/sender.h"
#include "engine/rma/window.h"
#include "engine/wire/rma_frames.h"

namespace weft::rma {

// The most operations that a target lets one origin have unretired. A target retires an operation
// once it has applied that one and all before it, and reports the count in an RmaAck.
inline constexpr unsigned kMaxDepth = 128;
// The most operations to one rank that may exist at once, including those that are still queued.
inline constexpr unsigned kMaxOpen = 1U << 20;

class Origin;
// Tags the list of operations whose RmaCommand has yet to be written.
struct CommandDue;
// Tags the list of gets whose data has not come.
struct Unanswered;
// Tags the list of origins that have operations queued.
struct Backlogged;

struct Access {
  Window* window;
  std::uint64_t offset;
};

// One put, get or signal.
struct RmaOp : ListItem<>, ListItem<CommandDue>, ListItem<Unanswered> {
  Origin* origin;
  std::uint64_t number = 0;
  Access local{}, remote{};
  std::uint32_t size = 0;  // How many bytes the operation writes. Zero for a get.
  wire::Effect effect;
  // The action code for the operation's immediates, and the one that its RmaCommand defines, if
  // any.
  std::uint8_t action_code = wire::kNoEffect, cache_as = wire::kNoEffect;
  // True while the operation waits for room at the target.
  bool queued = false;
  bool held = true;  // True until the caller has been told that the operation is done.
  engine::Send* send = nullptr;
  engine::Poller poller;

  // False if the operation consists of an RmaCommand alone.
  bool writes() const { return size > 0 || action_code != wire::kCommandFollows; }
  engine::Buffer source() const {
    if (size == 0) return {};
    return {local.window->memory->bytes.subspan(local.offset, size), 0, local.window->memory};
  }
};

// The state that all of a worker's origins share.
struct OriginPools {
  Pool<RmaOp> operations;
  List<Origin, Backlogged> backlogged;
};

class Origin final : public engine::Sender,
                     public engine::FrameSource,
                     public ListItem<Backlogged> {
 public:
  Origin(const engine::Identity& identity, engine::SenderPools& pools, OriginPools& shared);
  ~Origin() override;

  static bool is_kind(Kind what) { return what == Kind::rma_origin; }

  // put() and get() each queue an operation, or else fail the connection and give null.
  RmaOp* put(Access from, Access to, std::uint64_t size, Window* signals,
             const wire::Effect& effect);
  RmaOp* get(Access from, Access to, std::uint64_t size);

  // Takes the next queued operation, or gives null if there is none or the target has no room. If
  // the operation writes, a grant has been issued for it, which the caller must spend.
  RmaOp* launch();
  bool done(const RmaOp& operation) const;
  // Ends the caller's use of an operation. Its record is freed once the target has retired it.
  void release_op(RmaOp& operation);

  bool write_frames(wire::Writer& packet) override;
  void on_ack(std::uint64_t retired);
  // on_window_info() and on_revoke() return false if they ignored the frame as stale.
  bool on_window_info(const wire::WindowInfo& info);
  bool on_revoke(const wire::Revoke& revoke);
  // Completes the oldest get, whose data has arrived. False if no get was waiting.
  bool on_answer();

  // True if an unfinished operation involves `window`, or, if that is null, if any is unfinished.
  bool busy_with(const Window* window) const;
  // Counts every operation as retired if the target closed after receiving them all, and fails the
  // connection if some operation can never finish. Call it only once the peer has closed or cannot
  // be reached.
  void on_peer_ending();

  engine::Wait waits_for() const override;
  bool awaits_acknowledgement() const override;
  void describe(stats::Device& device, engine::WorkerCounters& totals) const override;

  // Team sets `team`, `rank`, `depth`, `max_size` and `awaits_window_info`. `team` is null before
  // the team opens and after it closes.
  Team* team = nullptr;
  unsigned rank = 0;  // The target's rank.
  // The most operations that may have been sent and not yet acknowledged by an RmaAck. The target's
  // WindowInfo sets it.
  unsigned depth = 0;
  std::uint32_t max_size = 0;
  // True while the target's part of our newest window has not come.
  bool awaits_window_info = false;
  // A WindowInfo that came before our team was open, since the peer's connect may return first.
  std::optional<wire::WindowInfo> early_window_info;

 private:
  // What one action code means to the target.
  struct CachedSignal {
    wire::Effect effect;
    // How many operations must be retired before the code may be used, and before it may be
    // redefined.
    std::uint64_t defined = 0, last_use = 0;
  };

  std::uint8_t action_code_of(std::uint32_t entry) const override {
    return action_codes_[entry % kMaxDepth];
  }
  bool admits(Access local, Access remote, std::uint64_t size);
  bool is_open(const Window* window);
  RmaOp& take();
  void enqueue(RmaOp& operation, std::initializer_list<Window*> remotes);
  void choose_action_code(RmaOp& operation);
  void reap();
  void discard_if_unused(RmaOp& operation);
  bool retired(const RmaOp& operation) const { return operation.number < retired_; }

  OriginPools& shared_;
  Pool<RmaOp>::Claim records_;
  // How many operations exist, and how many records `records_` has claimed.
  unsigned open_ = 0, claimed_ = 0;
  // How many operations have been queued in all, and how many the target has acknowledged.
  std::uint64_t accepted_ = 0, retired_ = 0;
  List<RmaOp> queued_;
  // Operations that have been sent, until they are retired and their writes have completed.
  List<RmaOp> launched_;
  // Operations that are retired and written, or had nothing to send, but that the caller still
  // holds. A get on this list may still await its data.
  List<RmaOp> finished_;
  List<RmaOp, CommandDue> commands_due_;
  List<RmaOp, Unanswered> unanswered_;
  std::array<CachedSignal, wire::kCachedSignals> cached_signals_{};
  // The action codes of the latest entries, for PlacementConfirm frames.
  std::array<std::uint8_t, kMaxDepth> action_codes_{};
};

}  // namespace weft::rma
