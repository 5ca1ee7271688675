// What becomes of eager packets when a rail fails, a connection closes or egress is reopened.
#include "engine/p2p/eager_tx.h"

#include <utility>

#include "engine/p2p/egress_impl.h"

namespace weft::engine {

void EagerTx::reroute(Peer& peer) {
  for (EagerPacket& packet : deferred_) {
    if (packet.peer != &peer) continue;
    peer.count(&stats::Traffic::retries, packet.rail);
    packet.unlist();
    unposted_.push_back(packet);
  }
  for (EagerPacket& stuck : in_flight_) {
    if (stuck.peer != &peer || !stuck.send || has_rail(peer.rails.usable(), stuck.rail) ||
        pool_.empty()) {
      continue;
    }
    peer.count(&stats::Traffic::retries, stuck.rail);
    EagerPacket& copy = pool_.copy_of(stuck);
    ++peer.eager_packets;
    copy.send = &abandon(stuck);
    unposted_.push_back(copy);
  }
}

// Abandons the sender's packets that are in flight on `rails`, frees those that are not posted, and
// calls `on_send` with the request of each.
void EagerTx::stop_waiting(const Sender& sender, RailMask rails, auto on_send) {
  const auto is_senders = [&](const EagerPacket& packet) {
    return packet.send && packet.send->connection == &sender;
  };
  for (EagerPacket& packet : in_flight_) {
    if (is_senders(packet) && has_rail(rails, packet.rail)) on_send(abandon(packet));
  }
  for (List<EagerPacket>* list : {&unposted_, &deferred_}) {
    for (EagerPacket& packet : *list) {
      if (!is_senders(packet)) continue;
      on_send(*packet.send);
      release(packet);
    }
  }
}

void EagerTx::assume_delivered(Sender& sender, RailMask rails) {
  stop_waiting(sender, rails, [&](Send& send) { sender.finish_transfer(send); });
}

void EagerTx::disown(const Sender& sender) {
  stop_waiting(sender, kAnyRail, [](const Send&) {});
}

void EagerTx::before_close() {
  if (endpoints_.capabilities().can_retransmit) return;
  for (EagerPacket& packet : in_flight_) {
    if (packet.send) packet.send->connection->fail(errors::endpoints_closed());
    fail_later_messages(*packet.peer, packet.number);
  }
}

void EagerTx::after_close(RailMask rails) {
  for (EagerPacket& packet : in_flight_) {
    if (!has_rail(rails, packet.rail)) continue;
    take_back(packet);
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
