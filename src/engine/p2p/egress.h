// Posts the stripes and eager packets of all a worker's senders, and handles their completions.
// egress_impl.h defines the functions that run for every message.
#pragma once

#include "engine/connection/table.h"
#include "engine/p2p/eager_tx.h"
#include "engine/p2p/protocol.h"
#include "engine/p2p/sender.h"

namespace weft::engine {

class Egress {
 public:
  Egress(Endpoints& endpoints, const Memory& scratch, std::uint32_t eager_max,
         std::uint32_t stripe_min);

  // Starts to send a message. Null if the message must wait, or if the connection has failed.
  template <Transport T>
  Send* start(T& transport, Sender& sender, const Buffer& buffer);
  // Starts the writes of an RMA operation, for which the origin has just issued itself a grant.
  // Null if the connection has failed.
  template <Transport T>
  Send* start_put(T& transport, Sender& origin, const Buffer& buffer, std::uint8_t action_code);

  // Posts the stripes and eager packets that could not be posted before.
  template <Transport T>
  void retry(T& transport);
  // Has the next retry() post the sender's waiting stripes, such as those to be retransmitted.
  void resume(Sender& sender) {
    if (!sender.waiting.empty()) blocked_.ensure_listed(sender);
  }

  void on_completion(Stripe& stripe, Fault fault);
  void on_completion(EagerPacket& packet, Fault fault);

  // Reacts to a fault or a change in the peer's usable rails. Eager packets are sent again, and a
  // sender with a stripe posted on a rail that is down asks the peer for a fence, or fails if
  // either end cannot retransmit.
  void reroute(Peer& peer);
  // Fails each of the peer's senders that has a stripe awaiting an ArrivalReport. Called when every
  // rail to the peer keeps failing, so that the report may never come.
  static void give_up(Peer& peer, Fault fault);

  // Stops waiting for the sender's completions on unusable rails, and after the grace period on any
  // rail. Call it only when the receiver has closed with every message, so that nothing but those
  // completions can be missing.
  void assume_delivered(Sender& sender);
  // Detaches a closing sender from its eager packets, which the provider may hold for longer.
  void disown_eager(const Sender& sender) { eager_.disown(sender); }

  // Fails the senders that will lose a message and cannot retransmit it. Call it just before
  // closing the egress endpoints.
  void before_close(const ConnectionTable& senders);
  // Queues again, or frees, the eager packets that closing egress has cut short. Call it once the
  // closed endpoints' completions have been drained.
  void after_close();

 private:
  friend class TaggedProtocol;
  friend class WriteProtocol;

  // True if the message is small enough, and the sender has the credit, to go without a grant.
  bool may_send_eagerly(const Sender& sender, const Buffer& buffer) const {
    return buffer.bytes.size() <= eager_max_ && eager_max_ != 0 &&
           sender.grants.has_eager_credit() && sender.peer.address_acked;
  }
  template <Transport T>
  [[gnu::noinline]] void post_waiting(T& transport, Sender& sender);
  template <class P, Transport T>
  bool post(T& transport, Sender& sender, Stripe& stripe);

  [[gnu::cold]] bool recover_from(const Stripe& stripe, Fault fault);
  [[gnu::cold]] void on_refusal(Stripe& stripe, Fault fault);
  void check_for_stripe_without_rail(Sender& sender);

  const Endpoints& endpoints_;
  const Memory& scratch_;
  const Protocol protocol_;
  // True if a small message goes in an eager packet even when it has a grant, because a libfabric
  // send is cheaper than a write on this transport.
  const bool prefers_packets_;
  const std::uint32_t eager_max_;
  const std::uint32_t stripe_min_;
  // True from before_close() to after_close(). Faults in that time come from the close itself.
  bool closing_ = false;
  EagerTx eager_;
  List<Sender, Blocked> blocked_;  // The senders whose `waiting` lists retry() should post.
};

}  // namespace weft::engine
