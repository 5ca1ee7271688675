// The sending end of a connection: its requests, and the stripes that they are cut into.
#pragma once

#include "common/pool.h"
#include "engine/p2p/grants.h"
#include "engine/p2p/protocol.h"
#include "engine/p2p/request.h"

namespace weft::engine {

class Sender;
// Tags Egress's list of the senders that have stripes waiting to be posted.
struct Blocked;

struct Send : Request {
  // The grant that the message is written under. Null for an eager or tagged message.
  GrantRecord* grant = nullptr;
  // How many faults the message's stripes have had.
  unsigned faults = 0;
  // The rails that have lost one of the message's stripes. Retransmissions avoid them.
  RailMask lost_on = 0;
  // When one of the message's stripes was first found to have no working rail. Zero until then.
  Time no_rail_since{};
};

// One write, or one whole tagged message.
struct Stripe : Operation, ListItem<> {
  static constexpr Kind kKind = Kind::stripe;
  Stripe() : Operation(kKind) {}
  // The request that the stripe belongs to. Null once the stripe is abandoned: it can then no
  // longer land, although the provider still holds it.
  Send* send;
  std::span<const std::byte> source;
  const Memory* memory;
  union {
    RemoteAddr target;  // Where a write goes.
    Match match;        // What pairs a tagged message with its receive.
  };
  std::uint32_t immediate;
  // The ingress epoch in the stripe's grant. Without retransmission, the grant is void in any other
  // epoch.
  std::uint16_t ingress_epoch;
  std::uint8_t rail;
  Sender* sender;
  std::uint64_t number;  // For a tagged message, the value of Peer::messages when it was posted.
  // The stripe's trace range, which begins when it is posted.
  [[no_unique_address]] trace::TraceState<trace::Range> range;
};

// The state that all of a worker's senders share.
struct SenderPools {
  const Endpoints& clock;
  // The engine's count of progress passes.
  const std::uint32_t& passes;
  Pool<Send> sends;
  Pool<Stripe> stripes;
  Pool<GrantRecord> grants;
  // How many stripes exist, whether posted or not.
  unsigned stripes_out = 0;
};

class Sender : public Connection, public ListItem<Blocked> {
 public:
  Sender(const Identity& identity, SenderPools& pools, unsigned rails);
  ~Sender() override;

  static bool is_kind(Kind what) { return direction_of(what) == Direction::sending; }

  // True if the connection can take another request.
  bool has_room() const { return request_count_ < kMaxEntries; }

  // Makes the request for an eager message, which spends a credit and also `grant` if that is
  // given.
  Send& start_eager(const Buffer& buffer, GrantRecord* grant);
  // Counts one of the send's stripes or packets as done. `rail` carried it, and is kMaxRails if no
  // completion said so.
  void finish_transfer(Send& send, unsigned rail = kMaxRails);
  // Counts a stripe that has completed without a fault towards its send, and frees it.
  void finish_stripe(Stripe& stripe);
  void drop_waiting();
  // Frees a posted stripe that the provider has given back, without counting it as done.
  void release_posted(Stripe& stripe);
  void release(Send& send);

  // True if stripes may be posted: the peer knows our addresses, and this connection has had the
  // ArrivalReport for the peer's latest fence.
  bool may_write() const {
    return peer.address_acked && (!peer.retransmit_agreed || ingress_epoch == peer.ingress_epoch);
  }
  // The best rails for a stripe. Zero if its buffers are registered only on rails that are down.
  RailMask rails_for(const Stripe& stripe) const;
  // Moves a waiting stripe to the best rail for it. False if there is none.
  bool reroute(Stripe& stripe);

  // Keeps a posted stripe that the provider has given up on, and asks for a fence. The stripe may
  // have landed or may yet land, so only the receiver's ArrivalReport can say whether to send it
  // again.
  void hold_for_report(Stripe& stripe);
  // Asks the peer for a fence, unless one is already under way. Only after a fence can the receiver
  // say for certain which posted stripes have arrived.
  void request_fence();
  // Finishes the stripes that the receiver reports as arrived, and queues the rest again. False if
  // the report is stale.
  bool on_report(const wire::ArrivalReport& report, std::span<const std::uint8_t> arrived);
  // Counts the stripes that are posted on these rails, and all that await an ArrivalReport, as
  // done. Call it only when the receiver has closed with every message.
  void assume_delivered(RailMask rails);
  // Called before an orderly close. Queues a PlacementConfirm for every entry that may be
  // unretired, because a later fence may discard its arrivals when we are no longer here to confirm
  // them.
  void confirm_all_placements();

  // Records, for statistics and traces, that NCCL was told to try this message again later.
  void refuse(const Buffer& buffer) {
    if (refused_at_ != counters.messages) start_waiting(buffer);
    if (SenderTracer* traced = tracer.get())
      traced->refused(*this, buffer.tag, buffer.bytes.size(), has_room());
  }

  bool unfinished() const;
  Wait waits_for() const override;
  std::optional<std::uint32_t> sent_count() const override;
  std::uint32_t received_count() const override { return grants.first_unseen_entry(); }
  bool awaits_recovery() const override { return !may_write() || peer.fence_requested_for; }
  void describe(stats::Device& device, WorkerCounters& totals) const override;

  GrantTable grants;
  List<Stripe> waiting;  // Stripes that the provider has not accepted yet.
  List<Stripe> posted;   // Stripes that the provider holds, and whose memory it may be reading.
  // Stripes that had a fault, or that closing egress cut short, until the receiver's ArrivalReport
  // says whether they arrived.
  List<Stripe> awaiting_report;
  // The value of Peer::messages when we last posted an eager packet or a tagged message.
  std::uint64_t latest_message = 0;
  [[no_unique_address]] trace::TraceState<SenderTracer> tracer;

 protected:
  stats::Pending describe(const Send& send, stats::Work work) const;

 private:
  friend class TaggedProtocol;
  friend class WriteProtocol;

  // The action code that an entry's immediates carried. Only puts have one.
  virtual std::uint8_t action_code_of(std::uint32_t /*entry*/) const { return 0; }
  Send& start(const Buffer& buffer, unsigned transfers);
  void start_waiting(const Buffer& buffer);
  void start_timing(const Send& send);
  void stop_timing(unsigned rail);
  Duration waited(Time now) const;
  // Points the grant of an empty message at the peer's scratch region.
  [[gnu::cold]] void redirect_to_scratch(GrantRecord& grant) const;
  // Chooses rails for buffers that are registered on no usable rail. If it gives none, the
  // connection has failed.
  [[gnu::cold]] RailMask fallback_rails(RailMask registered);
  Stripe& make_stripe(Send& send, std::span<const std::byte> source, const Memory& memory,
                      unsigned rail);
  void enqueue(Stripe& stripe, unsigned rail);
  void dequeue(const Stripe& stripe);
  void release(Stripe& stripe);
  void release_held(Stripe& stripe);
  void abandon(Stripe& stripe);
  void retransmit(const Stripe& lost);
  void confirm_placement(std::uint32_t entry, std::uint8_t placed, bool on_close);

  SenderPools& pools_;
  Pool<Send>::Claim sends_;
  Pool<Stripe>::Claim stripes_;
  List<Send> requests_;
  unsigned request_count_ = 0;
  // The value of counters.messages when NCCL was last told to try a send again. While the two are
  // equal, NCCL is still waiting to send that message, whose size is `refused_bytes_`.
  std::uint64_t refused_at_ = UINT64_MAX;
  std::size_t refused_bytes_ = 0;
  // When NCCL was first told to try its waiting message again. Zero if the reason was our own
  // limit on requests, and not a missing grant.
  Time refused_since_{};

  // The values of counters.messages at which the next latency sample is due, and at which the clock
  // must next be read. The clock is read only for a sample, and for a message that has waited.
  std::uint64_t next_sample_ = 0, next_timing_ = 0;
  // The send whose latency is being measured, if any.
  const Send* timed_ = nullptr;
  Time timed_since_{};
};

inline Sender& sender_of(const Send& send) { return send.connection->as<Sender>(); }

void for_each_sender(Peer& peer, auto visit) {
  for (Connection& connection : peer.connections) {
    if (connection.sending()) visit(connection.as<Sender>());
  }
}

// Fails every sender that has posted a message to this peer after the message with this number,
// which is about to be lost. A provider that keeps messages in order never delivers those that
// follow a lost one, even if their sends have completed. With any other provider it does nothing.
void fail_later_messages(Peer& peer, std::uint64_t number);

}  // namespace weft::engine
