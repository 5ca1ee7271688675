// The end of a one-sided connection that puts, gets and signals. It numbers its operations, and
// grants itself an entry for each.
#pragma once

#include "engine/p2p/sender.h"
#include "engine/rma/window.h"
#include "engine/wire/one_sided.h"

namespace weft::rma {

inline constexpr unsigned kMaxDepth = 128;
inline constexpr unsigned kMaxOpen = 1U << 20;  // To one rank.

class Origin;
struct Unspoken;
struct Unanswered;
struct Backlogged;

struct Access {
  Window* window;
  std::uint64_t offset;
};

struct Operation : ListItem<>, ListItem<Unspoken>, ListItem<Unanswered> {
  Origin* origin;
  std::uint64_t number = 0;
  Access local{}, remote{};
  std::uint32_t size = 0;  // Of what it writes.
  wire::Effect effect;
  std::uint8_t cue = wire::kNoEffect, stands_as = wire::kNoEffect;
  bool queued = false;
  bool held = true;  // By the caller.
  engine::Send* send = nullptr;
  engine::Poller poller;

  bool writes() const { return size > 0 || cue != wire::kOrderFollows; }
  engine::Buffer source() const {
    if (size == 0) return {};
    return {local.window->memory->bytes.subspan(local.offset, size), 0, local.window->memory};
  }
};

// What a worker's origins share.
struct Origins {
  Pool<Operation> operations;
  List<Origin, Backlogged> backlogged;
};

class Origin final : public engine::Sender, public engine::Speaker, public ListItem<Backlogged> {
 public:
  Origin(const engine::Identity& identity, engine::SenderPools& pools, Origins& shared);
  ~Origin() override;

  // Each queues an operation, or fails the connection and gives null.
  Operation* put(Access from, Access to, std::uint64_t size, Window* signals,
                 const wire::Effect& effect);
  Operation* get(Access from, Access to, std::uint64_t size);

  // The next that the target has room for. If it writes, its grant is open and must be spent.
  Operation* launch();
  bool done(const Operation& operation) const;
  void let_go(Operation& operation);

  bool speak(wire::Writer& packet) override;
  bool on_frame(const wire::OneSidedFrame& frame);  // False if it was stale.
  bool on_answer();                                 // False if no get awaits one.

  // Whether an unfinished operation involves `window`; with null, whether there is one.
  bool busy_with(const Window* window) const;
  // For a peer that has closed or cannot be reached.
  void conclude();

  engine::Wait waits_for() const override;
  bool awaits_repair() const override;
  void describe(stats::Device& device, engine::WorkerCounters& ledger) const override;

  Group* group = nullptr;
  unsigned rank = 0;  // The peer's.
  unsigned depth = 0;
  std::uint32_t max_size = 0;
  bool awaits_offer = false;
  std::optional<wire::Offer> early_offer;  // The peer's connect may return before ours.

 private:
  struct Standing {
    wire::Effect effect;
    std::uint64_t defined = 0, last_use = 0;  // Counts of operations, up to those.
  };

  std::uint8_t cue_of(std::uint32_t entry) const override { return cues_[entry % kMaxDepth]; }
  bool admits(Access local, Access remote, std::uint64_t size);
  bool is_open(const Window* window);
  Operation& take();
  void enqueue(Operation& operation, std::initializer_list<Window*> remotes);
  void choose_cue(Operation& operation);
  void on_receipt(std::uint64_t retired);
  void reap();
  void discard_if_unused(Operation& operation);
  bool retired(const Operation& operation) const { return operation.number < retired_; }

  Origins& shared_;
  Pool<Operation>::Claim records_;
  unsigned open_ = 0, claimed_ = 0;
  std::uint64_t accepted_ = 0, retired_ = 0;
  List<Operation> queued_;
  List<Operation> launched_;  // Until it is retired and its writes have finished.
  List<Operation> finished_;  // Still held, or a get that awaits its answer.
  List<Operation, Unspoken> unspoken_;
  List<Operation, Unanswered> unanswered_;
  std::array<Standing, wire::kStanding> standing_{};
  std::array<std::uint8_t, kMaxDepth> cues_{};
};

}  // namespace weft::rma
