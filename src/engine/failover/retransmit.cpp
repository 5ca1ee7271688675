// What the two ends of a connection do about a fence. docs/failover.md has the argument.
#include <algorithm>

#include "common/journal.h"
#include "engine/p2p/errors.h"
#include "engine/p2p/receiving.h"
#include "engine/p2p/sending.h"

namespace weft::engine {
namespace {

std::uint8_t bit_of(const Stripe& stripe) {
  return static_cast<std::uint8_t>(1U << wire::WriteImmediate::unpack(stripe.immediate).stripe);
}

}  // namespace

void Sender::set_aside(Stripe& stripe) {
  if (trace::Range* range = stripe.range.get()) range->end();
  dequeue(stripe);
  stripe.unlist();
  broken.push_back(stripe);
  ++link.broken_stripes;
  ask_for_fence();
}

void Sender::release_broken(Stripe& stripe) {
  --link.broken_stripes;
  release(stripe);
}

void Sender::ask_for_fence() {
  // If the epoch has moved on already, the report is on its way.
  if (failure() || peer_has_all() || ingress_epoch != link.ingress_epoch ||
      link.fence_asked == ingress_epoch) {
    return;
  }
  link.notify(wire::encode(
      wire::Fence{.ingress_epoch = link.ingress_epoch, .worker = link.directory.self()}));
  link.fence_asked = ingress_epoch;
  journal::note(link.name, "asked for a fence of epoch {}", link.ingress_epoch);
}

void Sender::abandon(Stripe& stripe) {
  stripes_.grow();
  if (trace::Range* range = stripe.range.get()) range->end();
  dequeue(stripe);
  ++link.routes[stripe.rail].abandoned;
  stripe.send = nullptr;
}

void Sender::repeat(const Stripe& lost) {
  Stripe& stripe = make_stripe(*lost.send, lost.source, *lost.memory, lost.rail);
  waiting.push_back(stripe);
  stripe.target = lost.target;
  stripe.immediate = lost.immediate;
  link.count(&stats::Traffic::retries, lost.rail);
  lost.send->lost_on |= rail_bit(lost.rail);
  reroute(stripe);
}

// Nothing is posted between our learning of an epoch and its report, so the fence ended it all.
bool Sender::on_report(const wire::Report& report, std::span<const std::uint8_t> arrived) {
  if (!link.repairs || (ingress_epoch && !precedes(*ingress_epoch, report.ingress_epoch)))
    return false;
  if (failure()) return true;

  std::array<std::uint8_t, kMaxEntries> accounted{};  // Arrived, or still ours to send.
  std::ranges::copy(arrived, accounted.begin());
  const auto place_of = [&](const Stripe& stripe) {
    return stripe.send->grant->frame.entry - report.first;
  };
  unsigned repeated = 0;
  const auto resolve = [&](const Stripe& stripe) {
    const std::uint32_t place = place_of(stripe);
    if (place >= arrived.size() || (arrived[place] & bit_of(stripe)) != 0)
      return finish_transfer(*stripe.send);
    repeat(stripe);
    ++repeated;
  };
  stripes_.grow();  // A stripe's repeat is made before it is let go.
  for (Stripe& stripe : posted) {
    if (!stripe.send) continue;
    if (trace::Range* range = stripe.range.get()) range->end();
    resolve(stripe);
    abandon(stripe);
  }
  for (Stripe& stripe : broken) {
    resolve(stripe);
    release_broken(stripe);
  }
  stripes_.shrink();
  ingress_epoch = report.ingress_epoch;

  for (const Stripe& stripe : waiting) {
    if (place_of(stripe) < arrived.size()) accounted[place_of(stripe)] |= bit_of(stripe);
  }
  for (std::uint32_t place = 0; place < arrived.size(); ++place) {
    const std::uint32_t entry = report.first + place;
    vouch(entry, grants.written_to(entry).stripes & ~accounted[place], false);
  }
  if (repeated > 0) {
    link.note_work();
    journal::note(link.name, "repeats {} stripes in epoch {}", repeated, report.ingress_epoch);
  }
  return true;
}

void Sender::vouch(std::uint32_t entry, std::uint8_t placed, bool parting) {
  if (placed == 0) return;
  const Written written = grants.written_to(entry);
  link.notify(wire::encode(wire::Vouch{.placed = placed,
                                       .connection = peer_id,
                                       .nonce = short_nonce(),
                                       .entry = entry,
                                       .size = written.size,
                                       .stripes = written.stripes,
                                       .parting = parting,
                                       .cue = cue_of(entry)}));
}

void Sender::vouch_for_all() {
  if (!link.repairs || failure() || peer_has_all()) return;
  for (std::uint32_t entry = grants.oldest_unretired(); entry != grants.floor(); ++entry) {
    vouch(entry, grants.written_to(entry).stripes, true);
  }
}

void Sender::settle(RailMask rails) {
  for (Stripe& stripe : posted) {
    Send* send = stripe.send;
    if (!send || !has_rail(rails, stripe.rail)) continue;
    abandon(stripe);
    finish_transfer(*send);
  }
  for (Stripe& stripe : broken) {
    finish_transfer(*stripe.send);
    release_broken(stripe);
  }
}

void Receiver::on_ingress_closed() {
  if (link.repairs && !failure()) {
    for (std::uint32_t number = oldest_; number != next_; ++number) entry(number).in_doubt = true;
  } else if (exposes(nullptr)) {
    fenced_ = true;
    fail(errors::endpoints_closed());
  }
}

void Receiver::on_ingress_drained() {
  if (failure()) return errands_.abandon();
  if (!link.repairs) return;
  errands_.requeue();
  for (std::uint32_t number = oldest_; number != next_; ++number) {
    if (precedes(number, oldest_) || !entry(number).looped || !entry(number).request) continue;
    Entry& looped = entry(number);
    if ((looped.arrived & kLoopCompleted) != 0) {
      take_as_placed(number, kLoopArrived);
    } else {
      looped.arrived = 0;
      looped.received = 0;
    }
  }
  report_due_ = true;
  link.ask_to_speak(*this);
}

bool Receiver::report(wire::Writer& packet) {
  const std::uint32_t count = granted_ - oldest_;
  if (packet.room() < sizeof(wire::Report) + count) return false;
  packet.put(wire::Report{.connection = peer_id,
                          .nonce = short_nonce(),
                          .first = oldest_,
                          .count = static_cast<std::uint16_t>(count),
                          .ingress_epoch = ingress_.directory.ingress_epoch()});
  for (std::uint32_t number = oldest_; number != granted_; ++number) {
    packet.put(entry(number).request ? entry(number).arrived : wire::Report::kFilled);
  }
  report_due_ = false;
  return true;
}

void Receiver::on_vouch(const wire::Vouch& vouch) {
  if (failure() || vouch.entry - oldest_ >= granted_ - oldest_) return;
  Entry& vouched = entry(vouch.entry);
  // If no fence has touched the entry, its arrivals are in the queues.
  if (!vouched.request || !vouched.in_doubt) return;
  if (vouched.looped || vouch.size > vouched.bytes.size() || vouch.size < vouched.received ||
      vouch.stripes == 0 || ((vouch.placed | vouched.arrived) & ~vouch.stripes) != 0) {
    return fail(errors::protocol_broken("the peer vouched for more than it was granted"));
  }
  late_arrivals_ |= vouch.parting != 0;
  vouched.size = vouch.size;
  vouched.expected = vouch.stripes;
  take_as_placed(vouch.entry, vouch.placed);
}

void Receiver::take_as_placed(std::uint32_t number, std::uint8_t stripes) {
  Entry& target = entry(number);
  journal::note(link.name, "took entry {} as placed, though an arrival is missing", number);
  target.vouched = true;
  if (target.memory && target.memory->on_gpu) unflushed_ |= first_rails(link.rails);
  count_stripes(number, stripes);
}

}  // namespace weft::engine
