#include "engine/peer/keepalive.h"

namespace weft::engine {

Pulses::Pulses(Endpoints& endpoints, wire::WorkerId self, Send send)
    : recovers_(endpoints.capabilities().recovers),
      frames_(endpoints.allocate(kLine)),
      send_(std::move(send)) {
  wire::Writer writer(frames_.bytes);
  writer.put(wire::Pulse{.wants_answer = 0, .worker = self});
  writer.put(wire::Pulse{.wants_answer = 1, .worker = self});
}

void Pulses::ask(Link& link) {
  link.vitals.questions_due = link.health.open;
  retry(link);
}

void Pulses::tell(Link& link, RailMask rails) {
  link.vitals.answers_due |= rails;
  retry(link);
}

void Pulses::retry(Link& link) {
  Vitals& vitals = link.vitals;
  const unsigned due =
      (vitals.questions_due | vitals.answers_due) & ~vitals.in_flight & link.health.open;
  if (due == 0) return;
  if (!vitals.pulses) vitals.pulses = std::make_unique<std::array<Pulse, kMaxRails>>();
  for (unsigned rail = 0; rail < link.rails; ++rail) {
    const unsigned bit = 1U << rail;
    if ((due & bit) == 0) continue;
    Pulse& pulse = (*vitals.pulses)[rail];
    pulse.link = &link;
    pulse.rail = rail;
    const std::size_t offset = (vitals.questions_due & bit) != 0 ? sizeof(wire::Pulse) : 0;
    const Posted posted = send_({.rail = rail,
                                 .peer = *link.routes[rail].control,
                                 .bytes = frames_.bytes.subspan(offset, sizeof(wire::Pulse)),
                                 .memory = frames_,
                                 .immediate = wire::PacketImmediate{}.pack(),
                                 .operation = pulse});
    if (posted.fault) note_fault(link, rail, posted.fault);
    if (!posted.accepted) continue;
    vitals.in_flight |= bit;
    vitals.questions_due &= ~bit;
    vitals.answers_due &= ~bit;
  }
}

void Pulses::on_completion(Pulse& pulse, Fault fault) const {
  pulse.link->vitals.in_flight &= ~rail_bit(pulse.rail);
  if (fault) return note_fault(*pulse.link, pulse.rail, fault);
  pulse.link->note_success(pulse.rail);
}

// It fails nothing: the rail may come back, and the others may work.
void Pulses::note_fault(Link& link, unsigned rail, Fault fault) const {
  link.vitals.fault = fault;
  if (recovers_) link.note_fault(rail, fault);
}

}  // namespace weft::engine
