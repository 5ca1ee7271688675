// The sending end of a connection: its requests, and the stripes that they are cut into.
#pragma once

#include "common/pool.h"
#include "engine/p2p/grants.h"
#include "engine/p2p/mailboxes.h"
#include "engine/p2p/protocol.h"
#include "engine/p2p/request.h"
#include "engine/p2p/staging.h"

namespace weft::engine {

class Sender;
struct Send : Request {
  void avoid(unsigned rail) { lost_on = static_cast<std::uint8_t>(lost_on | rail_bit(rail)); }

  // What a stripe needs in order to move to another rail: the entry that the message is written to,
  // and its grant's keys. `rails` has the rails with a key, and is zero for a tagged message.
  std::uint32_t entry;
  RailMask rails;
  RailKeys keys;
  // The rails that have lost one of the message's stripes. Retransmissions avoid them.
  std::uint8_t lost_on = 0;
  bool watched = false;  // True if finishing the send takes more than counting: see on_finished().
  // A staged send is written from `copy`, so it may be reported as done early. If the caller
  // releases it before it has finished, its record stays until then.
  bool staged = false, released = false;
  std::byte* copy;
};

// One write, or one whole tagged message.
struct Stripe : Operation, ListItem<> {
  static constexpr Kind kKind = Kind::stripe;
  Stripe() : Operation(kKind) {}
  // The request that the stripe belongs to. Null once the stripe is abandoned: nothing waits for
  // its completion then, although the provider still holds it.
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
  Sender* sender;        // Null once the stripe is an orphan: see SenderPools::orphans.
  std::uint64_t number;  // For a tagged message, the value of Peer::messages when it was posted.
  // The stripe's trace range, which begins when it is posted.
  [[no_unique_address]] trace::TraceState<trace::Range> range;
};

// The state that all of a worker's senders share.
struct SenderPools {
  const Endpoints& clock;
  // The engine's count of progress passes.
  const Published<std::uint32_t>& passes;
  Mailboxes mailboxes;
  const bool binds_rings;  // False if standing grants are off.
  Staging staging;
  Pool<Send> sends;
  Pool<Stripe> stripes;
  Pool<GrantRecord> grants;
  // The bytes in all the stripes that exist, whether posted or not, plus one for each stripe.
  std::uint64_t load = 0;
  // For each rail, how many stripes its egress endpoint holds, and how many of those are abandoned.
  std::array<unsigned, kMaxRails> posted{}, abandoned{};
  List<Peer, Blocked> blocked;  // The peers that have senders with stripes waiting to be posted.
  // Stripes that the provider still holds on a rail that is out of service. Each is freed when it
  // completes, or when its endpoint has been closed.
  Pool<Stripe>::Claim orphan_records{stripes, 0};
  List<Stripe> orphans;

  // True if some sender is waiting for the completion of a stripe on one of these rails.
  bool awaits_completion_on(RailMask rails) const;
  void free_orphan(Stripe& stripe);
};

class Sender : public Connection, public ListItem<Blocked>, public ListItem<Settling> {
 public:
  Sender(const Identity& identity, SenderPools& pools, unsigned rails);
  ~Sender() override;

  static bool is_kind(Kind what) { return direction_of(what) == Direction::sending; }

  // True if the connection can take another request.
  bool has_room() const { return request_count_ < kMaxEntries; }

  // Gives the grant for a message, from those that are held, the standing ones or the mailbox. Null
  // if there is none yet.
  GrantRecord* find_grant(const Buffer& buffer) {
    GrantRecord* grant = grants.oldest_with(buffer.tag);
    return grant || !mailbox_ ? grant : look_in_mailbox(buffer);
  }
  // Takes in a grant that has come in a packet.
  void on_grant(const wire::Grant& grant, std::span<const RemoteKey> keys);
  bool has_mailbox() const { return mailbox_.has_value(); }
  wire::MailboxAddress mailbox_address() const override;

  // True if Egress::start_plainly may be used, apart from what gate::kOver stands for.
  bool may_send_plainly() const {
    return has_mailbox() && established() && peer.retransmit_agreed && may_write() &&
           waiting.empty() && grants.empty() && !trace::on();
  }
  void review_gate();

  // Makes the request for an eager message, which spends a credit and also `grant` if that is
  // given.
  Send& start_eager(const Buffer& buffer, GrantRecord* grant);
  // Counts one of the send's stripes or packets as done. `rail` carried it, and is kMaxRails if no
  // completion said so.
  void finish_transfer(Send& send, unsigned rail = kMaxRails);
  // Counts a stripe that has completed without a fault towards its send, and frees it.
  void finish_stripe(Stripe& stripe);
  // Adds a stripe that the provider has accepted, and that is on no list, to `posted`.
  void on_posted(Stripe& stripe, unsigned rail);
  // Has the progress passes post the waiting stripes.
  void block() {
    set_gate(gate::kNoPlainSend);
    peer.blocked_senders.ensure_listed(*this);
    pools_.blocked.ensure_listed(peer);
  }
  void drop_waiting();
  // Frees a posted stripe that the provider has given back, without counting it as done.
  void release_posted(Stripe& stripe);
  void release(Send& send);

  // True if stripes may be posted: the peer knows our addresses, no recovery is under way, and the
  // receiver has let this connection write since its latest fence.
  bool may_write() const {
    return peer.address_acked && !recovery_ &&
           (ingress_epoch == peer.ingress_epoch || !peer.retransmit_agreed);
  }
  // The best rails for a stripe. Zero if its buffers are registered only on rails that are down.
  RailMask rails_for(const Stripe& stripe) const;
  // Moves a waiting stripe to the best rail for it. False if there is none.
  bool reroute(Stripe& stripe);

  // Recovery, defined in failover/retransmit.cpp. It lasts from the loss of a stripe, or from a
  // fence that may concern this connection, until an ArrivalReport has accounted for every write.

  bool recovering() const { return recovery_.has_value(); }
  // The rails with lost writes that closing egress has yet to cancel.
  RailMask uncancelled_rails() const { return recovery_ ? recovery_->uncancelled : 0; }
  // Counts a stripe that has completed with a fault as lost. It may have landed, or may yet land.
  // `fatal_error` is for a fault that trying again cannot cure: see Recovery::fatal_error.
  void on_stripe_failed(Stripe& stripe, const std::optional<Error>& fatal_error);
  // Abandons the stripes that are posted on these rails, and counts them as lost.
  void give_up(RailMask rails);
  // Called once these rails' egress endpoints have been taken out of use and their completions
  // handled, and again for a rail whose closure stops being pending.
  void on_egress_closed(RailMask rails, const Unclosed& left);
  void on_peer_fence(std::uint16_t previous_epoch, bool arrivals_lost) override;
  // Asks the receiver to let this connection write again after a fence.
  void request_resumption();
  // Sends the ArrivalQuery once no write is in flight or waits to be cancelled, or ends the
  // recovery if it has nothing left to do. Call it after anything that may bring either about.
  [[gnu::cold]] void advance_recovery();
  void on_liveness_interval() override;
  // Finishes the lost stripes that have arrived, and queues again those that have not and no
  // longer can. False if the report is stale.
  bool on_report(const wire::ArrivalReport& report, std::span<const std::uint8_t> arrived);
  // Counts the stripes that are posted on these rails, and all the lost ones, as done. Call it only
  // when the receiver has closed with every message.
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

  // True if a message that has no grant should go eagerly, and not wait for one any longer. A
  // payload for a GPU takes a further hop at the receiver, so it gains only if the receiver is
  // late.
  bool wants_to_send_eagerly() const {
    return !grants.into_gpu() || receiver_is_late_ || counters.messages == goes_at_once_ ||
           has_waited_long();
  }
  // A packet's completion takes a round trip. If the grant has not come by then, the payload was
  // there before its receive was posted.
  void on_eager_delivered() {
    if (grants.into_gpu()) receiver_is_late_ = grants.lacks_eager_grant();
  }

  bool unfinished() const;
  // True while closing the connection would lose a send that has been reported as done, and that
  // may yet be delivered.
  bool must_linger() const;
  Wait waits_for() const override;
  std::optional<std::uint32_t> sent_count() const override;
  std::uint32_t received_count() const override { return grants.first_unseen_entry(); }
  Obstacle obstacle() const override;
  std::uint64_t finished_work() const override;
  void describe(stats::Device& device, WorkerCounters& totals) const override;

 private:
  const std::optional<Mailboxes::Lease> mailbox_;

 public:
  GrantTable grants;
  List<Stripe> waiting;  // Stripes that the provider has not accepted yet.
  List<Stripe> posted;   // Stripes that the provider holds, and whose memory it may be reading.
  // Stripes that had a fault, or that we have given up on, until an ArrivalReport says whether they
  // arrived.
  List<Stripe> lost;
  // The value of Peer::messages when we last posted an eager packet or a tagged message.
  std::uint64_t latest_message = 0;
  [[no_unique_address]] trace::TraceState<SenderTracer> tracer;

 protected:
  stats::Pending describe(const Send& send, stats::Work work) const;

 private:
  friend class Egress;
  friend class TaggedProtocol;
  friend class WriteProtocol;

  struct Recovery {
    bool needs_fence() const { return (closing | uncancellable) != 0; }

    std::uint16_t posted_in;  // The peer's ingress epoch that the lost stripes were addressed to.
    // The rails with lost stripes that may still land: because egress has yet to be closed, because
    // its closure is pending, and because closing has failed or does not cancel writes.
    RailMask uncancelled = 0, closing = 0, uncancellable = 0;
    // The control queue's ticket for the current ArrivalQuery. Empty while a new one is needed.
    std::optional<std::uint64_t> query_ticket{};
    unsigned unanswered_intervals = 0;  // Liveness intervals since that query or its latest answer.
    // The error of a write that was refused for good, as for a wrong key. The connection fails with
    // it unless the receiver has had a fence since, because a write to a closed endpoint may reach
    // another process's queue pair, which then has that number, and be refused in any way.
    std::optional<Error> fatal_error{};
    std::optional<std::uint16_t> reported_epoch{};  // The ingress epoch of the latest report.
  };

  // The action code that an entry's immediates carried. Only puts have one.
  virtual std::uint8_t action_code_of(std::uint32_t /*entry*/) const { return 0; }
  // If kPlain is set, the gate must be open.
  template <bool kPlain = false>
  Send& start(const Buffer& buffer, unsigned transfers);
  void start_waiting(const Buffer& buffer);
  bool has_waited_long() const;
  void judge_wait(Duration wait);
  void start_timing(Send& send);
  bool skips_sample();
  [[gnu::noinline]] GrantRecord* look_in_mailbox(const Buffer& buffer);
  void allow_epoch(std::uint16_t epoch) {
    if (precedes(ingress_epoch, epoch)) ingress_epoch = epoch;
  }
  [[gnu::noinline]] void on_finished(Send& send, unsigned rail);
  void discard(Send& send);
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
  void on_returned(const Stripe& stripe);
  void on_abandoned_returned(const Stripe& stripe);
  Recovery& begin_recovery(std::uint16_t posted_in);
  void leave_recovery(const Recovery& recovery);
  void end_recovery();
  void queue_query(Recovery& recovery);
  Stripe& copy_of(const Stripe& original);
  void add_lost(Stripe& stripe);
  void abandon(Stripe& stripe);
  void orphan(Stripe& stripe);
  void retransmit(Stripe& stripe);
  void confirm_placement(std::uint32_t entry, std::uint8_t placed, bool on_close);

  SenderPools& pools_;
  Pool<Send>::Claim sends_;
  Pool<Stripe>::Claim stripes_;
  List<Send> requests_;
  unsigned request_count_ = 0;
  // The immediate of a message in one stripe, without its entry. Set when the gate opens.
  std::uint32_t plain_immediate_ = 0;
  std::optional<Recovery> recovery_;
  std::uint16_t query_serial_ = 0;  // The number of the latest ArrivalQuery.
  // The value of counters.messages when NCCL was last told to try a send again. While the two are
  // equal, NCCL is still waiting to send that message, whose size is `refused_bytes_`.
  std::uint64_t refused_at_ = UINT64_MAX;
  std::size_t refused_bytes_ = 0;
  // When NCCL was first told to try its waiting message again. Zero if the reason was our own
  // limit on requests, and not a missing grant.
  Time refused_since_{};
  // True if the latest message that lacked its grant was ready before its receive was posted.
  bool receiver_is_late_ = false;
  // The value of counters.messages for the message after the latest one that waited over a hop.
  std::uint64_t after_wait_ = UINT64_MAX;
  // The value of counters.messages for the message after one that set `receiver_is_late_` by its
  // wait. It may go eagerly even if that flag is cleared, because an eager message that has first
  // waited can get its grant soon although the receiver is late.
  std::uint64_t goes_at_once_ = UINT64_MAX;

  // The values of counters.messages at which the next latency sample is due, and at which the clock
  // must next be read. The clock is read only for a sample, and for a message that has waited.
  std::uint64_t next_sample_ = 0, next_timing_ = 0;
  unsigned skipped_samples_ = 0;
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
