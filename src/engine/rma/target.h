// The end of a one-sided connection that is written to. It counts each operation's stripes, applies
// its effect once, and retires operations in order.
#pragma once

#include <vector>

#include "engine/p2p/inbound.h"
#include "engine/rma/window.h"
#include "engine/wire/rma_frames.h"

namespace weft::rma {

class Target final : public engine::Inbound, public engine::FrameSource {
 public:
  using Inbound::Inbound;

  static bool is_kind(Kind what) { return what == Kind::rma_target; }

  void join(Team& team, unsigned depth);
  void leave() { team_ = nullptr; }

  // Gives the frame's ticket.
  std::uint64_t share_window(const Window& window);
  // One window at a time: from `revoke` until `forget_revoked`.
  void revoke(const Window& window);
  bool awaits_revocation() const { return revocation_ && awaits(revocation_->memory); }
  void forget_revoked();

  // Each is false if it was stale.
  bool on_put(wire::WriteImmediate immediate, unsigned rail, std::uint32_t length);
  bool on_command(const wire::RmaCommand& command);
  bool on_revoke_ack(const wire::RevokeAck& revoked);
  void on_placement_confirm(const wire::PlacementConfirm& confirm) override;

  // Sends the receipt that was not worth a packet, and notices a peer that has gone.
  void review();
  bool write_frames(wire::Writer& packet) override;

  engine::Wait waits_for() const override {
    return team_ ? engine::Wait::signals : engine::Wait::nothing;
  }
  std::optional<std::uint32_t> sent_count() const override { return {}; }
  std::uint32_t received_count() const override { return static_cast<std::uint32_t>(retired()); }

  bool awaits(const engine::Memory* memory) const override { return !failure() && exposes(memory); }
  bool exposes(const engine::Memory* memory) const override;
  void on_ingress_closed() override;
  void on_ingress_drained() override;

 private:
  struct Pending {
    std::uint8_t arrived = 0, expected = 0;  // A bit for each stripe.
    std::uint8_t action_code = wire::kCommandFollows;
    bool has_command = false;
    std::uint32_t received = 0;
    wire::Effect effect;

    bool complete() const {
      return expected != 0 && arrived == expected && (has_command || action_code != wire::kCommandFollows);
    }
  };
  struct Revocation {
    std::uint32_t window;
    const engine::Memory* memory;
    std::uint64_t operations = UINT64_MAX;  // To be retired first, once the origin has said.
  };

  std::uint64_t retired() const { return counters.messages; }
  std::uint32_t first_entry() const;
  bool is_open(std::uint64_t ahead) const { return ahead < depth_ && team_ && !failure(); }
  Pending& in_ring(std::uint64_t ahead) { return ring_[(retired() + ahead) & (ring_.size() - 1)]; }
  const wire::Effect& effect_of(const Pending& operation) const;
  void advance();

  Team* team_ = nullptr;
  unsigned depth_ = 0;
  std::vector<Pending> ring_;
  std::array<wire::Effect, wire::kCachedSignals> cached_signals_{};
  std::uint64_t acked_ = 0;
  std::uint64_t first_unfenced_op_ = 0;  // A fence may have discarded arrivals of those before it.
  unsigned windows_ = 0;
  std::optional<Revocation> revocation_;
  bool report_due_ = false;
  bool fenced_ = false;
};

}  // namespace weft::rma
