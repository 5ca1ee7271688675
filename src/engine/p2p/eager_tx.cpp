// What becomes of eager packets when a rail fails, a connection closes or egress is reopened.
#include "engine/p2p/eager_tx.h"

#include <utility>

#include "engine/p2p/egress_impl.h"

namespace weft::engine {
namespace {

auto belongs_to(const Sender& sender) {
  return [&sender](const EagerPacket& packet) {
    return packet.send && packet.send->connection == &sender;
  };
}

bool gathers_from(const EagerPacket& packet, const Memory* memory) {
  return packet.memory && (!memory || packet.memory == memory);
}

}  // namespace

// A NIC may still send an earlier attempt at a gathered packet, with whatever the caller's buffer
// holds by then. So the send is done only once the receiver has said that it would ignore that.
void EagerTx::ask_for_ack(EagerPacket& packet) {
  if (!packet.memory) return;
  wire::Eager eager = packet.frame();
  eager.wants_ack = 1;
  wire::Writer(packet.buffer).put(eager);
}

void EagerTx::reroute(Peer& peer) {
  for (EagerPacket& packet : deferred_) {
    if (packet.peer != &peer) continue;
    peer.count(&stats::Traffic::retries, packet.rail);
    packet.unlist();
    unposted_.push_back(packet);
  }
  for (EagerPacket& stuck : in_flight_) {
    if (stuck.peer != &peer || !stuck.send || pool_.empty()) continue;
    // A failed sender's memory may have been deregistered.
    if (stuck.memory && stuck.send->connection->failure()) continue;
    if (has_rail(peer.rails.usable(), stuck.rail) ||
        (stuck.memory && has_rail(peer.rails.best_of(stuck.memory->rails), stuck.rail))) {
      continue;
    }
    peer.count(&stats::Traffic::retries, stuck.rail);
    EagerPacket& copy = pool_.copy_of(stuck);
    copy.gathered = stuck.gathered;
    copy.memory = stuck.memory;
    ask_for_ack(copy);
    ++peer.eager_packets;
    copy.send = &abandon(stuck);
    unposted_.push_back(copy);
  }
}

// Of the packets that have a request and match, abandons those that are in flight on `rails`, and
// frees those that are not in flight. Calls `on_send` with the request of each.
void EagerTx::stop_waiting(RailMask rails, auto matches, auto on_send) {
  for (EagerPacket& packet : in_flight_) {
    if (packet.send && matches(packet) && has_rail(rails, packet.rail)) on_send(abandon(packet));
  }
  for (List<EagerPacket>* list : {&unposted_, &deferred_, &unanswered_}) {
    for (EagerPacket& packet : *list) {
      if (!matches(packet)) continue;
      on_send(*packet.send);
      release(packet);
    }
  }
}

void EagerTx::on_ack(Sender& sender, std::uint32_t sequence) {
  const auto is_answered = [&](const EagerPacket& packet) {
    return belongs_to(sender)(packet) && packet.memory && packet.frame().sequence == sequence;
  };
  stop_waiting(kAnyRail, is_answered, [&](Send& send) { sender.finish_transfer(send); });
}

void EagerTx::assume_delivered(Sender& sender, RailMask rails) {
  stop_waiting(rails, belongs_to(sender), [&](Send& send) { sender.finish_transfer(send); });
}

void EagerTx::disown(const Sender& sender) {
  stop_waiting(kAnyRail, belongs_to(sender), [](const Send&) {});
}

bool EagerTx::in_use() const {
  return !in_flight_.empty() || !unposted_.empty() || !deferred_.empty() || !unanswered_.empty();
}

bool EagerTx::needs(const Sender& sender, const Memory* memory) const {
  const auto needs_it = [&](const EagerPacket& packet) {
    return belongs_to(sender)(packet) && gathers_from(packet, memory);
  };
  return in_flight_.find(needs_it) || unposted_.find(needs_it) || deferred_.find(needs_it) ||
         unanswered_.find(needs_it);
}

RailMask EagerTx::rails_reading(const Sender& sender, const Memory* memory) const {
  RailMask rails = 0;
  for (const EagerPacket& packet : in_flight_) {
    if (packet.reading_for == &sender && gathers_from(packet, memory))
      rails |= rail_bit(packet.rail);
  }
  return rails;
}

void EagerTx::before_close() {
  if (endpoints_.capabilities().can_retransmit) return;
  for (EagerPacket& packet : in_flight_) {
    if (packet.send) packet.send->connection->fail(errors::endpoints_closed());
    fail_later_messages(*packet.peer, packet.number);
  }
}

void EagerTx::after_close(RailMask rails, const Unclosed& left) {
  for (EagerPacket& packet : in_flight_) {
    if (!has_rail(rails, packet.rail)) continue;
    packet.reading_for = nullptr;
    if (has_rail(left.pending, packet.rail)) continue;
    take_back(packet);
    if (packet.memory && has_rail(left.failed, packet.rail)) {
      packet.spoilt = true;
      ask_for_ack(packet);
    }
    if (packet.send && endpoints_.capabilities().can_retransmit) {
      unposted_.push_back(packet);
    } else {
      release(packet);
    }
  }
}

// Handles an eager packet's fault. True if the packet can be sent again. Otherwise the connection
// has failed.
bool EagerTx::recover_from(const EagerPacket& packet, Sender& sender, Fault fault) {
  const bool recoverable =
      endpoints_.capabilities().can_retransmit && endpoints_.is_retryable(fault);
  if (recoverable) {
    sender.stall.on_fault(fault);
    sender.peer.on_retryable_fault(packet.rail, fault);
    sender.peer.rails.on_data_fault(packet.rail);
  } else {
    sender.fail(errors::transfer_failed(packet.rail, packet.payload_size(), fault));
  }
  return recoverable;
}

// Detaches a packet in flight from its request, and returns that request.
Send& EagerTx::abandon(EagerPacket& packet) {
  packet.peer->rails.on_eager_ended(packet.rail);
  packet.peer->rails.on_abandoned(packet.rail);
  return *std::exchange(packet.send, nullptr);
}

}  // namespace weft::engine
