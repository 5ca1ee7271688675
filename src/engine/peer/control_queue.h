// Turns what links have to say into control packets, and posts them.
#pragma once

#include "engine/peer/packet_pool.h"
#include "engine/peer/peer.h"

namespace weft::engine {

class Outbox {
 public:
  explicit Outbox(Endpoints& endpoints)
      : fails_over_(endpoints.capabilities().fails_over()), pool_(endpoints) {}

  List<Link, Talking>& talking() { return talking_; }

  template <Transport Port>
  void flush(Port& port) {
    for (Link& link : talking_) flush(port, link);
  }

  template <Transport Port>
  [[gnu::flatten, gnu::noinline]] void flush(Port& port, Link& link) {
    while (Packet* packet = link.unposted.empty() ? compose(link) : &link.unposted.front()) {
      if (!post(port, link, *packet)) return;
    }
  }

  void on_completion(Packet& packet, Fault fault) {
    pool_.returned(packet);
    if (fault || packet.abandoned) return on_trouble(packet, fault);
    packet.link->note_success(packet.rail);
    release(packet);
  }

  // Queues again what has failed, and a copy of what is on a rail that is now avoided.
  void rescue(Link& link);

  // Forgets all that the link has not posted.
  void discard(Link& link);

 private:
  static constexpr std::size_t kPacketSize = 1024;
  static constexpr unsigned kPackets = 1024;
  static constexpr unsigned kPacketsPerLink = 8;
  static_assert(sizeof(wire::Hello) + sizeof(wire::Card) <= kPacketSize);

  // Leaves the packet in no list. Null if there is nothing to say, or no room to say it.
  Packet* compose(Link& link) {
    if (link.notices.empty() && (link.speakers.empty() || !link.knows_us)) {
      talking_.remove(link);
      return nullptr;
    }
    // Peers that have stopped keep their packets, and must not come to hold them all.
    if (link.packets >= (pool_.crowded() ? 1 : kPacketsPerLink) || pool_.empty()) return nullptr;

    Packet& packet = pool_.next();
    wire::Writer writer(packet.buffer);
    packet.first_notice = link.notices_taken;
    packet.has_notices = !link.notices.empty();
    if (packet.has_notices) add_notices(link, writer);
    while (link.knows_us && !link.speakers.empty() && link.speakers.front().speak(writer)) {
      link.speakers.pop_front();
    }
    if (writer.size() == 0) return nullptr;

    packet.unlist();
    packet.size = writer.size();
    packet.link = &link;
    ++link.packets;
    link.note_work();
    return &packet;
  }
  static void add_notices(Link& link, wire::Writer& packet);
  void release(Packet& packet) {
    --packet.link->packets;
    pool_.release(packet);
  }
  [[gnu::cold]] void on_trouble(Packet& packet, Fault fault);
  [[gnu::cold]] void on_refusal(Packet& packet, Fault fault);

  // Any rail will do, so one that is down or still connecting holds nothing up.
  template <Transport Port>
  bool post(Port& port, Link& link, Packet& packet) {
    RailMask unfaulted = link.health.usable;
    for (RailMask untried = pool_.with_room(unfaulted); untried != 0;) {
      const unsigned rail = next_rail(untried, link.next_control_rail);
      untried &= ~rail_bit(rail);
      link.next_control_rail = rail + 1;
      const Posted posted = port.send(Role::control, {.rail = rail,
                                                      .peer = *link.routes[rail].control,
                                                      .bytes = packet.buffer.first(packet.size),
                                                      .memory = pool_.memory(),
                                                      .immediate = wire::PacketImmediate{}.pack(),
                                                      .operation = packet});
      if (posted.accepted) {
        pool_.posted(packet, rail);
        packet.unlist();
        link.in_flight.push_back(packet);
        return true;
      }
      if (!posted.fault) continue;
      if (fails_over_) link.note_setback(rail, posted.fault);
      unfaulted &= ~rail_bit(rail);
      if (unfaulted != 0) continue;
      on_refusal(packet, posted.fault);
      return false;
    }
    link.unposted.ensure_listed(packet);
    return false;
  }

  const bool fails_over_;
  PacketPool<Packet, kPackets, kPacketSize> pool_;
  List<Link, Talking> talking_;
};

}  // namespace weft::engine
