#include "engine/peer/control_queue.h"

namespace weft::engine {

void Outbox::add_notices(Link& link, wire::Writer& packet) {
  while (!link.notices.empty() && link.notices.front().size() <= packet.room()) {
    packet.put_bytes(link.notices.front());
    link.notices.pop_front();
    ++link.notices_taken;
  }
}

void Outbox::on_trouble(Packet& packet, Fault fault) {
  Link& link = *packet.link;
  if (packet.abandoned) {
    packet.abandoned = false;
    --link.routes[packet.rail].abandoned;
    pool_.release(packet);
  } else if (fails_over_) {
    link.note_setback(packet.rail, fault);
    link.count(&stats::Traffic::retries, packet.rail);
    packet.unlist();
    link.resting.push_back(packet);
  } else {
    release(packet);
    link.lose(fault);
  }
}

void Outbox::on_refusal(Packet& packet, Fault fault) {
  Link& link = *packet.link;
  link.unposted.ensure_listed(packet);
  if (fails_over_) return link.resting.take_all(link.unposted);
  discard(link);
  link.lose(fault);
}

void Outbox::rescue(Link& link) {
  link.unposted.take_all(link.resting);
  for (Packet& stuck : link.in_flight) {
    if (has_rail(link.health.usable, stuck.rail) || pool_.empty()) continue;
    Packet& copy = pool_.copy_of(stuck);
    copy.first_notice = stuck.first_notice;
    copy.has_notices = stuck.has_notices;
    link.unposted.push_back(copy);
    stuck.unlist();
    stuck.abandoned = true;
    link.count(&stats::Traffic::retries, stuck.rail);
    ++link.routes[stuck.rail].abandoned;
  }
  link.wake();
}

void Outbox::discard(Link& link) {
  link.notices_taken += link.notices.size();
  link.notices.clear();
  link.unposted.take_all(link.resting);
  for (Packet& packet : link.unposted) release(packet);
}

}  // namespace weft::engine
