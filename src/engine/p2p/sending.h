// What a Sender does for every message. It is inline, so that each of NCCL's calls compiles to one
// function.
#pragma once

#include "engine/p2p/errors.h"
#include "engine/p2p/sender.h"
#include "engine/p2p/striping.h"

namespace weft::engine {

inline void Sender::enqueue(Stripe& stripe, unsigned rail) {
  Route& route = link.routes[rail];
  ++route.transfers;
  if (route.queued_bytes == 0 && !stripe.source.empty()) route.pace.busy_sweeps -= pools_.sweeps;
  route.queued_bytes += stripe.source.size();
  stripe.rail = static_cast<std::uint8_t>(rail);
}

inline void Sender::dequeue(const Stripe& stripe) {
  Route& route = link.routes[stripe.rail];
  --route.transfers;
  route.queued_bytes -= stripe.source.size();
  if (route.queued_bytes == 0 && !stripe.source.empty()) route.pace.busy_sweeps += pools_.sweeps;
}

inline Stripe& Sender::make_stripe(Send& send, std::span<const std::byte> source,
                                   const Memory& memory, unsigned rail) {
  ++pools_.stripes_out;
  Stripe& stripe = stripes_.take();
  stripe.send = &send;
  stripe.sender = this;
  stripe.source = source;
  stripe.memory = &memory;
  enqueue(stripe, rail);
  return stripe;
}

inline void Sender::release(Stripe& stripe) {
  --pools_.stripes_out;
  stripes_.give_back(stripe);
}

inline Send& Sender::start(const Buffer& buffer, unsigned transfers) {
  Send& send = sends_.take();
  send.connection = this;
  send.pending = transfers;
  send.count = 1;
  send.sizes[0] = static_cast<std::uint32_t>(buffer.bytes.size());
  if (counters.messages >= next_timing_) start_timing(send);
  ++counters.messages;
  requests_.push_back(send);
  ++request_count_;
  if (SenderTimeline* traced = timeline.get())
    traced->accepted(*this, buffer.tag, buffer.bytes.size(), *send.notes.get());
  return send;
}

inline Send& Sender::start_eager(const Buffer& buffer, Grant* grant) {
  grant ? grants.spend_on_packet(*grant) : grants.sent_eager(buffer.tag);
  ++counters.eager;
  return start(buffer, 1);
}

inline void Sender::finish_transfer(Send& send, unsigned rail) {
  if (--send.pending > 0) return;
  if (&send == timed_) stop_timing(rail);
  if (RequestNotes* notes = send.notes.get()) SenderTimeline::finished(*notes);
}

inline void Sender::finish_stripe(Stripe& stripe) {
  if (trace::Range* range = stripe.range.get()) range->end();  // Within its send's.
  finish_transfer(*stripe.send, stripe.rail);
  dequeue(stripe);
  release(stripe);
}

inline void Sender::release_posted(Stripe& stripe) {
  if (!stripe.send) {
    --link.routes[stripe.rail].abandoned;
    release(stripe);
    return stripes_.shrink();
  }
  if (trace::Range* range = stripe.range.get()) range->end();
  dequeue(stripe);
  release(stripe);
}

inline void Sender::release(Send& send) {
  if (send.grant) grants.forget(*send.grant);
  --request_count_;
  sends_.give_back(send);
}

template <class Offer>
Send* Sender::start_write(const Buffer& buffer, Grant& grant, std::uint32_t stripe_min,
                          const Memory& scratch, Offer offer) {
  // An empty message still needs a valid region at each end, and NCCL may have given none.
  const bool empty = buffer.bytes.empty();
  const Memory& memory = empty ? scratch : *buffer.memory;
  const std::span<const std::byte> source = empty ? scratch.bytes.first(0) : buffer.bytes;
  if (empty) aim_at_scratch(grant);
  RailMask rails = grant.rails & memory.rails & link.health.usable;
  if (rails == 0) rails = last_resort(grant.rails & memory.rails);
  if (rails == 0) return nullptr;

  const RemoteSpan target{grant.frame.address, static_cast<std::uint32_t>(source.size())};
  const unsigned count = stripe_count(target.size, stripe_min, rails);
  Send& send = start(buffer, count);
  send.grant = &grant;
  grants.spend_on_write(grant, {target.size, static_cast<std::uint8_t>((1U << count) - 1)});
  link.note_work();
  const auto add = [&](unsigned index, std::uint32_t begin, Cut piece, bool last) {
    Stripe& stripe =
        make_stripe(send, source.subspan(begin, piece.end - begin), memory, piece.rail);
    stripe.target = target.slice(begin, piece.end - begin).start;
    stripe.immediate =
        wire::WriteImmediate{.connection = peer_id,
                             .generation = peer_generation,
                             .entry = grant.frame.entry & wire::WriteImmediate::Entry::max,
                             .stripe = index,
                             .last = last}
            .pack();
    stripe.ingress_epoch = grant.frame.ingress_epoch;
    offer(stripe);
  };
  if (count == 1) {
    add(0, 0, {pick_rail(link, rails, target.size), target.size}, true);
    return &send;
  }
  std::array<Cut, kMaxRails> cuts;
  cut(link, rails, target, std::span(cuts).first(count));
  for (std::uint32_t index = 0, begin = 0; index < count; begin = cuts[index++].end) {
    add(index, begin, cuts[index], index + 1 == count);
  }
  return &send;
}

}  // namespace weft::engine
