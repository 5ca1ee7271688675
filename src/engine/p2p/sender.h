// The sending end of a connection: its requests, and the stripes that they become.
#pragma once

#include "common/pool.h"
#include "engine/p2p/grants.h"
#include "engine/p2p/protocol.h"
#include "engine/p2p/request.h"

namespace weft::engine {

class Sender;
struct Stalled;

struct Send : Request {
  GrantRecord* grant = nullptr;  // Of a write.
  unsigned faults = 0;
  RailMask lost_on = 0;
  Time no_rail_since{};
};

struct Stripe : Operation, ListItem<> {
  static constexpr Kind kKind = Kind::stripe;
  Stripe() : Operation(kKind) {}
  Send* send;  // Null once abandoned: then it cannot land, though the provider still has it.
  std::span<const std::byte> source;
  const Memory* memory;
  union {
    RemoteAddr target;  // Where a write goes.
    Match match;  // What pairs a tagged message with its receive.
  };
  std::uint32_t immediate;
  std::uint16_t ingress_epoch;  // Of its grant, which without repair is void in any other.
  std::uint8_t rail;
  Sender* sender;
  std::uint64_t number;  // If tagged, among its link's messages.
  [[no_unique_address]] trace::TraceState<trace::Range> range;  // Once posted.
};

struct SenderPools {
  const Endpoints& clock;
  const std::uint32_t& passes;
  Pool<Send> sends;
  Pool<Stripe> stripes;
  Pool<GrantRecord> grants;
  unsigned stripes_out = 0;
};

class Sender : public Connection, public ListItem<Stalled> {
 public:
  Sender(const Identity& identity, SenderPools& pools, unsigned rails);
  ~Sender() override;

  static bool is_kind(Kind what) { return direction_of(what) == Direction::sending; }

  bool has_room() const { return request_count_ < kMaxEntries; }

  Send& start_eager(const Buffer& buffer, GrantRecord* grant);
  void finish_transfer(Send& send, unsigned rail = kMaxRails);  // By default, on none.
  void finish_stripe(Stripe& stripe);
  void drop_waiting();
  void release_posted(Stripe& stripe);
  void release(Send& send);

  // Whether the receiver is known to expect writes at the addresses that we have.
  bool may_write() const {
    return peer.address_acked && (!peer.retransmit_agreed || ingress_epoch == peer.ingress_epoch);
  }
  // None if its buffers are registered only on rails that are out.
  RailMask rails_for(const Stripe& stripe) const;
  // Moves a waiting stripe to the best rail for it. False if there is none.
  bool reroute(Stripe& stripe);

  // The provider has given up on a posted stripe, which may have landed or may yet.
  void hold_for_report(Stripe& stripe);
  // Only after a fence is it known what became of the stripes that were posted.
  void request_fence();
  // False if it is stale.
  bool on_report(const wire::ArrivalReport& report, std::span<const std::uint8_t> arrived);
  // For a receiver that has everything: stops waiting for completions on these rails.
  void settle(RailMask rails);
  // A fence may yet discard arrivals, and we will not be here to be asked.
  void confirm_all_placements();

  // TraceState that the caller was told to offer this again.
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
  List<Stripe> waiting;              // Not yet accepted by the provider.
  List<Stripe> posted;               // The provider may be reading their memory.
  List<Stripe> awaiting_report;               // Set aside.
  std::uint64_t latest_message = 0;  // Among its link's.
  [[no_unique_address]] trace::TraceState<SenderTracer> tracer;

 protected:
  stats::Pending describe(const Send& send, stats::Work work) const;

 private:
  friend class TaggedProtocol;
  friend class WriteProtocol;

  virtual std::uint8_t action_code_of(std::uint32_t /*entry*/) const { return 0; }
  Send& start(const Buffer& buffer, unsigned transfers);
  void start_waiting(const Buffer& buffer);
  void start_timing(const Send& send);
  void stop_timing(unsigned rail);
  Duration waited(Time now) const;
  [[gnu::cold]] void redirect_to_scratch(GrantRecord& grant) const;
  // For memory that is on no usable rail. If it gives none, the connection has failed.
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
  std::uint64_t refused_at_ = UINT64_MAX;
  std::size_t refused_bytes_ = 0;
  Time refused_since_{};  // Unless it was for want of room here.

  // The clock is read only for a message that waited, and for a sample.
  std::uint64_t next_sample_ = 0, next_timing_ = 0;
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
