// Counts, applies and acknowledges the puts, gets and signals from one rank.
#include "engine/rma/target.h"

#include <bit>

#include "common/journal.h"
#include "engine/peer/peer_table.h"
#include "engine/rma/rma_errors.h"
#include "engine/rma/team.h"

namespace weft::rma {
namespace {

using Action = wire::Effect::Action;

// An RmaAck is sent once more than depth / kAcksPerDepth retired operations are unacknowledged,
// where depth is the origin's limit on unretired operations.
constexpr unsigned kAcksPerDepth = 4;
constexpr wire::Effect kNothing, kAnswer{.action = Action::answer};

}  // namespace

void Target::join(Team& team, unsigned depth) {
  ring_.resize(std::bit_ceil(depth));
  depth_ = depth;
  team_ = &team;
}

std::uint64_t Target::share_window(const Window& window) {
  wire::WindowInfo info{.refused = !window.memory,
                        .connection = peer_id,
                        .nonce = short_nonce(),
                        .window = window.id,
                        .depth = depth_};
  if (window.memory) {
    info.start = window.memory->remote_start;
    info.size = window.memory->bytes.size();
    info.signal_bytes = window.words->size();
    info.keys = window.memory->keys;
    ++windows_;
  }
  return peer.control.push(wire::encode(info));
}

void Target::revoke(const Window& window) {
  revocation_ = {window.id, window.memory};
  if (failure() || ending()) return;
  peer.control.push(wire::encode(
      wire::Revoke{.connection = peer_id, .nonce = short_nonce(), .window = window.id}));
}

bool Target::on_revoke_ack(const wire::RevokeAck& revoked) {
  if (!revocation_ || revocation_->window != revoked.window) return false;
  revocation_->operations = revoked.operations;
  return true;
}

void Target::forget_revoked() {
  revocation_.reset();
  assert(windows_ > 0);
  --windows_;
}

// True if the origin may have further puts for `memory`, or for any window if that is null.
bool Target::expects_puts(const engine::Memory* memory) const {
  if (all_arrived()) return false;
  if (!memory) return windows_ > 0;
  return revocation_ && revocation_->memory == memory && retired() < revocation_->operations;
}

// The entry number of the oldest operation that is not retired.
std::uint32_t Target::first_entry() const {
  return engine::kFirstEntry + static_cast<std::uint32_t>(retired());
}

bool Target::on_put(wire::WriteImmediate immediate, unsigned rail, std::uint32_t length) {
  const std::uint32_t ahead = (immediate.entry - first_entry()) & wire::WriteImmediate::Entry::max;
  if (!is_open(ahead)) return false;
  Pending& operation = in_ring(ahead);
  const auto bit = static_cast<std::uint8_t>(1U << immediate.stripe);
  if ((operation.arrived & bit) != 0) return false;
  if (trace::on())
    engine::mark_arrival(*this, {static_cast<std::int64_t>(retired() + ahead), 0}, rail, length);
  counters.count_transfer(rail, length);
  operation.received += length;
  operation.arrived |= bit;
  if (immediate.last) operation.expected = static_cast<std::uint8_t>(2 * bit - 1);
  operation.action_code = static_cast<std::uint8_t>(immediate.generation);
  advance();
  return true;
}

bool Target::on_command(const wire::RmaCommand& command) {
  const std::uint64_t ahead = command.operation - retired();
  if (!is_open(ahead) || in_ring(ahead).has_command) return false;
  Pending& operation = in_ring(ahead);
  operation.has_command = true;
  operation.effect = command.effect;
  if (command.with_write == 0) operation.arrived = operation.expected = 1;
  if (const unsigned slot = command.cache_as - wire::kFirstCachedSignal;
      slot < wire::kCachedSignals)
    cached_signals_[slot] = command.effect;
  advance();
  return true;
}

void Target::on_placement_confirm(const wire::PlacementConfirm& confirm) {
  const std::uint32_t ahead = confirm.entry - first_entry();
  // If no fence has happened since the operation could have been sent, its arrivals are still in
  // the completion queues. A closing origin's confirmation is taken even so, because their rail may
  // go out of service before they are read.
  if (!is_open(ahead) || (retired() + ahead >= first_op_after_fence_ && confirm.on_close == 0))
    return;
  Pending& operation = in_ring(ahead);
  if ((confirm.placed & ~operation.arrived) == 0) return;
  if (confirm.action_code > wire::WriteImmediate::Generation::max ||
      confirm.size < operation.received ||
      ((confirm.placed | operation.arrived) & ~confirm.stripes) != 0) {
    return fail(errors::protocol_broken("the peer confirmed a put that it did not make"));
  }
  journal::note(peer.name, "took put {} as placed, though an arrival is missing",
                retired() + ahead);
  operation.arrived |= confirm.placed;
  operation.expected = confirm.stripes;
  operation.action_code = confirm.action_code;
  if (operation.arrived == operation.expected)
    counters.rails[0].bytes += confirm.size - operation.received;
  advance();
}

const wire::Effect& Target::effect_of(const Pending& operation) const {
  if (operation.action_code >= wire::kFirstCachedSignal)
    return cached_signals_[operation.action_code - wire::kFirstCachedSignal];
  if (operation.action_code == wire::kCommandFollows) return operation.effect;
  return operation.action_code == wire::kAnswersGet ? kAnswer : kNothing;
}

// Applies and retires operations, oldest first, and stops at the first that is incomplete. Even a
// signal that NCCL asks for without ordering waits for all earlier operations, because NCCL sends
// some data as plain puts and then signals separately.
void Target::advance() {
  bool awaited = false;
  while (in_ring(0).complete() && !failure()) {
    if (!team_->apply(rma_rank, effect_of(in_ring(0))))
      return fail(errors::protocol_broken("the peer signalled or read outside our windows"));
    awaited |= in_ring(0).has_command;
    in_ring(0) = {};
    ++counters.messages;
  }
  if (awaited || retired() - acked_ > depth_ / kAcksPerDepth) peer.control.schedule_frames(*this);
}

void Target::review() {
  if (retired() > acked_) peer.control.schedule_frames(*this);
  if (expired() && !all_arrived()) fail(*ending());
}

bool Target::write_frames(wire::Writer& packet) {
  if (failure() || ending()) return true;
  if (packet.room() <
      sizeof(wire::RmaAck) + (report_due_ ? sizeof(wire::ArrivalReport) + depth_ : 0))
    return false;
  if (report_due_) {
    packet.put(take_report(first_entry(), depth_));
    for (unsigned ahead = 0; ahead < depth_; ++ahead) packet.put(in_ring(ahead).arrived);
  }
  acked_ = retired();
  packet.put(wire::RmaAck{.connection = peer_id, .nonce = short_nonce(), .retired = acked_});
  return true;
}

// Without retransmission the connection must fail, because its origin could neither learn what was
// lost nor write to the new endpoints.
bool Target::on_ingress_closed() {
  // Even with no window yet, the origin may write as soon as it hears of one, with no grant.
  const bool writable = !fenced_ && !all_arrived();
  first_op_after_fence_ = retired() + depth_;
  if (!peer.retransmit_agreed && !all_arrived()) fail(engine::errors::endpoints_closed());
  fenced_ = true;
  return writable;
}

}  // namespace weft::rma
