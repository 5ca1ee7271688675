// Begins and ends the trace ranges of sends, receives and flushes.
#include "engine/p2p/transfer_trace.h"

#include <utility>

#include "engine/connection/trace_names.h"

namespace weft::engine {
namespace {

trace::Transfer transfer(const Connection& connection, Label label, std::size_t bytes) {
  const bool tagged = connection.peer.table.capabilities().tagged;
  return {.end = end_of(connection),
          .sequence = label.sequence,
          .bytes = bytes,
          .tag = label.tag,
          .protocol = std::string_view(connection.is_rma() ? "rma"
                                       : tagged            ? "tagged"
                                                           : "rdma")};
}

trace::Part part(const Connection& connection, Label label, unsigned rail, std::size_t bytes) {
  return {.of = transfer(connection, label, bytes),
          .on = rail_of(connection.peer.table.capabilities(), rail)};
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

void SenderTracer::closed(const Connection& sender) {
  stall_.end();
  for (RefusedSend& refused_send : refused_sends_) {
    if (refused_send.waits_for != Reason::none) mark_abandoned(sender, refused_send.label);
    refused_send.wait.end();
    refused_send.whole.end();
  }
}

void SenderTracer::refused(const Connection& sender, std::int32_t tag, std::size_t bytes,
                           bool has_room) {
  const unsigned slot = counts_.slot_of(tag);
  const Reason reason = has_room ? Reason::grant : Reason::room;
  if (slot == kTracedTags || refused_sends_[slot].waits_for == reason) return;
  RefusedSend& refused_send = refused_sends_[slot];
  refused_send.label = counts_.next(tag);
  const trace::Transfer offered = transfer(sender, refused_send.label, bytes);
  if (std::exchange(refused_send.waits_for, reason) == Reason::none)
    refused_send.whole.begin(trace::Send{offered});
  refused_send.wait.end();
  if (has_room) {
    refused_send.wait.begin(trace::WaitForGrant{offered});
  } else {
    refused_send.wait.begin(trace::BackPressure{offered});
  }
}

void SenderTracer::accepted(const Connection& sender, std::int32_t tag, std::size_t bytes,
                            RequestTrace& send) {
  const unsigned slot = counts_.slot_of(tag);
  RefusedSend refused_send =
      slot < kTracedTags ? std::exchange(refused_sends_[slot], {}) : RefusedSend{};
  send = {.label = counts_.take(tag), .whole = refused_send.whole};
  const trace::Transfer sent = transfer(sender, send.label, bytes);
  if (refused_send.waits_for == Reason::none) send.whole.begin(trace::Send{sent});
  refused_send.wait.end();
  send.wire.begin(trace::Wire{sent});
}

void SenderTracer::stalled(const Connection& sender, const RequestTrace& send, std::size_t bytes) {
  if (std::exchange(stalled_, true)) return;
  stall_.begin(trace::BackPressure{transfer(sender, send.label, bytes)});
}

void SenderTracer::resumed() {
  if (std::exchange(stalled_, false)) stall_.end();
}

void SenderTracer::part_posted(const Connection& sender, const RequestTrace& send, unsigned rail,
                               std::size_t bytes, bool eager, trace::Range& range) {
  if (eager) {
    range.begin(trace::Eager{part(sender, send.label, rail, bytes)});
  } else {
    range.begin(trace::Stripe{part(sender, send.label, rail, bytes)});
  }
}

void SenderTracer::finished(RequestTrace& send) {
  send.packet.end();
  send.wire.end();
  send.whole.end();
}

void ReceiverTracer::refused(const Connection& receiver, std::int32_t tag, std::size_t capacity) {
  if (std::exchange(refused_, true)) return;
  refusal_.begin(trace::BackPressure{transfer(receiver, counts_.next(tag), capacity)});
}

void ReceiverTracer::posted(const Connection& receiver, std::int32_t tag, std::size_t capacity,
                            EntryTrace& entry) {
  if (std::exchange(refused_, false)) refusal_.end();
  entry.label = newest_posted_ = counts_.take(tag);
  entry.whole.begin(trace::Recv{transfer(receiver, entry.label, capacity)});
}

void ReceiverTracer::arrived_early(const Connection& receiver, unsigned ahead, unsigned rail,
                                   std::size_t bytes) const {
  mark_arrival(receiver, {newest_posted_.sequence + 1 + ahead, newest_posted_.tag}, rail, bytes);
}

void ReceiverTracer::flush_posted(const Connection& receiver, RequestTrace& flush) const {
  flush.whole.begin(trace::Flush{transfer(receiver, latest_, 0)});
}

}  // namespace weft::engine
