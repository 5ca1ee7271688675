// The functions of Sender that run for every message.
#pragma once

#include "engine/p2p/sender.h"
#include "engine/p2p/transfer_errors.h"

namespace weft::engine {

// What a stripe adds to SenderPools::load.
inline std::uint64_t load_of(const Stripe& stripe) { return stripe.source.size() + 1; }

inline void Sender::on_grant(const wire::Grant& grant, std::span<const RemoteKey> keys) {
  set_gate(gate::kNoPlainSend);
  allow_epoch(grant.ingress_epoch);
  if (!grants.add(grant, keys)) fail(errors::too_many_grants());
}

inline void Sender::enqueue(Stripe& stripe, unsigned rail) {
  peer.rails.on_stripe_queued(rail, stripe.source.size(), pools_.passes);
  stripe.rail = static_cast<std::uint8_t>(rail);
}

inline void Sender::dequeue(const Stripe& stripe) {
  peer.rails.on_stripe_dequeued(stripe.rail, stripe.source.size(), pools_.passes);
}

inline Stripe& Sender::make_stripe(Send& send, std::span<const std::byte> source,
                                   const Memory& memory, unsigned rail) {
  Stripe& stripe = stripes_.take();
  stripe.send = &send;
  stripe.sender = this;
  stripe.source = source;
  stripe.memory = &memory;
  pools_.load += load_of(stripe);
  enqueue(stripe, rail);
  return stripe;
}

inline void Sender::release(Stripe& stripe) {
  assert(pools_.load >= load_of(stripe));
  pools_.load -= load_of(stripe);
  stripes_.give_back(stripe);
}

template <bool kPlain>
Send& Sender::start(const Buffer& buffer, unsigned transfers) {
  Send& send = sends_.take();
  send.connection = this;
  send.pending = transfers;
  send.count = 1;
  send.sizes[0] = static_cast<std::uint32_t>(buffer.bytes.size());
  if (counters.messages >= next_timing_) [[unlikely]]
    start_timing(send);
  ++counters.messages;
  requests_.push_back(send);
  ++request_count_;
  if (SenderTracer* traced = kPlain ? nullptr : tracer.get()) {
    send.watched = true;
    traced->accepted(*this, buffer.tag, buffer.bytes.size(), *send.trace_state.get());
  }
  return send;
}

inline Send& Sender::start_eager(const Buffer& buffer, GrantRecord* grant) {
  grant ? grants.spend_on_packet(*grant) : grants.sent_eager(buffer.tag);
  ++counters.eager;
  return start(buffer, 1);
}

inline void Sender::finish_transfer(Send& send, unsigned rail) {
  assert(send.pending > 0);
  if (--send.pending == 0 && send.watched) on_finished(send, rail);
}

inline void Sender::on_posted(Stripe& stripe, unsigned rail) {
  assert(stripe.rail == rail);
  posted.push_back(stripe);
  ++pools_.posted[rail];
  peer.rails.on_stripe_posted(rail);
}

// Stops counting a stripe as held by the provider.
inline void Sender::on_returned(const Stripe& stripe) {
  assert(pools_.posted[stripe.rail] > 0);
  --pools_.posted[stripe.rail];
  if (stripe.send) peer.rails.on_stripe_unposted(stripe.rail);
}

// The counts change together, and before the rarer calls, so that the rail's are looked up once.
inline void Sender::finish_stripe(Stripe& stripe) {
  const unsigned rail = stripe.rail;
  const std::size_t size = stripe.source.size();
  Send& send = *stripe.send;
  RailSet& rails = peer.rails;
  SenderPools& pools = pools_;
  assert(pools.posted[rail] > 0);
  --pools.posted[rail];
  rails.on_stripe_delivered(rail, size);
  rails.on_stripe_unposted(rail);
  rails.on_stripe_dequeued(rail, size, pools.passes);
  // End the stripe's trace range first, because finish_transfer() may end the send's range, which
  // encloses it.
  if (trace::Range* range = stripe.range.get()) range->end();
  release(stripe);
  finish_transfer(send, rail);
}

inline void Sender::release(Send& send) {
  if (send.staged) {
    send.released = true;
  } else {
    discard(send);
  }
}

inline void Sender::discard(Send& send) {
  assert(request_count_ > 0);
  --request_count_;
  sends_.give_back(send);
}

}  // namespace weft::engine
