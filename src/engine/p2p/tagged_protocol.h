// The protocol for NICs without RDMA writes. The receiver posts a tagged receive for each entry,
// and the sender sends the whole message as one tagged message. The match bits name the connection
// in their upper half, and either the entry or NCCL's tag in their lower half.
#pragma once

#include <cstdint>

#include "engine/p2p/egress.h"
#include "engine/p2p/receiver.h"
#include "engine/p2p/transfer_errors.h"

namespace weft::engine {

class TaggedProtocol {
 public:
  // Starts a message as one stripe. `grant` is null if the message has none yet, in which case it
  // spends an eager credit if it can. Returns null if the message must wait.
  template <Transport T>
  [[gnu::noinline]] static Send* start_send(T& transport, Egress& egress, Sender& sender,
                                            Buffer buffer, GrantRecord* grant) {
    const bool by_tag = matches_by_tag(transport.capabilities(), sender.peer);
    if (!grant && !(by_tag && egress.may_send_eagerly(sender, buffer) &&
                    sender.grants.ingress_epoch() == sender.peer.ingress_epoch)) {
      return nullptr;
    }
    Send& send = queue_message(sender, buffer, grant, by_tag, egress.scratch_);
    egress.post_waiting(transport, sender);
    return &send;
  }

  template <Transport T>
  static Posted post_stripe(T& transport, const SendDesc& out, const Stripe& stripe) {
    return transport.send_tagged(out, stripe.match);
  }
  static bool is_eager(const Stripe& stripe) { return stripe.immediate == kSentEagerly; }
  static void on_stripe_posted(Sender& sender, Stripe& stripe) {
    stripe.number = sender.latest_message = ++sender.peer.messages;
  }
  // Runs when closing egress is about to cut a posted message short.
  static void on_stripe_lost(Sender& sender, const Stripe& stripe) {
    fail_later_messages(sender.peer, stripe.number);
  }
  // An eager message waits inside the receiver's ingress endpoint, and is lost if that closes. So
  // the connection fails if a grant shows a new ingress epoch while such a message has no grant.
  static void on_grant(Sender& sender) {
    if (sender.grants.eager_sends_lost()) sender.fail(errors::eager_sends_lost());
  }

  static bool allows_eager(const Capabilities& capabilities, const Peer& peer) {
    return matches_by_tag(capabilities, peer);
  }

  // Queues the tagged receive for a new entry.
  static void on_entry_opened(Receiver& receiver, std::uint32_t number, std::int32_t tag);
  static void on_receive_completed(Receiver& receiver, const IngressOp& op,
                                   const Completion& completion);

  // Puts the upper half of the match bits into the grant's address. No keys follow the frame.
  static std::span<const RemoteKey> address_grant(const Receiver& receiver, const RecvEntry& entry,
                                                  wire::Grant& frame) {
    frame.address = receiver.tagged_base_;
    frame.capacity = static_cast<std::uint32_t>(entry.bytes.size());
    frame.ingress_epoch = entry.ingress_epoch;
    return {};
  }

  // The upper half of the match bits for the receiver with this serial number. A connection's id
  // would not do, because the provider keeps a message that nobody took, and ids are soon reused.
  // The top bit stays clear because some providers reserve it.
  static constexpr RemoteAddr match_base(std::uint32_t serial) {
    return RemoteAddr{std::uint64_t{serial & 0x7FFF'FFFF} << 32};
  }

 private:
  // The immediate of a message that was sent on eager credit. Any other message has zero.
  static constexpr std::uint32_t kSentEagerly = 1;

  // True if messages are matched by NCCL's tag and not by entry, which eager sends need: a message
  // that leaves before its grant knows neither its entry nor that entry's rail. Matching by tag
  // takes a single rail, and a provider that pairs sends and receives in order, as NCCL requires
  // for messages with the same tag.
  static bool matches_by_tag(const Capabilities& capabilities, const Peer& peer) {
    return capabilities.sequenced && peer.rails.count() == 1;
  }
  static Send& queue_message(Sender& sender, Buffer buffer, GrantRecord* grant, bool by_tag,
                             const Memory& scratch);
};

}  // namespace weft::engine
