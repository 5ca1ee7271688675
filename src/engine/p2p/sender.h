// The sending end of a connection: its requests, and the stripes that they become.
#pragma once

#include "common/pool.h"
#include "engine/p2p/grants.h"
#include "engine/p2p/request.h"

namespace weft::engine {

class Sender;
struct Stalled;

struct Send : Request {
  Grant* grant = nullptr;  // Of a write.
  unsigned faults = 0;
  RailMask lost_on = 0;
  Time stranded_since{};
};

struct Stripe : Operation, ListItem<> {
  Stripe() : Operation(Kind::stripe) {}
  Send* send;  // Null once abandoned: then it cannot land, though the provider still has it.
  std::span<const std::byte> source;
  const Memory* memory;
  RemoteAddr target;  // For a tagged message, its match.
  std::uint32_t immediate;
  std::uint16_t ingress_epoch;  // Of its grant, which without repair is void in any other.
  std::uint8_t rail;
  Sender* sender;
  std::uint64_t number;  // If tagged, among its link's messages.
  [[no_unique_address]] trace::TraceState<trace::Range> range;  // Once posted.
};

struct SenderPools {
  const std::uint32_t& sweeps;
  Pool<Send> sends;
  Pool<Stripe> stripes;
  Pool<Grant> grants;
  unsigned stripes_out = 0;
};

class Sender : public Connection, public ListItem<Stalled> {
 public:
  Sender(const Identity& identity, SenderPools& pools, unsigned rails);
  ~Sender() override;

  bool has_room() const { return request_count_ < kMaxEntries; }

  // Spends the grant, and calls `offer` with each stripe, to post it or put it in `waiting`. Null
  // if the connection has failed.
  template <class Offer>
  Send* start_write(const Buffer& buffer, Grant& grant, std::uint32_t stripe_min,
                    const Memory& scratch, Offer offer);
  // A tagged message is one stripe, which is left in `waiting`. Without a grant it spends a credit.
  Send& start_tagged(Buffer buffer, Grant* grant, bool by_tag, const Memory& scratch);
  Send& start_eager(const Buffer& buffer, Grant* grant);
  void finish_transfer(Send& send, unsigned rail = kMaxRails);  // By default, on none.
  void finish_stripe(Stripe& stripe);
  void drop_waiting();
  void release_posted(Stripe& stripe);
  void release(Send& send);

  // Whether the receiver is known to expect writes at the addresses that we have.
  bool may_write() const {
    return link.knows_us && (!link.repairs || ingress_epoch == link.ingress_epoch);
  }
  // None if its buffers are registered only on rails that are out.
  RailMask rails_for(const Stripe& stripe) const;
  // Moves a waiting stripe to the best rail for it. False if there is none.
  bool reroute(Stripe& stripe);

  // The provider has given up on a posted stripe, which may have landed or may yet.
  void set_aside(Stripe& stripe);
  // Only after a fence is it known what became of the stripes that were posted.
  void ask_for_fence();
  // False if it is stale.
  bool on_report(const wire::Report& report, std::span<const std::uint8_t> arrived);
  // For a receiver that has everything: stops waiting for completions on these rails.
  void settle(RailMask rails);
  // A fence may yet discard arrivals, and we will not be here to be asked.
  void vouch_for_all();

  // TraceState that the caller was told to offer this again.
  void refuse(const Buffer& buffer) {
    if (refused_at_ != counters.messages) start_waiting(buffer);
    if (SenderTimeline* traced = timeline.get())
      traced->refused(*this, buffer.tag, buffer.bytes.size(), has_room());
  }

  bool unfinished() const;
  Wait waits_for() const override;
  std::optional<std::uint32_t> given() const override;
  std::uint32_t taken() const override { return grants.floor(); }
  bool awaits_repair() const override { return !may_write() || link.fence_asked; }
  void describe(stats::Device& device, WorkerCounters& ledger) const override;

  GrantBook grants;
  List<Stripe> waiting;              // Not yet accepted by the provider.
  List<Stripe> posted;               // The provider may be reading their memory.
  List<Stripe> broken;               // Set aside.
  std::uint64_t latest_message = 0;  // Among its link's.
  [[no_unique_address]] trace::TraceState<SenderTimeline> timeline;

 protected:
  stats::Pending describe(const Send& send, stats::Work work) const;

 private:
  virtual std::uint8_t cue_of(std::uint32_t /*entry*/) const { return 0; }
  Send& start(const Buffer& buffer, unsigned transfers);
  void start_waiting(const Buffer& buffer);
  void start_timing(const Send& send);
  void stop_timing(unsigned rail);
  Duration waited(Time now) const;
  [[gnu::cold]] void aim_at_scratch(Grant& grant) const;
  // For memory that is on no usable rail. If it gives none, the connection has failed.
  [[gnu::cold]] RailMask last_resort(RailMask registered);
  Stripe& make_stripe(Send& send, std::span<const std::byte> source, const Memory& memory,
                      unsigned rail);
  void enqueue(Stripe& stripe, unsigned rail);
  void dequeue(const Stripe& stripe);
  void release(Stripe& stripe);
  void release_broken(Stripe& stripe);
  void abandon(Stripe& stripe);
  void repeat(const Stripe& lost);
  void vouch(std::uint32_t entry, std::uint8_t placed, bool parting);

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

inline Sender& sender_of(const Send& send) { return static_cast<Sender&>(*send.connection); }

}  // namespace weft::engine
