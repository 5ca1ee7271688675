#include "engine/rma/target.h"

#include <bit>

#include "common/journal.h"
#include "engine/peer/peer_table.h"
#include "engine/rma/errors.h"
#include "engine/rma/team.h"

namespace weft::rma {
namespace {

using Action = wire::Effect::Action;

constexpr unsigned kReceiptsPerDepth = 4;
constexpr wire::Effect kNothing, kAnswer{.action = Action::answer};

}  // namespace

void Target::join(Group& group, unsigned depth) {
  ring_.resize(std::bit_ceil(depth));
  depth_ = depth;
  group_ = &group;
}

std::uint64_t Target::offer(const Window& window) {
  wire::Offer offer{.refused = !window.memory,
                    .connection = peer_id,
                    .nonce = short_nonce(),
                    .window = window.id,
                    .depth = depth_};
  if (window.memory) {
    offer.start = window.memory->remote_start;
    offer.size = window.memory->bytes.size();
    offer.signal_bytes = window.words->size();
    offer.keys = window.memory->keys;
    ++windows_;
  }
  return link.notify(wire::encode(offer));
}

void Target::revoke(const Window& window) {
  revocation_ = {window.id, window.memory};
  if (failure() || ending()) return;
  link.notify(wire::encode(
      wire::Revoke{.connection = peer_id, .nonce = short_nonce(), .window = window.id}));
}

bool Target::on_revoked(const wire::Revoked& revoked) {
  if (!revocation_ || revocation_->window != revoked.window) return false;
  revocation_->operations = revoked.operations;
  return true;
}

void Target::forget_revoked() {
  revocation_.reset();
  --windows_;
}

bool Target::exposes(const engine::Memory* memory) const {
  if (fenced_ || all_arrived()) return false;
  if (!memory) return windows_ > 0;
  return revocation_ && revocation_->memory == memory && retired() < revocation_->operations;
}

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
  operation.cue = static_cast<std::uint8_t>(immediate.generation);
  advance();
  return true;
}

bool Target::on_order(const wire::Order& order) {
  const std::uint64_t ahead = order.operation - retired();
  if (!is_open(ahead) || in_ring(ahead).ordered) return false;
  Pending& operation = in_ring(ahead);
  operation.ordered = true;
  operation.effect = order.effect;
  if (order.with_write == 0) operation.arrived = operation.expected = 1;
  if (const unsigned slot = order.stands_as - wire::kFirstStanding; slot < wire::kStanding)
    standing_[slot] = order.effect;
  advance();
  return true;
}

void Target::on_vouch(const wire::Vouch& vouch) {
  const std::uint32_t ahead = vouch.entry - first_entry();
  // If no fence has touched it, its arrivals are in the queues.
  if (!is_open(ahead) || retired() + ahead >= doubt_ends_) return;
  Pending& operation = in_ring(ahead);
  if ((vouch.placed & ~operation.arrived) == 0) return;
  if (vouch.cue > wire::WriteImmediate::Generation::max || vouch.size < operation.received ||
      ((vouch.placed | operation.arrived) & ~vouch.stripes) != 0) {
    return fail(errors::protocol_broken("the peer vouched for a put that it did not make"));
  }
  journal::note(link.name, "took put {} as placed, though an arrival is missing",
                retired() + ahead);
  operation.arrived |= vouch.placed;
  operation.expected = vouch.stripes;
  operation.cue = vouch.cue;
  if (operation.arrived == operation.expected)
    counters.rails[0].bytes += vouch.size - operation.received;
  advance();
}

const wire::Effect& Target::effect_of(const Pending& operation) const {
  if (operation.cue >= wire::kFirstStanding) return standing_[operation.cue - wire::kFirstStanding];
  if (operation.cue == wire::kOrderFollows) return operation.effect;
  return operation.cue == wire::kAnswersGet ? kAnswer : kNothing;
}

// Even a weak signal waits for all before it: NCCL sends some as plain puts and then the signal.
void Target::advance() {
  bool awaited = false;
  while (in_ring(0).complete() && !failure()) {
    if (!group_->apply(*member, effect_of(in_ring(0))))
      return fail(errors::protocol_broken("the peer signalled or read outside our windows"));
    awaited |= in_ring(0).ordered;
    in_ring(0) = {};
    ++counters.messages;
  }
  if (awaited || retired() - receipted_ > depth_ / kReceiptsPerDepth) link.ask_to_speak(*this);
}

void Target::review() {
  if (retired() > receipted_) link.ask_to_speak(*this);
  if (given_up() && !all_arrived()) fail(*ending());
}

bool Target::speak(wire::Writer& packet) {
  if (failure() || ending()) return true;
  if (packet.room() < sizeof(wire::Receipt) + (report_due_ ? sizeof(wire::Report) + depth_ : 0))
    return false;
  if (std::exchange(report_due_, false)) {
    packet.put(wire::Report{.connection = peer_id,
                            .nonce = short_nonce(),
                            .first = first_entry(),
                            .count = static_cast<std::uint16_t>(depth_),
                            .ingress_epoch = link.directory.ingress_epoch()});
    for (unsigned ahead = 0; ahead < depth_; ++ahead) packet.put(in_ring(ahead).arrived);
  }
  receipted_ = retired();
  packet.put(wire::Receipt{.connection = peer_id, .nonce = short_nonce(), .retired = receipted_});
  return true;
}

// Without repair its origin can neither say what was lost, nor write to the new endpoints.
void Target::on_ingress_closed() {
  doubt_ends_ = retired() + depth_;
  if (!link.repairs && !all_arrived()) fail(engine::errors::endpoints_closed());
  fenced_ = failure().has_value();
}

void Target::on_ingress_drained() {
  report_due_ = true;
  link.ask_to_speak(*this);
}

}  // namespace weft::rma
