// The receiving end of a connection: grants its buffers, and counts what arrives in them.
#pragma once

#include <array>
#include <span>

#include "common/pool.h"
#include "engine/p2p/eager_rx.h"
#include "engine/p2p/ingress_queue.h"
#include "engine/p2p/grant_hold.h"
#include "engine/p2p/inbound.h"
#include "engine/p2p/protocol.h"
#include "engine/p2p/request.h"
#include "engine/peer/peer_table.h"

namespace weft::engine {

// One buffer of a receive. It retires once it is both filled and granted.
struct RecvEntry {
  Request* request;  // Null once filled.
  std::span<std::byte> bytes;
  const Memory* memory;
  std::int32_t tag;
  std::uint32_t received;
  std::uint32_t size;           // Of the message, if it is looped or vouched for.
  std::uint16_t ingress_epoch;  // When it was posted.
  bool in_doubt;                // A fence may have discarded an arrival.
  bool confirmed;                 // Then `received` may fall short.
  bool via_loopback;                  // An eager payload is on its way to it, through a NIC.
  std::uint8_t index;           // Within the request.
  std::uint8_t arrived;         // A bit for each stripe.
  std::uint8_t expected;        // The same, known once the last stripe has come.
  [[no_unique_address]] trace::TraceState<EntryTrace> trace_state;
};

// What a worker's receivers share.
struct Ingress {
  const PeerTable& peers;
  EagerCredits credits;
  const std::uint32_t eager_max;
  const Capabilities capabilities;
  const Protocol protocol;
  GrantHolds grant_holds;
  std::uint32_t last_serial = 0;
  IngressOps ops;
  Pool<Request> requests;
  Pool<RecvEntry> entries;
  unsigned unfilled = 0;
  unsigned reserved = 0;  // Arrivals that puts may add.

  // Room in the completion queues that neither receives nor existing RMA teams can claim.
  unsigned spare_arrivals() const {
    const ArrivalRoom& room = capabilities.arrival_room;
    const bool unbounded = room.for_depth == room.in_all;
    return room.in_all - reserved - (unbounded ? 0 : std::max(room.for_depth, unfilled));
  }
};

class Receiver final : public Inbound, public FrameSource {
 public:
  Receiver(const Identity& identity, Ingress& ingress);
  ~Receiver() override;

  static bool is_kind(Kind what) { return what == Kind::receiver; }

  // Null if there is no room.
  Request* post(std::span<const Buffer> buffers);
  // Reads `buffer`, which is tiny. Null if the GPU can see all that has arrived.
  Request* flush(const Buffer& buffer);
  void release(Request& request);

  // Whether the sender has nothing to go on with, so the newest grants should not wait for a sweep.
  bool sender_is_idle(const Request& newest) const {
    return newest.pending > 0 && unfilled_ == newest.pending;
  }

  Wait waits_for() const override { return unfilled_ > loopback_entries_ ? Wait::data : Wait::nothing; }

  std::optional<std::uint32_t> sent_count() const override { return granted_; }
  std::uint32_t received_count() const override { return static_cast<std::uint32_t>(counters.messages); }

  void describe(stats::Device& device, WorkerCounters& totals) const override;

  bool write_frames(wire::Writer& packet) override;
  void on_stripe(const wire::WriteImmediate& immediate, unsigned rail, std::uint32_t length);
  void on_placement_confirm(const wire::PlacementConfirm& confirm) override;
  void on_eager(RxBuffer& rx);
  void on_ingress_op(IngressOp& op, const Completion& completion);
  bool try_again(IngressOp& op) { return ingress_queue_.try_again(op); }

  // Whether it has work under way that needs nothing more of the sender.
  bool has_local_work() const { return loopback_entries_ > 0 || ingress_queue_.flushing() != 0; }

  bool awaits(const Memory* memory) const override;
  bool exposes(const Memory* memory) const override;
  void on_ingress_closed() override;
  void on_ingress_drained() override;

 private:
  friend class TaggedProtocol;
  friend class WriteProtocol;

  // A loopback write counts as two stripes, so nothing of it is left once the receive is done.
  static constexpr std::uint8_t kLoopArrived = 1, kLoopCompleted = 2;

  RecvEntry& entry(std::uint32_t number) const { return *window_[number % kMaxEntries]; }
  bool find_room(unsigned entries);  // If there never may be any, the connection fails.
  bool any_unfilled(const Memory* memory, auto matches) const;
  Request& open_request(unsigned pending, unsigned count);
  template <class P>
  void write_grant(std::uint32_t number, wire::Writer& packet);
  void match(RxBuffer& rx);
  void deliver(RxBuffer& rx, std::uint32_t number);
  void deliver_to_gpu(RxBuffer& rx, std::uint32_t number);
  void note_arrival(std::uint32_t number, unsigned rail, std::uint32_t length);
  void count_stripes(std::uint32_t number, std::uint8_t stripes);
  void take_as_placed(std::uint32_t number, std::uint8_t stripes);
  [[gnu::noinline]] bool write_report(wire::Writer& packet);
  void fill(std::uint32_t number, bool by_packet = false);
  void retire();

  Ingress& ingress_;
  Pool<Request>::Claim request_records_;
  Pool<RecvEntry>::Claim entry_records_;
  List<Request> requests_;
  unsigned receives_ = 0;
  unsigned flushes_ = 0;
  IngressQueue ingress_queue_;
  const RemoteAddr tagged_base_;
  unsigned unflushed_ = 0;  // A bit for each rail that has written to a GPU since the last flush.
  unsigned loopback_entries_ = 0;

  std::uint32_t oldest_ = kFirstEntry;
  std::uint32_t granted_ = kFirstEntry;  // The first entry without a grant.
  std::uint32_t next_ = kFirstEntry;
  unsigned unfilled_ = 0;
  bool fenced_ = false;
  bool report_due_ = false;
  bool late_arrivals_ = false;  // A parting vouch may have overtaken some.

  EagerRx eager_;
  GrantHold hold_{*this};
  std::uint32_t latest_size_ = UINT32_MAX;  // Credit goes only to connections that would spend it.

  std::array<std::uint64_t, wire::kKeySlots> slots_{};  // Serials of what the sender has keys to.
  unsigned next_slot_ = 0;
  std::array<RecvEntry*, kMaxEntries> window_{};
  [[no_unique_address]] trace::TraceState<ReceiverTracer> tracer_;
};

}  // namespace weft::engine
