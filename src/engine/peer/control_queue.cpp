// The control queue's rarer work: frames that are queued one by one, and packets that fail.
#include "engine/peer/control_queue.h"

#include "engine/connection/connection_errors.h"
#include "engine/peer/control_queue_impl.h"

namespace weft::engine {

std::uint64_t ControlQueue::PerPeer::push(wire::QueuedFrame frame) {
  frames_.push_back(std::move(frame));
  wake();
  return frames_taken_ + frames_.size() - 1;
}

bool ControlQueue::PerPeer::settled(std::uint64_t ticket) const {
  const auto holds_it_up = [&](const ControlPacket& packet) {
    return packet.has_queued_frames && packet.first_ticket <= ticket;
  };
  return !still_queued(ticket) && !unposted_.find(holds_it_up) && !in_flight_.find(holds_it_up) &&
         !deferred_.find(holds_it_up);
}

bool ControlQueue::PerPeer::all_settled() const {
  return frames_.empty() && (frames_taken_ == 0 || settled(frames_taken_ - 1));
}

RailMask ControlQueue::PerPeer::busy_rails(RailMask usable) const {
  RailMask busy = unposted_.empty() ? 0 : usable;
  for (const ControlPacket& packet : in_flight_) busy |= rail_bit(packet.rail);
  return busy;
}

unsigned ControlQueue::PerPeer::age_packets(bool counts) {
  unsigned oldest = 0;
  for (const List<ControlPacket>* packets : {&unposted_, &in_flight_, &deferred_}) {
    for (ControlPacket& packet : *packets) {
      packet.age = counts ? packet.age + 1 : 0;
      oldest = std::max(oldest, packet.age);
    }
  }
  return oldest;
}

void ControlQueue::add_queued_frames(PerPeer& queue, wire::Writer& packet) {
  while (queue.has_frames() && queue.frames_.front().size() <= packet.room()) {
    packet.put_bytes(queue.frames_.front());
    queue.frames_.pop_front();
    ++queue.frames_taken_;
  }
}

void ControlQueue::on_failed_or_abandoned(ControlPacket& packet, Fault fault) {
  Peer& peer = *packet.peer;
  if (packet.abandoned) {
    packet.abandoned = false;
    peer.rails.on_abandoned_returned(packet.rail);
    pool_.release(packet);
  } else if (resends_) {
    peer.on_retryable_fault(packet.rail, fault);
    peer.count(&stats::Traffic::retries, packet.rail);
    packet.unlist();
    peer.control.deferred_.push_back(packet);
  } else {
    release(packet);
    peer.on_lost(errors::control_lost(fault));
  }
}

void ControlQueue::on_refused_by_all_rails(ControlPacket& packet, Fault fault) {
  Peer& peer = *packet.peer;
  PerPeer& queue = peer.control;
  queue.unposted_.ensure_listed(packet);
  if (resends_) return queue.deferred_.take_all(queue.unposted_);
  discard(peer);
  peer.on_lost(errors::control_lost(fault));
}

void ControlQueue::reroute(Peer& peer) {
  PerPeer& queue = peer.control;
  queue.unposted_.take_all(queue.deferred_);
  for (ControlPacket& stuck : queue.in_flight_) {
    if (has_rail(peer.rails.usable(), stuck.rail) || pool_.empty()) continue;
    ControlPacket& copy = pool_.copy_of(stuck);
    copy.age = stuck.age;
    copy.first_ticket = stuck.first_ticket;
    copy.has_queued_frames = stuck.has_queued_frames;
    queue.unposted_.push_back(copy);
    stuck.unlist();
    stuck.abandoned = true;
    peer.count(&stats::Traffic::retries, stuck.rail);
    peer.rails.on_abandoned(stuck.rail);
  }
  queue.wake();
}

void ControlQueue::discard(Peer& peer) {
  PerPeer& queue = peer.control;
  queue.frames_taken_ += queue.frames_.size();
  queue.frames_.clear();
  queue.unposted_.take_all(queue.deferred_);
  for (ControlPacket& packet : queue.unposted_) release(packet);
}

}  // namespace weft::engine
