#include "engine/p2p/timeline.h"

#include <utility>

#include "engine/connection/timeline.h"

namespace weft::engine {
namespace {

trace::Transfer transfer(const Connection& connection, Label label, std::size_t bytes) {
  const bool tagged = connection.link.directory.capabilities().tagged;
  return {.end = end_of(connection),
          .sequence = label.sequence,
          .bytes = bytes,
          .tag = label.tag,
          .protocol = std::string_view(connection.member ? "rma"
                                       : tagged          ? "tagged"
                                                         : "rdma")};
}

trace::Part part(const Connection& connection, Label label, unsigned rail, std::size_t bytes) {
  return {.of = transfer(connection, label, bytes),
          .on = rail_of(connection.link.directory.capabilities(), rail)};
}

}  // namespace

unsigned TagCounts::slot_of(std::int32_t tag) {
  for (unsigned slot = 0; slot < used_; ++slot) {
    if (next_[slot].tag == tag) return slot;
  }
  if (used_ == kTracedTags) return kTracedTags;
  next_[used_] = {.sequence = 0, .tag = tag};
  return used_++;
}

Label TagCounts::next(std::int32_t tag) {
  const unsigned slot = slot_of(tag);
  return slot < kTracedTags ? next_[slot] : Label{.sequence = -1, .tag = tag};
}

Label TagCounts::take(std::int32_t tag) {
  const Label label = next(tag);
  if (label.sequence >= 0) ++next_[slot_of(tag)].sequence;
  return label;
}

void mark_abandoned(const Connection& connection, Label label) {
  trace::mark(trace::Abandon{transfer(connection, label, 0)});
}

void mark_arrival(const Connection& connection, Label label, unsigned rail, std::size_t bytes) {
  trace::mark(trace::Arrival{part(connection, label, rail, bytes)});
}

void SenderTimeline::closed(const Connection& sender) {
  stall_.end();
  for (Offer& offer : offers_) {
    if (offer.waits_for != Reason::none) mark_abandoned(sender, offer.label);
    offer.wait.end();
    offer.whole.end();
  }
}

void SenderTimeline::refused(const Connection& sender, std::int32_t tag, std::size_t bytes,
                             bool has_room) {
  const unsigned slot = counts_.slot_of(tag);
  const Reason reason = has_room ? Reason::grant : Reason::room;
  if (slot == kTracedTags || offers_[slot].waits_for == reason) return;
  Offer& offer = offers_[slot];
  offer.label = counts_.next(tag);
  const trace::Transfer offered = transfer(sender, offer.label, bytes);
  if (std::exchange(offer.waits_for, reason) == Reason::none)
    offer.whole.begin(trace::Send{offered});
  offer.wait.end();
  if (has_room) {
    offer.wait.begin(trace::WaitForGrant{offered});
  } else {
    offer.wait.begin(trace::BackPressure{offered});
  }
}

void SenderTimeline::accepted(const Connection& sender, std::int32_t tag, std::size_t bytes,
                              RequestNotes& send) {
  const unsigned slot = counts_.slot_of(tag);
  Offer offer = slot < kTracedTags ? std::exchange(offers_[slot], {}) : Offer{};
  send = {.label = counts_.take(tag), .whole = offer.whole};
  const trace::Transfer sent = transfer(sender, send.label, bytes);
  if (offer.waits_for == Reason::none) send.whole.begin(trace::Send{sent});
  offer.wait.end();
  send.wire.begin(trace::Wire{sent});
}

void SenderTimeline::stalled(const Connection& sender, const RequestNotes& send,
                             std::size_t bytes) {
  if (std::exchange(stalled_, true)) return;
  stall_.begin(trace::BackPressure{transfer(sender, send.label, bytes)});
}

void SenderTimeline::resumed() {
  if (std::exchange(stalled_, false)) stall_.end();
}

void SenderTimeline::part_posted(const Connection& sender, const RequestNotes& send, unsigned rail,
                                 std::size_t bytes, bool eager, trace::Range& range) {
  if (eager) {
    range.begin(trace::Eager{part(sender, send.label, rail, bytes)});
  } else {
    range.begin(trace::Stripe{part(sender, send.label, rail, bytes)});
  }
}

void SenderTimeline::finished(RequestNotes& send) {
  send.packet.end();
  send.wire.end();
  send.whole.end();
}

void ReceiverTimeline::refused(const Connection& receiver, std::int32_t tag, std::size_t capacity) {
  if (std::exchange(refused_, true)) return;
  refusal_.begin(trace::BackPressure{transfer(receiver, counts_.next(tag), capacity)});
}

void ReceiverTimeline::posted(const Connection& receiver, std::int32_t tag, std::size_t capacity,
                              EntryNotes& entry) {
  if (std::exchange(refused_, false)) refusal_.end();
  entry.label = counts_.take(tag);
  entry.whole.begin(trace::Recv{transfer(receiver, entry.label, capacity)});
}

void ReceiverTimeline::flush_posted(const Connection& receiver, RequestNotes& flush) const {
  flush.whole.begin(trace::Flush{transfer(receiver, latest_, 0)});
}

}  // namespace weft::engine
