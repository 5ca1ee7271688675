// Posts the stripes and eager packets of all a worker's senders, and handles their completions.
// egress_impl.h defines the functions that run for every message.
#pragma once

#include "engine/connection/table.h"
#include "engine/p2p/eager_tx.h"
#include "engine/p2p/protocol.h"
#include "engine/p2p/sender.h"
#include "engine/p2p/striping.h"

namespace weft::engine {

class Egress {
 public:
  Egress(Endpoints& endpoints, SenderPools& pools, const Memory& scratch, std::uint32_t eager_max,
         StripeSizes stripe_sizes, std::uint32_t max_message);

  // Starts to send a message. Null if the message must wait, or if the connection has failed.
  template <Transport T>
  Send* start(T& transport, Sender& sender, const Buffer& buffer);
  // Does what start() would, for a small message that is written whole under a mailed or standing
  // grant. Otherwise it changes nothing and gives null. The sender's gate must be open, and the
  // buffer must have a registration.
  template <Transport T>
  Send* start_plainly(T& transport, Sender& sender, const Buffer& buffer);
  // Starts the writes of an RMA operation, for which the origin has just issued itself a grant.
  // Null if the connection has failed.
  template <Transport T>
  Send* start_put(T& transport, Sender& origin, const Buffer& buffer, std::uint8_t action_code);

  bool has_waiting() const { return !pools_.blocked.empty() || eager_.has_unposted(); }
  // True if the peer has used up its share of a send queue, and no stripe has had to wait yet.
  bool is_filling_up(const Peer& peer) const {
    return !has_share(peer, peer.rails.latest_pick()) && pools_.blocked.empty();
  }
  // Posts the stripes and eager packets that could not be posted before.
  template <Transport T>
  void retry(T& transport);

  void on_completion(Stripe& stripe, Fault fault);
  void on_completion(EagerPacket& packet, Fault fault);

  // Reacts to a fault or a change in the peer's usable rails. Eager packets are sent again, and a
  // sender gives up the stripes that it has posted on a rail that is down, or fails if either end
  // cannot retransmit.
  void reroute(Peer& peer);
  // Stops waiting for the sender's completions on unusable rails, and after the grace period on any
  // rail. Call it only when the receiver has closed with every message, so that nothing but those
  // completions can be missing.
  void assume_delivered(Sender& sender);
  EagerTx& eager() { return eager_; }

  // Fails the senders that will lose a message and cannot retransmit it. Call it just before
  // closing these rails' egress endpoints.
  void before_close(const ConnectionTable& senders, RailMask rails);
  // Deals with the stripes and eager packets that closing egress on these rails has cut short. Call
  // it once the closed endpoints' completions have been drained, and again for a rail whose closure
  // stops being pending.
  void after_close(const ConnectionTable& senders, RailMask rails, const Unclosed& left);

 private:
  friend class TaggedProtocol;
  friend class WriteProtocol;

  // True if the message is small enough, and the sender has the credit, to go without a grant. A
  // message from a bound ring does better to wait for its standing grant.
  bool may_send_eagerly(const Sender& sender, const Buffer& buffer) const {
    return buffer.bytes.size() <= eager_max_ && eager_max_ != 0 &&
           sender.grants.has_eager_credit() && sender.peer.address_acked &&
           !(sender.grants.rings().any() && sender.grants.rings().place_of(buffer));
  }
  // How many stripes the next message is cut into.
  unsigned stripe_count(std::uint32_t size, RailMask rails) const {
    return stripe_sizes_.count(size, rails, pools_.load);
  }
  // True if the peer may have another stripe in the rail's send queue, which all peers share. A
  // paused peer never completes its stripes, so each peer gets at most a quarter of what is free.
  bool has_share(const Peer& peer, unsigned rail) const {
    return 4 * peer.rails.posted(rail) + pools_.posted[rail] < send_depth_;
  }

  template <Transport T>
  [[gnu::noinline]] void post_waiting(T& transport, Peer& peer);
  template <Transport T>
  [[gnu::noinline]] RailMask post_waiting(T& transport, Sender& sender, RailMask full_rails = 0);
  template <class P, Transport T>
  bool post(T& transport, Sender& sender, Stripe& stripe);
  template <Transport T>
  [[gnu::flatten, gnu::noinline]] Send* start_in_ring(T& transport, Sender& sender, Buffer buffer);
  template <Transport T>
  Send& write_whole(T& transport, Sender& sender, const Buffer& buffer, const BoundRings::Slot& to,
                    std::uint32_t immediate, unsigned rail);
  unsigned choose_rail(Peer& peer, RailMask rails, std::size_t size);
  [[gnu::cold]] void queue_refused(Stripe& stripe, Fault fault);

  [[gnu::cold]] bool recover_from(const Stripe& stripe, Fault fault);
  [[gnu::cold]] void on_refusal(Stripe& stripe, Fault fault);
  [[gnu::cold]] void on_failed_or_abandoned(Stripe& stripe, Fault fault);

  const Endpoints& endpoints_;
  SenderPools& pools_;
  const Memory& scratch_;
  const Protocol protocol_;
  // True if a small message goes in an eager packet even when it has a grant, because a libfabric
  // send is cheaper than a write on this transport.
  const bool prefers_packets_;
  const std::uint32_t eager_max_;
  const StripeSizes stripe_sizes_;
  const std::uint32_t largest_whole_;  // The largest message that is never cut into stripes.
  const unsigned send_depth_;
  // The rails whose egress is between before_close() and after_close(). Faults on them come from
  // the close itself.
  RailMask closing_ = 0;
  EagerTx eager_;
};

}  // namespace weft::engine
