// The parts of Receiver that are not inlined into NCCL's calls: writing grants, and tear-down.
// receiver_impl.h has the inlined parts, which post receives and count arrivals.
#include "engine/p2p/receiver.h"

#include <algorithm>

#include "engine/p2p/receiver_impl.h"
#include "engine/p2p/transfer_errors.h"

namespace weft::engine {

Receiver::Receiver(const Identity& identity, Ingress& ingress)
    : Inbound(identity),
      ingress_(ingress),
      request_records_(ingress.requests, 2 * kMaxReceives),
      entry_records_(ingress.entries, kMaxEntries),
      ingress_queue_(ingress.ops, *this),
      tagged_base_(TaggedProtocol::match_base(++ingress.last_serial)),
      eager_(ingress.credits) {
  if (ingress.protocol == Protocol::write) {
    whole_message_immediate =
        wire::WriteImmediate{.connection = id, .generation = generation, .last = true}.pack();
  }
}

Receiver::~Receiver() {
  for (; oldest_ != next(); ++oldest_) {
    if (EntryTrace* trace_state = entry(oldest_).trace_state.get();
        trace_state && entry(oldest_).request) {
      mark_abandoned(*this, trace_state->label);
      trace_state->whole.end();
    }
    entry_records_.give_back(entry(oldest_));
  }
  for (Request& request : requests_) {
    if (RequestTrace* trace_state = request.trace_state.get()) trace_state->whole.end();
    release(request);
  }
  assert(receives_ == 0 && flushes_ == 0 && ingress_.unfilled >= unfilled_);
  ingress_.unfilled -= unfilled_;
  if (rings_.any()) ++ingress_.ring_permits;
}

void Receiver::fail_oversized(std::size_t size, const RecvEntry& target) {
  fail(errors::oversized(size, target.bytes.size()), wire::Close::Reason::oversized);
}

void Receiver::acknowledge(const wire::Eager& eager) {
  peer.control.push(wire::encode(
      wire::EagerAck{.connection = peer_id, .nonce = short_nonce(), .sequence = eager.sequence}));
}

[[gnu::flatten]] bool Receiver::write_frames(wire::Writer& packet) {
  if (failure() || ending()) return true;
  if (ingress_.grant_holds.enabled &&
      hold_.should_hold(ingress_.grant_holds, eager_.lent(), report_due_))
    return true;
  if (report_due_ && !write_report(packet)) return false;
  if (repeats_due_ > 0 && !write_repeats(packet)) return false;
  const std::size_t longest = sizeof(wire::Grant) + peer.rails.count() * sizeof(RemoteKey);
  // The compiler must assume that storing a frame could change `packet`, and would read it again
  // for each grant. A local copy stays in registers.
  wire::Writer rest = packet;
  // A grant lets the sender write in the ingress epoch that it names, to any open entry.
  if (granted_ != next()) fenced_ = false;
  with_protocol(ingress_.protocol, [&]<class P>() {
    if (P::allows_eager(ingress_.capabilities, peer)) lend_credit_if_wanted();
    while (granted_ != next() && rest.room() >= longest)
      write_grant<P>(granted_++, ingress_.peers.ingress_epoch(), rest);
  });
  packet = rest;
  retire();
  const bool finished = granted_ == next();
  hold_.on_grants_written(finished);
  return finished;
}

// Appends the grants that are to be sent again. False if they do not all fit. After a fence they
// name the epoch in which the connection opened, so that they do not let an idle sender write.
bool Receiver::write_repeats(wire::Writer& packet) {
  const std::uint16_t epoch = fenced_ ? ingress_epoch : ingress_.peers.ingress_epoch();
  for (std::uint32_t number = oldest_; repeats_due_ > 0; ++number) {
    if (!entry(number).repeat_due) continue;
    if (packet.room() < sizeof(wire::Grant) + sizeof(RailKeys)) return false;
    write_grant<WriteProtocol>(number, epoch, packet);
    entry(number).repeat_due = false;
    --repeats_due_;
  }
  return true;
}

template <class P>
void Receiver::write_grant(std::uint32_t number, std::uint16_t epoch, wire::Writer& packet) {
  RecvEntry& granted = entry(number);
  granted.in_packet = true;
  ++counters.grants_in_packets;
  wire::Grant frame{.connection = peer_id,
                    .nonce = short_nonce(),
                    .entry = number,
                    .tag = granted.tag,
                    .eager_limit = static_cast<std::uint8_t>(eager_.limit()),
                    .unretired = static_cast<std::uint8_t>(number - oldest_),
                    .ingress_epoch = epoch};
  const std::span<const RemoteKey> keys = P::address_grant(*this, granted, frame);
  if (receives_into_gpu_) frame.keys |= wire::Grant::IntoGpu::put(1);
  packet.put(frame);
  packet.put_bytes(std::as_bytes(keys));
}

void Receiver::on_ingress_op(IngressOp& op, const Completion& completion, Endpoints& endpoints) {
  switch (op.purpose) {
    case IngressOp::Purpose::tagged_receive:
      TaggedProtocol::on_receive_completed(*this, op, completion);
      return ingress_queue_.finish(op);
    case IngressOp::Purpose::gpu_copy:
      return on_copy_completed(op, completion.fault, endpoints);
    case IngressOp::Purpose::flush:
      return on_flush_completed(op, completion.fault, endpoints);
  }
}

bool Receiver::any_unfilled(const Memory* memory, auto matches) const {
  for (std::uint32_t number = oldest_; number != next(); ++number) {
    const RecvEntry& open = entry(number);
    if (open.request && (!memory || open.memory == memory) && matches(number)) return true;
  }
  return false;
}

bool Receiver::awaits(const Memory* memory) const {
  return ingress_queue_.involves(memory) ||
         any_unfilled(memory, [](std::uint32_t) { return true; });
}

// True if the sender holds a grant for an unfilled entry or a ring in `memory`, or in any memory if
// that is null, and is free to use it.
bool Receiver::sender_may_write_to(const Memory* memory) const {
  if (!fenced_ && !sender_has_finished() && rings_.lie_in(memory)) return true;
  return !fenced_ && !all_arrived() &&
         any_unfilled(memory, [&](std::uint32_t number) { return precedes(number, granted_); });
}

bool Receiver::exposes(const Memory* memory) const {
  return ingress_queue_.has_posted(memory) || sender_may_write_to(memory);
}

}  // namespace weft::engine
