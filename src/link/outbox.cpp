#include "link/outbox.h"

#include <utility>

namespace weft::link {

Outbox::Outbox(port::Endpoints& endpoints) : memory_(endpoints.allocate(kPackets * kPacketSize)) {
  for (unsigned i = 0; i < kPackets; ++i) {
    packets_[i].buffer = memory_.bytes.subspan(i * kPacketSize, kPacketSize);
    free_.push_back(packets_[i]);
  }
}

bool Outbox::compose(Link& link) {
  if (link.notices.empty() && (link.speakers.empty() || !link.knows_us)) {
    talking_.remove(link);
    return false;
  }
  if (link.packets == kPacketsPerLink || free_.empty()) return false;

  Packet& packet = free_.front();
  wire::Writer writer(packet.buffer);
  packet.first_notice = link.notices_taken;
  packet.has_notices = !link.notices.empty();
  while (!link.notices.empty() && link.notices.front().size() <= writer.room()) {
    writer.put_bytes(link.notices.front());
    link.notices.pop_front();
    ++link.notices_taken;
  }
  while (link.knows_us && !link.speakers.empty() && link.speakers.front().speak(writer)) {
    link.speakers.pop_front();
  }
  if (writer.size() == 0) return false;

  free_.remove(packet);
  packet.size = writer.size();
  packet.link = &link;
  link.unposted = &packet;
  ++link.packets;
  return true;
}

void Outbox::on_completion(Packet& packet, Fault fault) {
  release(packet);
  if (fault) packet.link->lose(fault);
}

void Outbox::discard(Link& link) {
  link.notices_taken += link.notices.size();
  link.notices.clear();
  if (Packet* packet = std::exchange(link.unposted, nullptr)) release(*packet);
}

void Outbox::release(Packet& packet) {
  packet.unlist();
  --packet.link->packets;
  free_.push_front(packet);
}

}  // namespace weft::link
