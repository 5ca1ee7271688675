// The engine's functions that route each completion, and each frame in a received packet, to the
// object that handles it. They run inside Engine::poll().
#pragma once

#include "engine/engine.h"
#include "engine/p2p/tagged_protocol.h"
#include "engine/p2p/transfer_errors.h"
#include "engine/p2p/write_protocol.h"
#include "engine/wire/parse.h"

namespace weft::engine {

// Only the completions of a small message that is written under a mailed or standing grant are
// handled inline, which keeps the progress pass small.
template <Transport T>
void Engine<T>::on_completion(unsigned rail, const Completion& completion) {
  if (Operation* operation = completion.operation) {
    if (operation->kind == Operation::Kind::stripe)
      return egress_.on_completion(operation->as<Stripe>(), completion.fault);
    if (operation->kind == Operation::Kind::mail)
      return ingress_.mailer.on_completion(operation->as<Mail>(), completion.fault);
  } else if (!completion.fault) {
    using Immediate = wire::WriteImmediate;
    const std::uint32_t immediate = completion.immediate;
    Connection* connection =
        connections_.table(Direction::receiving).by_id(Immediate::Connection::get(immediate));
    constexpr std::uint32_t kStanding = Immediate::Generation::put(Immediate::kStanding);
    constexpr std::uint32_t kVarying = Immediate::Entry::put(Immediate::Entry::max) | kStanding;
    if (connection && connection->whole_message_immediate == (immediate & ~kVarying)) [[likely]] {
      auto& receiver = connection->as<Receiver>();
      std::uint32_t entry = Immediate::Entry::get(immediate);
      if (((immediate & kStanding) == 0 || receiver.find_standing_entry(entry)) &&
          receiver.on_whole_message(entry, rail, completion.length)) [[likely]] {
        return;
      }
    }
  }
  on_other_completion(rail, completion);
}

template <Transport T>
void Engine<T>::on_other_completion(unsigned rail, Completion completion) {
  if (!completion.operation) return on_write(rail, completion);
  Operation& operation = *completion.operation;
  switch (operation.kind) {
    case Operation::Kind::rx_buffer:
      return on_packet(operation.as<RxBuffer>(), completion);
    case Operation::Kind::control_packet:
      return control_queue_.on_completion(operation.as<ControlPacket>(), completion.fault);
    case Operation::Kind::keepalive:
      return keepalives_.on_completion(operation.as<Keepalive>(), completion.fault);
    case Operation::Kind::eager_packet:
      return egress_.on_completion(operation.as<EagerPacket>(), completion.fault);
    case Operation::Kind::ingress_op:
      return on_ingress_op(operation.as<IngressOp>(), completion);
    case Operation::Kind::stripe:
    case Operation::Kind::mail:
    case Operation::Kind::ignored:
      return;
  }
}

template <Transport T>
void Engine<T>::on_ingress_op(IngressOp& op, const Completion& completion) {
  if (!op.connection) return ingress_.ops.free_orphan(op);
  op.connection->as<Receiver>().on_ingress_op(op, completion, transport_);
}

// Handles a write that has landed in our memory, or has broken off while landing.
template <Transport T>
void Engine<T>::on_write(unsigned rail, const Completion& completion) {
  const auto immediate = wire::WriteImmediate::unpack(completion.immediate);
  Connection* connection = connections_.table(Direction::receiving).by_id(immediate.connection);
  if (!connection || connection->is_stale(immediate)) {
    ++dropped_;
  } else if (completion.fault && connection->peer.retransmit_agreed) {
    // The sender will retransmit the write if it is alive, so the fault makes the rail suspect and
    // does not fail the connection.
    if (!barriers_.closing_ingress) connection->peer.on_retryable_fault(rail, completion.fault);
  } else if (completion.fault) {
    connection->fail(errors::arrival_failed(rail, completion.fault));
  } else if (connection->kind == Connection::Kind::rma_target) {
    rma_due_ = true;
    if (!connection->as<rma::Target>().on_put(immediate, rail, completion.length)) ++dropped_;
  } else {
    connection->as<Receiver>().on_stripe(immediate, rail, completion.length);
  }
}

template <Transport T>
void Engine<T>::on_packet(RxBuffer& rx, const Completion& completion) {
  const auto handle_frame = [&](const auto&... parts) {
    if (!on_frame(rx, parts...)) ++dropped_;
  };
  if (completion.fault || completion.length > rx.buffer.size() ||
      !wire::parse(completion.immediate, rx.buffer.first(completion.length), handle_frame)) {
    ++dropped_;
  }
  if (completion.fault) return rx_pool_.recycle_after_fault(rx);
  // If the buffer is on a list now, a receiver is keeping the eager payload in it.
  if (!rx.listed()) rx_pool_.recycle(rx);
}

template <Transport T>
bool Engine<T>::on_frame(RxBuffer& /*rx*/, const wire::Grant& grant,
                         const std::span<const RemoteKey>& keys) {
  Connection* connection = find(Direction::sending, grant);
  if (!connection || connection->kind != Connection::Kind::sender) return false;
  auto& sender = connection->as<Sender>();
  sender.on_grant(grant, keys);
  with_protocol(ingress_.protocol, [&]<class P>() { P::on_grant(sender); });
  return true;
}

template <Transport T>
bool Engine<T>::on_frame(RxBuffer& rx, const wire::Eager& eager,
                         const std::span<const std::byte>& payload) {
  Connection* connection = find(Direction::receiving, eager);
  if (!connection || connection->kind != Connection::Kind::receiver) return false;
  rx.eager = eager;
  rx.payload = payload;
  connection->as<Receiver>().on_eager(rx);
  return true;
}

template <Transport T>
bool Engine<T>::on_frame(RxBuffer& /*rx*/, const wire::EagerAck& ack) {
  Connection* connection = find(Direction::sending, ack);
  if (connection) egress_.eager().on_ack(connection->as<Sender>(), ack.sequence);
  return connection != nullptr;
}

template <Transport T>
bool Engine<T>::on_frame(RxBuffer& rx, const wire::Keepalive& keepalive) {
  Peer* peer = peer_monitor_.on_keepalive(keepalive, rx.rail);
  if (peer && keepalive.wants_answer && !peer->liveness.given_up)
    keepalives_.send_on(*peer, rail_bit(rx.rail));
  return peer != nullptr;
}

template <Transport T>
bool Engine<T>::on_frame(RxBuffer& /*rx*/, const wire::Note& note,
                         const std::span<const std::byte>& bytes) {
  return peer_monitor_.on_note(note, bytes);
}

template <Transport T>
bool Engine<T>::on_frame(RxBuffer& /*rx*/, const wire::ArrivalQuery& query) {
  Connection* connection = find(Direction::receiving, query);
  if (!connection) return false;
  // The sender may have missed an AddressUpdate that asked for no acknowledgement.
  Peer& peer = connection->peer;
  peer.update_due |= query.known_epoch != peers_.ingress_epoch() && !peer.awaits_ack;
  return connection->as<Inbound>().on_query(query);
}

template <Transport T>
bool Engine<T>::on_frame(RxBuffer& /*rx*/, const wire::ArrivalReport& report,
                         const std::span<const std::uint8_t>& arrived) {
  Connection* connection = find(Direction::sending, report);
  return connection && connection->as<Sender>().on_report(report, arrived);
}

template <Transport T>
bool Engine<T>::on_frame(RxBuffer& /*rx*/, const wire::PlacementConfirm& confirm) {
  Connection* connection = find(Direction::receiving, confirm);
  if (!connection) return false;
  rma_due_ |= connection->is_rma();
  connection->as<Inbound>().on_placement_confirm(confirm);
  return true;
}

template <Transport T>
bool Engine<T>::on_frame(RxBuffer& /*rx*/, const wire::RmaCommand& command) {
  auto* target = find_rma<rma::Target>(Direction::receiving, command);
  return target && target->on_command(command);
}

template <Transport T>
bool Engine<T>::on_frame(RxBuffer& /*rx*/, const wire::RmaAck& ack) {
  auto* origin = find_rma<rma::Origin>(Direction::sending, ack);
  if (origin) origin->on_ack(ack.retired);
  return origin != nullptr;
}

template <Transport T>
bool Engine<T>::on_frame(RxBuffer& /*rx*/, const wire::WindowInfo& info) {
  auto* origin = find_rma<rma::Origin>(Direction::sending, info);
  return origin && origin->on_window_info(info);
}

template <Transport T>
bool Engine<T>::on_frame(RxBuffer& /*rx*/, const wire::Revoke& revoke) {
  auto* origin = find_rma<rma::Origin>(Direction::sending, revoke);
  return origin && origin->on_revoke(revoke);
}

template <Transport T>
bool Engine<T>::on_frame(RxBuffer& /*rx*/, const wire::RevokeAck& ack) {
  auto* target = find_rma<rma::Target>(Direction::receiving, ack);
  return target && target->on_revoke_ack(ack);
}

// Every frame without an overload of its own belongs to the connection manager.
template <Transport T>
bool Engine<T>::on_frame(RxBuffer& /*rx*/, const auto&... parts) {
  return connections_.on_frame(parts...);
}

// Gives the connection that a frame names, or null if that id is free or has been reused.
template <Transport T>
Connection* Engine<T>::find(Direction direction, const auto& frame) {
  Connection* connection = connections_.table(direction).by_id(frame.connection);
  return connection && connection->short_nonce() == frame.nonce ? connection : nullptr;
}

// Gives the RMA connection that a frame names, or null, and has this pass call advance_rma().
template <Transport T>
template <class End>
End* Engine<T>::find_rma(Direction direction, const auto& frame) {
  Connection* connection = find(direction, frame);
  rma_due_ = true;
  return connection && End::is_kind(connection->kind) ? &connection->as<End>() : nullptr;
}

}  // namespace weft::engine
