// Turns what links have to say into control packets, and posts them.
#pragma once

#include <array>

#include "link/link.h"

namespace weft::link {

class Outbox {
 public:
  explicit Outbox(port::Endpoints& endpoints);

  List<Link, Talking>& talking() { return talking_; }

  template <port::Port Port>
  void flush(Port& port) {
    for (Link& link : talking_) flush(port, link);
  }

  template <port::Port Port>
  void flush(Port& port, Link& link) {
    while (link.unposted || compose(link)) {
      if (!post(port, link)) return;
    }
  }

  void on_completion(Packet& packet, Fault fault);

  // Forgets all that the link has not posted.
  void discard(Link& link);

 private:
  static constexpr std::size_t kPacketSize = 1024;
  static constexpr unsigned kPackets = 256;
  static constexpr unsigned kPacketsPerLink = 8;
  static_assert(sizeof(wire::Hello) + sizeof(wire::Card) <= kPacketSize);

  bool compose(Link& link);
  void release(Packet& packet);

  // Any rail will do, so one that is down or still connecting holds nothing up.
  template <port::Port Port>
  bool post(Port& port, Link& link) {
    Packet& packet = *link.unposted;
    unsigned faults = 0;
    for (unsigned tries = 0; tries < link.rails; ++tries) {
      if (link.next_control_rail >= link.rails) link.next_control_rail = 0;
      const unsigned rail = link.next_control_rail++;
      const port::Posted posted =
          port.send(port::Role::control, {.rail = rail,
                                          .peer = *link.routes[rail].control,
                                          .bytes = packet.buffer.first(packet.size),
                                          .memory = memory_,
                                          .immediate = wire::PacketImmediate{}.pack(),
                                          .operation = packet});
      if (posted.accepted) {
        link.unposted = nullptr;
        link.in_flight.push_back(packet);
        return true;
      }
      if (posted.fault && ++faults == link.rails) {
        discard(link);
        link.lose(posted.fault);
      }
    }
    return false;
  }

  const port::Memory& memory_;
  std::array<Packet, kPackets> packets_;
  List<Packet> free_;
  List<Link, Talking> talking_;
};

}  // namespace weft::link
