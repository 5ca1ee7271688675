// How the tagged protocol queues a message, and posts and completes its receive.
#include "engine/p2p/tagged_protocol.h"

#include "engine/p2p/receiver_impl.h"
#include "engine/p2p/sender_impl.h"

namespace weft::engine {
namespace {

constexpr Match match_of(RemoteAddr base, std::uint32_t low_half) {
  return Match{static_cast<std::uint64_t>(base + low_half)};
}

// A tagged receive is posted before its message's size is known, so a message cannot be striped.
// Entries use the rails in turn instead.
unsigned rail_of_entry(std::uint32_t entry, const Peer& peer) { return entry % peer.rails.count(); }

}  // namespace

Send& TaggedProtocol::queue_message(Sender& sender, Buffer buffer, GrantRecord* grant, bool by_tag,
                                    const Memory& scratch) {
  const bool empty = buffer.bytes.empty();
  Send& send = grant ? sender.start(buffer, 1) : sender.start_eager(buffer, nullptr);
  send.rails = 0;
  Stripe& stripe = sender.make_stripe(send, empty ? scratch.bytes.first(0) : buffer.bytes,
                                      empty ? scratch : *buffer.memory,
                                      grant ? rail_of_entry(grant->frame.entry, sender.peer) : 0);
  stripe.match = match_of(sender.grants.address(),
                          by_tag ? static_cast<std::uint32_t>(buffer.tag) : grant->frame.entry);
  stripe.immediate = grant ? 0 : kSentEagerly;
  stripe.ingress_epoch = grant ? grant->frame.ingress_epoch : sender.grants.ingress_epoch();
  sender.waiting.push_back(stripe);
  if (grant) sender.grants.spend(*grant);
  return send;
}

void TaggedProtocol::on_entry_opened(Receiver& receiver, std::uint32_t number, std::int32_t tag) {
  RecvEntry& entry = receiver.entry(number);
  entry.ingress_epoch = receiver.ingress_.peers.ingress_epoch();
  IngressOp& op =
      receiver.ingress_queue_.add(IngressOp::Purpose::tagged_receive,
                                  rail_of_entry(number, receiver.peer), entry.bytes, entry.memory);
  op.entry = number;
  const bool by_tag = matches_by_tag(receiver.ingress_.capabilities, receiver.peer);
  op.match = match_of(receiver.tagged_base_, by_tag ? static_cast<std::uint32_t>(tag) : number);
}

void TaggedProtocol::on_receive_completed(Receiver& receiver, const IngressOp& op,
                                          const Completion& completion) {
  if (completion.length > op.bytes.size()) {
    return receiver.fail(errors::oversized(completion.length, op.bytes.size()),
                         wire::Close::Reason::oversized);
  }
  if (completion.fault)
    return receiver.fail(errors::receive_failed(op.rail, op.bytes.size(), completion.fault));
  if (completion.immediate == kSentEagerly) {
    ++receiver.counters.eager;
    receiver.eager_.repay();
  }
  ++receiver.counters.messages;
  receiver.note_arrival(op.entry, op.rail, completion.length);
  receiver.fill(op.entry);
}

}  // namespace weft::engine
