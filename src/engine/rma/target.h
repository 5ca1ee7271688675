// The end of an RMA connection that is written to. It counts each operation's stripes, applies its
// effect exactly once, and retires operations in order.
#pragma once

#include <vector>

#include "engine/p2p/inbound.h"
#include "engine/rma/window.h"
#include "engine/wire/rma_frames.h"

namespace weft::rma {

class Target final : public engine::Inbound {
 public:
  using Inbound::Inbound;

  static bool is_kind(Kind what) { return what == Kind::rma_target; }

  void join(Team& team, unsigned depth);
  void leave() { team_ = nullptr; }

  // Queues a WindowInfo frame for our part of the window, and returns its ticket in the control
  // queue.
  std::uint64_t share_window(const Window& window);
  // Tells the origin to stop using a window. Only one window can be in revocation at a time, from
  // this call until forget_revoked().
  void revoke(const Window& window);
  // True while the origin may still write to the window that is being revoked.
  bool awaits_revocation() const { return revocation_ && awaits(revocation_->memory); }
  void forget_revoked();

  // on_put(), on_command() and on_revoke_ack() return false if they ignored their input as stale.
  bool on_put(wire::WriteImmediate immediate, unsigned rail, std::uint32_t length);
  bool on_command(const wire::RmaCommand& command);
  bool on_revoke_ack(const wire::RevokeAck& revoked);
  void on_placement_confirm(const wire::PlacementConfirm& confirm) override;

  // Runs on a timer. Acknowledges operations that were too few to be worth a packet, and fails the
  // connection if the origin has gone with some of its operations missing.
  void review();
  bool write_frames(wire::Writer& packet) override;

  engine::Wait waits_for() const override {
    return team_ ? engine::Wait::signals : engine::Wait::nothing;
  }
  std::optional<std::uint32_t> sent_count() const override { return {}; }
  std::uint32_t received_count() const override { return static_cast<std::uint32_t>(retired()); }

  bool awaits(const engine::Memory* memory) const override {
    return !failure() && expects_puts(memory);
  }
  bool exposes(const engine::Memory* memory) const override {
    return !fenced_ && expects_puts(memory);
  }
  bool on_ingress_closed() override;

 private:
  // What has arrived of one operation that is not retired.
  struct Pending {
    // A bit for each stripe that has arrived, and for each that the operation has. `expected` is
    // zero until the stripe marked as last has arrived.
    std::uint8_t arrived = 0, expected = 0;
    std::uint8_t action_code = wire::kCommandFollows;
    bool has_command = false;
    std::uint32_t received = 0;
    wire::Effect effect;

    bool complete() const {
      return expected != 0 && arrived == expected &&
             (has_command || action_code != wire::kCommandFollows);
    }
  };
  struct Revocation {
    std::uint32_t window;
    const engine::Memory* memory;
    // How many operations must be retired before the window is free. The origin's RevokeAck sets
    // it.
    std::uint64_t operations = UINT64_MAX;
  };

  std::uint64_t retired() const { return counters.messages; }
  bool expects_puts(const engine::Memory* memory) const;
  std::uint32_t first_entry() const;
  // True if we accept input for the operation that is `ahead` places after the oldest unretired
  // one.
  bool is_open(std::uint64_t ahead) const { return ahead < depth_ && team_ && !failure(); }
  Pending& in_ring(std::uint64_t ahead) { return ring_[(retired() + ahead) & (ring_.size() - 1)]; }
  const wire::Effect& effect_of(const Pending& operation) const;
  void advance();

  Team* team_ = nullptr;
  unsigned depth_ = 0;
  std::vector<Pending> ring_;
  std::array<wire::Effect, wire::kCachedSignals> cached_signals_{};
  // The count of retired operations in our latest RmaAck.
  std::uint64_t acked_ = 0;
  // The number of the first operation that cannot have been sent before the latest fence. That
  // fence may have discarded arrivals of earlier ones.
  std::uint64_t first_op_after_fence_ = 0;
  // How many of our windows the origin may write to.
  unsigned windows_ = 0;
  std::optional<Revocation> revocation_;
};

}  // namespace weft::rma
