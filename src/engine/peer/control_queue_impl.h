// The functions of ControlQueue that run for every control packet.
#pragma once

#include "engine/peer/control_queue.h"
#include "engine/peer/peer.h"

namespace weft::engine {

template <Transport T>
void ControlQueue::flush(T& transport) {
  for (PerPeer& queue : ready_) flush(transport, queue.peer_);
}

template <Transport T>
void ControlQueue::flush(T& transport, Peer& peer) {
  const List<ControlPacket>& unposted = peer.control.unposted_;
  while (ControlPacket* packet = unposted.empty() ? compose(peer) : &unposted.front()) {
    if (!post(transport, peer, *packet)) return;
  }
}

inline void ControlQueue::release(ControlPacket& packet) {
  assert(packet.peer->control.packets_ > 0);
  --packet.peer->control.packets_;
  pool_.release(packet);
}

inline void ControlQueue::on_completion(ControlPacket& packet, Fault fault) {
  pool_.returned(packet);
  if (fault || packet.abandoned) return on_failed_or_abandoned(packet, fault);
  packet.peer->rails.on_success(packet.rail);
  release(packet);
}

// Fills a free packet with the peer's frames, and returns it on no list. Frame sources are not
// asked until the peer has acknowledged our addresses. Null if there is no frame to send, or if the
// peer may not have another packet.
inline ControlPacket* ControlQueue::compose(Peer& peer) {
  PerPeer& queue = peer.control;
  if (!queue.has_frames() && (!queue.has_sources() || !peer.address_acked)) {
    ready_.remove(queue);
    return nullptr;
  }
  // A peer that has stopped never completes its packets. Once the pool runs low, each peer gets
  // only one, so that such peers cannot come to hold them all.
  if (queue.packets_ >= (pool_.running_low() ? 1 : kPacketsPerPeer) || pool_.empty())
    return nullptr;

  if (peer.update_due && queue.has_sources()) peer.announce();

  ControlPacket& packet = pool_.next();
  wire::Writer writer(packet.buffer);
  packet.first_ticket = queue.frames_taken_;
  packet.has_queued_frames = queue.has_frames();
  if (packet.has_queued_frames) add_queued_frames(queue, writer);
  while (peer.address_acked && queue.has_sources() && queue.sources_.front().write_frames(writer)) {
    queue.sources_.pop_front();
  }
  if (writer.size() == 0) return nullptr;

  packet.unlist();
  packet.size = writer.size();
  packet.peer = &peer;
  packet.age = 0;
  ++queue.packets_;
  peer.schedule_rail_check();
  return &packet;
}

// Offers the packet to each usable rail in turn, so that a rail that has failed or is still
// connecting delays nothing. False if no rail accepted it.
template <Transport T>
bool ControlQueue::post(T& transport, Peer& peer, ControlPacket& packet) {
  PerPeer& queue = peer.control;
  RailMask unfaulted = peer.rails.usable();
  for (RailMask untried = pool_.with_room(unfaulted); untried != 0;) {
    const unsigned rail = next_rail(untried, queue.next_rail_);
    untried &= ~rail_bit(rail);
    queue.next_rail_ = rail + 1;
    const Posted posted =
        transport.send(Role::control, {.rail = rail,
                                       .destination = *peer.paths[rail].control,
                                       .bytes = packet.buffer.first(packet.size),
                                       .memory = pool_.memory(),
                                       .immediate = wire::PacketImmediate{}.pack(),
                                       .operation = packet});
    if (posted.accepted) {
      pool_.posted(packet, rail);
      packet.unlist();
      queue.in_flight_.push_back(packet);
      return true;
    }
    if (!posted.fault) continue;
    if (resends_) peer.on_retryable_fault(rail, posted.fault);
    unfaulted &= ~rail_bit(rail);
    if (unfaulted != 0) continue;
    on_refused_by_all_rails(packet, posted.fault);
    return false;
  }
  queue.unposted_.ensure_listed(packet);
  return false;
}

}  // namespace weft::engine
