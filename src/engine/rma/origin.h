// The end of a one-sided connection that puts, gets and signals. It numbers its operations, and
// grants itself an entry for each.
#pragma once

#include "engine/p2p/sender.h"
#include "engine/rma/window.h"
#include "engine/wire/rma_frames.h"

namespace weft::rma {

inline constexpr unsigned kMaxDepth = 128;
inline constexpr unsigned kMaxOpen = 1U << 20;  // To one rank.

class Origin;
struct CommandDue;
struct Unanswered;
struct Backlogged;

struct Access {
  Window* window;
  std::uint64_t offset;
};

struct RmaOp : ListItem<>, ListItem<CommandDue>, ListItem<Unanswered> {
  Origin* origin;
  std::uint64_t number = 0;
  Access local{}, remote{};
  std::uint32_t size = 0;  // Of what it writes.
  wire::Effect effect;
  std::uint8_t action_code = wire::kNoEffect, cache_as = wire::kNoEffect;
  bool queued = false;
  bool held = true;  // By the caller.
  engine::Send* send = nullptr;
  engine::Poller poller;

  bool writes() const { return size > 0 || action_code != wire::kCommandFollows; }
  engine::Buffer source() const {
    if (size == 0) return {};
    return {local.window->memory->bytes.subspan(local.offset, size), 0, local.window->memory};
  }
};

// What a worker's origins share.
struct OriginPools {
  Pool<RmaOp> operations;
  List<Origin, Backlogged> backlogged;
};

class Origin final : public engine::Sender, public engine::FrameSource, public ListItem<Backlogged> {
 public:
  Origin(const engine::Identity& identity, engine::SenderPools& pools, OriginPools& shared);
  ~Origin() override;

  static bool is_kind(Kind what) { return what == Kind::rma_origin; }

  // Each queues an operation, or fails the connection and gives null.
  RmaOp* put(Access from, Access to, std::uint64_t size, Window* signals,
                 const wire::Effect& effect);
  RmaOp* get(Access from, Access to, std::uint64_t size);

  // The next that the target has room for. If it writes, its grant is open and must be spent.
  RmaOp* launch();
  bool done(const RmaOp& operation) const;
  void release_op(RmaOp& operation);

  bool write_frames(wire::Writer& packet) override;
  void on_ack(std::uint64_t retired);
  bool on_window_info(const wire::WindowInfo& info);
  bool on_revoke(const wire::Revoke& revoke);
  bool on_answer();                                 // False if no get awaits one.

  // Whether an unfinished operation involves `window`; with null, whether there is one.
  bool busy_with(const Window* window) const;
  // For a peer that has closed or cannot be reached.
  void on_peer_ending();

  engine::Wait waits_for() const override;
  bool awaits_recovery() const override;
  void describe(stats::Device& device, engine::WorkerCounters& totals) const override;

  Team* team = nullptr;
  unsigned rank = 0;  // The peer's.
  unsigned depth = 0;
  std::uint32_t max_size = 0;
  bool awaits_window_info = false;
  std::optional<wire::WindowInfo> early_window_info;  // The peer's connect may return before ours.

 private:
  struct CachedSignal {
    wire::Effect effect;
    std::uint64_t defined = 0, last_use = 0;  // Counts of operations, up to those.
  };

  std::uint8_t action_code_of(std::uint32_t entry) const override { return action_codes_[entry % kMaxDepth]; }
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
  unsigned open_ = 0, claimed_ = 0;
  std::uint64_t accepted_ = 0, retired_ = 0;
  List<RmaOp> queued_;
  List<RmaOp> launched_;  // Until it is retired and its writes have finished.
  List<RmaOp> finished_;  // Still held, or a get that awaits its answer.
  List<RmaOp, CommandDue> commands_due_;
  List<RmaOp, Unanswered> unanswered_;
  std::array<CachedSignal, wire::kCachedSignals> cached_signals_{};
  std::array<std::uint8_t, kMaxDepth> action_codes_{};
};

}  // namespace weft::rma
