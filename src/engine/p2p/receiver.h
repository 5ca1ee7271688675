// The receiving end of a two-sided connection. It grants its buffers to the sender, and counts what
// arrives in them.
#pragma once

#include <array>
#include <span>

#include "common/pool.h"
#include "engine/p2p/eager_rx.h"
#include "engine/p2p/grant_hold.h"
#include "engine/p2p/inbound.h"
#include "engine/p2p/ingress_queue.h"
#include "engine/p2p/mailer.h"
#include "engine/p2p/offered_rings.h"
#include "engine/p2p/protocol.h"
#include "engine/p2p/request.h"
#include "engine/peer/peer_table.h"

namespace weft::engine {

// One buffer of a receive. Entries are numbered in the order of posting, and one is retired once it
// and all before it are filled and granted, and are not to be granted again.
struct RecvEntry : Arrivals {
  bool via_loopback;   // True if the NICs are copying an eager payload into the entry.
  bool in_packet;      // True once the entry's grant has been put into a packet.
  bool repeat_due;     // True if the entry has been granted another way, and is to be in a packet.
  std::uint8_t index;  // The buffer's position in its receive.
  std::int32_t tag;
  std::uint8_t packet_rail;  // If `via_loopback` is set, the rail that the payload came on.
  // Our ingress epoch when the entry was opened. Only the tagged protocol sets it.
  std::uint16_t ingress_epoch;
  Request* request;  // The receive that the entry belongs to. Null once the entry is filled.
  std::span<std::byte> bytes;
  const Memory* memory;
  [[no_unique_address]] trace::TraceState<EntryTrace> trace_state;
};

struct WithRings;  // Tags the list of receivers that have offered a ring.

// The state that all of a worker's receivers share.
struct Ingress {
  const PeerTable& peers;
  EagerCredits credits;
  const std::uint32_t eager_max;
  const Capabilities capabilities;
  const Protocol protocol;
  GrantHolds grant_holds;
  Mailer mailer;
  // How many more receivers may offer rings, given the room in the completion queues for their
  // early arrivals. It is always zero if standing grants are off.
  unsigned ring_permits;
  List<Receiver, WithRings> with_rings;
  // The serial number of the newest receiver, for its tagged match bits.
  std::uint32_t last_serial = 0;
  IngressOps ops;
  Pool<Request> requests;
  Pool<RecvEntry> entries;
  // How many entries of all the receivers are open and not filled.
  unsigned unfilled = 0;
  // The room in each completion queue that RMA teams have reserved for puts.
  unsigned reserved = 0;

  // Room in the completion queues that neither receives nor existing RMA teams can claim.
  unsigned spare_arrivals() const {
    const ArrivalRoom& room = capabilities.arrival_room;
    const bool unbounded = room.for_depth == room.in_all;
    return room.in_all - reserved - (unbounded ? 0 : std::max(room.for_depth, unfilled));
  }
};

class Receiver final : public Inbound, public ListItem<MailDue>, public ListItem<WithRings> {
 public:
  Receiver(const Identity& identity, Ingress& ingress);
  ~Receiver() override;

  static bool is_kind(Kind what) { return what == Kind::receiver; }

  // Opens an entry for each buffer, and schedules their grants. Null if there is no room for them.
  // `into_ring` says that the caller has marked the receive as one of LL or LL128.
  Request* post(std::span<const Buffer> buffers, bool into_ring);
  // Does what post() would for one buffer that is not marked, and mails its grant at once if the
  // sender has no other. Otherwise it changes nothing and gives null. The gate must be open, and
  // the buffer must have a registration.
  template <Transport T>
  Request* post_plainly(T& transport, const Buffer& buffer);
  // Does what post() would for a marked receive into a slot of a ring, and otherwise changes
  // nothing and gives null. The gate must be open, and the buffer must have a registration.
  [[gnu::flatten]] Request* post_into_ring(const Buffer& buffer);
  // True if post_into_ring() or else post_plainly() may be used, depending on whether there is a
  // ring, and apart from what gate::kOver stands for.
  bool may_take_short_path() const { return may_mail() && !eager_.any_waiting() && !trace::on(); }
  void review_gate() {
    set_gate(gate::kNoShortReceive);
    if (may_take_short_path())
      set_gate(rings_.any() ? gate::kNoRingReceive : gate::kNoPlainReceive, false);
  }
  // Reads `buffer`, which must be tiny, through each rail that has written to a GPU since the last
  // flush. Null if there is no such rail, or if the connection has failed.
  Request* flush(const Buffer& buffer);
  void release(Request& request);

  // True if `newest` is the only unfilled receive. The sender then has no other grant to use, so
  // this receive's grants should be sent at once and not wait for a progress pass.
  bool sender_is_idle(const Request& newest) const {
    return newest.pending > 0 && unfilled_ == newest.pending;
  }

  // Grants by mail and standing grants, defined in mail_impl.h, receiver_mail.cpp and
  // receiver_rings.cpp.

  void on_mailbox_address(const wire::MailboxAddress& address) override;
  bool has_mail_due() const { return ListItem<MailDue>::listed(); }
  // Mails the grants and the progress that are due. What cannot be mailed is left to the control
  // queue. If `may_wait` is set and the provider has no room, the result is false instead, and the
  // mail stays due.
  template <Transport T>
  [[gnu::flatten, gnu::noinline]] bool post_mail(T& transport, bool may_wait = false);
  // Sends the grant of every unfilled entry in a packet, because mail may have been lost.
  void doubt_mail();
  void on_liveness_interval() override;
  // Counts a receive that the caller has finished with. True if on_consumed() must be called. This
  // function needs no lock.
  bool count_consumed() { return rings_.count_consumed(); }
  void on_consumed();

  Wait waits_for() const override {
    return unfilled_ > loopback_entries_ ? Wait::data : Wait::nothing;
  }
  Obstacle obstacle() const override { return has_local_work() ? Obstacle::gpu : Obstacle::none; }
  std::uint64_t finished_work() const override { return ingress_queue_.finished(); }

  std::optional<std::uint32_t> sent_count() const override { return granted_; }
  std::uint32_t received_count() const override {
    return static_cast<std::uint32_t>(counters.messages);
  }

  void describe(stats::Device& device, WorkerCounters& totals) const override;

  bool write_frames(wire::Writer& packet) override;
  // Does what on_stripe() would for a message in one stripe, given the low
  // bits of its entry. False, with nothing changed, if anything about it is unusual.
  bool on_whole_message(std::uint32_t entry_bits, unsigned rail, std::uint32_t length);
  // Replaces a packed StandingEntry by the number of its entry, if that entry is open, counts as
  // granted, and is for the same place. Otherwise the result is false.
  bool find_standing_entry(std::uint32_t& packed);
  void on_stripe(const wire::WriteImmediate& immediate, unsigned rail, std::uint32_t length);
  void on_placement_confirm(const wire::PlacementConfirm& confirm) override;
  void on_eager(RxBuffer& rx);
  void on_ingress_op(IngressOp& op, const Completion& completion, Endpoints& endpoints);
  IngressQueue& ingress_queue() { return ingress_queue_; }

  // True while a copy to a GPU or a flush is under way, which will finish without the sender.
  bool has_local_work() const { return loopback_entries_ > 0 || ingress_queue_.flushing() != 0; }

  bool awaits(const Memory* memory) const override;
  bool exposes(const Memory* memory) const override;
  void on_withdrawal(const Memory& memory) override;
  // Ends an idle connection that has a ring in `memory`, with a Close that asks for an answer. True
  // until that answer, or a fence, has made the ring safe to free.
  bool retract_rings(const Memory& memory);
  bool on_ingress_closed() override;
  void on_ingress_drained(RailMask rails, const Unclosed& left) override;

 private:
  friend class TaggedProtocol;
  friend class WriteProtocol;

  RecvEntry& entry(std::uint32_t number) const { return *entries_[number % kMaxEntries]; }
  std::uint32_t next() const { return static_cast<std::uint32_t>(next_); }
  // Gives all 64 bits of the number of an entry that is near the open ones.
  std::uint64_t in_full(std::uint32_t number) const {
    return next_ + static_cast<std::int32_t>(number - next());
  }
  // False if the entries do not fit now. If they may never fit, the connection also fails.
  bool find_room(unsigned entries);
  bool is_plain(const Buffer& buffer) const;
  bool any_unfilled(const Memory* memory, auto matches) const;
  bool sender_may_write_to(const Memory* memory) const;
  Request& open_request(unsigned pending, unsigned count);
  RecvEntry& open_entry(Request& request, const Buffer& buffer, std::uint8_t index);
  template <class P>
  void write_grant(std::uint32_t number, std::uint16_t epoch, wire::Writer& packet);
  [[gnu::noinline]] bool write_repeats(wire::Writer& packet);
  void lend_credit_if_wanted();

  // A NIC refuses a write from a NIC that it does not know, and the sender's first message shows
  // that it has our addresses. After a fence, grants must follow our new addresses, in packets.
  bool may_mail() const {
    return mailbox_.rails != 0 && counters.messages > 0 && !fenced_ && !is_over();
  }
  void schedule_grants();
  void compose_mail(std::uint64_t number, const RecvEntry& granted, std::byte* to) const;
  bool can_be_mailed(std::uint32_t number) const;
  template <Transport T>
  bool mail_grants(T& transport);
  template <Transport T>
  bool mail_progress(T& transport);
  void repeat_grant(RecvEntry& granted);
  void repeat_grants_before(std::uint32_t end);

  [[gnu::flatten, gnu::noinline]] void place_in_ring(const Buffer& buffer, bool into_ring,
                                                     bool alone);
  [[gnu::noinline]] void offer_ring(const Buffer& buffer);
  void take_place(RecvEntry& added);
  bool standing_grant_covers(wire::Place place, std::uint64_t free_from);
  [[gnu::noinline]] void adopt(const OfferedRings::Early& early);
  [[gnu::noinline]] void on_standing_stripe(const wire::WriteImmediate& immediate, unsigned rail,
                                            std::uint32_t length);
  void add_stripe(std::uint32_t number, const wire::WriteImmediate& immediate, unsigned rail,
                  std::uint32_t length);
  // How many entries from `oldest_` on the sender may have written to.
  std::uint32_t writable_count() const;
  bool apply_confirm(Arrivals& target, std::size_t capacity, const wire::PlacementConfirm& confirm);

  [[gnu::cold]] void fail_oversized(std::size_t size, const RecvEntry& target);
  [[gnu::cold]] void acknowledge(const wire::Eager& eager);
  void match(RxBuffer& rx);
  void deliver(RxBuffer& rx, std::uint32_t number);
  void deliver_to_gpu(RxBuffer& rx, std::uint32_t number);
  void on_copy_arrived(std::uint32_t number, unsigned rail, std::uint32_t length);
  void on_copy_completed(IngressOp& op, Fault fault, Endpoints& endpoints);
  void take_copy_as_placed(std::uint32_t number);
  void fill_by_copy(std::uint32_t number, RailMask rails);
  void on_flush_completed(IngressOp& op, Fault fault, Endpoints& endpoints);
  void note_gpu_write(RailMask rails) {
    unflushed_ |= rails;
    receives_into_gpu_ = true;
  }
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
  // `receives_` and `flushes_` count the requests of each kind that the caller has not released.
  unsigned receives_ = 0;
  unsigned flushes_ = 0;
  IngressQueue ingress_queue_;
  // The upper half of this connection's tagged match bits.
  const RemoteAddr tagged_base_;
  unsigned unflushed_ = 0;  // A bit for each rail that has written to a GPU since the last flush.
  // How many unfilled entries have `via_loopback` set.
  unsigned loopback_entries_ = 0;

  // The oldest entry that is not retired.
  std::uint32_t oldest_ = kFirstEntry;
  std::uint32_t granted_ = kFirstEntry;  // The first entry without a grant.
  // The number that the next new entry gets.
  std::uint64_t next_ = kFirstEntry;
  // A fence may have discarded arrivals for the entries before this one.
  std::uint64_t doubt_end_ = 0;
  unsigned unfilled_ = 0;
  bool has_had_group_ = false;      // True once a receive has had several buffers.
  bool receives_into_gpu_ = false;  // True once a message has arrived in GPU memory.
  // True once a closing sender has confirmed placements. The stripes' own arrivals may still
  // follow, and are then ignored and not taken for a protocol error.
  bool late_arrivals_ = false;

  wire::MailboxAddress mailbox_;  // The sender's mailbox. Its `rails` are those that we can use.
  std::uint32_t granted_at_last_interval_ = kFirstEntry;
  unsigned repeats_due_ = 0;   // How many entries have `repeat_due` set.
  bool progress_due_ = false;  // True if post_mail() should mail the rings' progress.

  EagerRx eager_;
  GrantHold hold_{*this};
  // The size of the latest message. Eager credit is lent only while this is small, so that it goes
  // to connections that will spend it.
  std::uint32_t latest_size_ = UINT32_MAX;

  // For each key slot, the Memory::serial of the memory whose keys the sender holds in that slot.
  std::array<std::uint64_t, wire::kKeySlots> slots_{};
  unsigned next_slot_ = 0;
  OfferedRings rings_;
  // The entries that are not retired, indexed by number modulo kMaxEntries.
  std::array<RecvEntry*, kMaxEntries> entries_{};
  [[no_unique_address]] trace::TraceState<ReceiverTracer> tracer_;
};

}  // namespace weft::engine
