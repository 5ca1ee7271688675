// The receiving end of a connection: grants its buffers, and counts what arrives in them.
#pragma once

#include <array>
#include <span>

#include "common/pool.h"
#include "engine/p2p/eager_queue.h"
#include "engine/p2p/gpu_loopback.h"
#include "engine/p2p/inbound.h"
#include "engine/p2p/request.h"
#include "engine/peer/peer_table.h"

namespace weft::engine {

// One buffer of a receive. It retires once it is both filled and granted.
struct Entry {
  Request* request;  // Null once filled.
  std::span<std::byte> bytes;
  const Memory* memory;
  std::int32_t tag;
  std::uint32_t received;
  std::uint32_t size;           // Of the message, if it is looped or vouched for.
  std::uint16_t ingress_epoch;  // When it was posted.
  bool in_doubt;                // A fence may have discarded an arrival.
  bool vouched;                 // Then `received` may fall short.
  bool looped;                  // An eager payload is on its way to it, through a NIC.
  std::uint8_t index;           // Within the request.
  std::uint8_t arrived;         // A bit for each stripe.
  std::uint8_t expected;        // The same, known once the last stripe has come.
  [[no_unique_address]] trace::TraceState<EntryNotes> notes;
};

class Receiver;
struct Holding;

// What a worker's receivers share.
struct Ingress {
  const Directory& directory;
  EagerCredits credits;
  const std::uint32_t eager_max;
  const Capabilities capabilities;
  const bool holds_grants;
  std::uint32_t last_serial = 0;
  ErrandDesk errands;
  Pool<Request> requests;
  Pool<Entry> entries;
  unsigned unfilled = 0;
  unsigned reserved = 0;  // Arrivals that puts may add.
  List<Receiver, Holding> holding;
};

class Receiver final : public Inbound, public Speaker, public ListItem<Holding> {
 public:
  Receiver(const Identity& identity, Ingress& ingress);
  ~Receiver() override;

  // Null if there is no room.
  Request* post(std::span<const Buffer> buffers);
  // Reads `buffer`, which is tiny. Null if the GPU can see all that has arrived.
  Request* flush(const Buffer& buffer);
  void release(Request& request);

  // Whether the sender has nothing to go on with, so the newest grants should not wait for a sweep.
  bool starving(const Request& newest) const {
    return newest.pending > 0 && unfilled_ == newest.pending;
  }

  Wait waits_for() const override { return unfilled_ > looped_ ? Wait::data : Wait::nothing; }

  std::optional<std::uint32_t> given() const override { return granted_; }
  std::uint32_t taken() const override { return static_cast<std::uint32_t>(counters.messages); }

  void describe(stats::Device& device, WorkerCounters& ledger) const override;

  bool speak(wire::Writer& packet) override;
  // At each tick. Grants that are held back go once nothing has happened for a whole one.
  void review_hold();
  void on_stripe(const wire::WriteImmediate& immediate, unsigned rail, std::uint32_t length);
  void on_vouch(const wire::Vouch& vouch) override;
  void on_eager(Envelope& envelope);
  void on_errand(Errand& errand, const Completion& completion);
  bool try_again(Errand& errand) { return errands_.try_again(errand); }

  // Whether it has work under way that needs nothing more of the sender.
  bool finishing_alone() const { return looped_ > 0 || errands_.flushing() != 0; }

  bool awaits(const Memory* memory) const override;
  bool exposes(const Memory* memory) const override;
  void on_ingress_closed() override;
  void on_ingress_drained() override;

 private:
  // A loopback write counts as two stripes, so nothing of it is left once the receive is done.
  static constexpr std::uint8_t kLoopArrived = 1, kLoopCompleted = 2;

  Entry& entry(std::uint32_t number) const { return *window_[number % kMaxEntries]; }
  bool find_room(unsigned entries);  // If there never may be any, the connection fails.
  bool any_unfilled(const Memory* memory, auto matches) const;
  Request& open_request(unsigned pending, unsigned count);
  bool holding() const { return ListItem<Holding>::listed(); }
  bool hold_grants();
  void on_fill_while_holding();
  void expect_tagged(std::uint32_t number);
  void grant(std::uint32_t number, wire::Writer& packet);
  void match(Envelope& envelope);
  void deliver(Envelope& envelope, std::uint32_t number);
  void deliver_to_gpu(Envelope& envelope, std::uint32_t number);
  void on_tagged(const Errand& errand, const Completion& completion);
  void note_arrival(std::uint32_t number, unsigned rail, std::uint32_t length);
  void count_stripes(std::uint32_t number, std::uint8_t stripes);
  void take_as_placed(std::uint32_t number, std::uint8_t stripes);
  bool report(wire::Writer& packet);
  void fill(std::uint32_t number, bool by_packet = false);
  void retire();

  Ingress& ingress_;
  Pool<Request>::Claim request_records_;
  Pool<Entry>::Claim entry_records_;
  List<Request> requests_;
  unsigned receives_ = 0;
  unsigned flushes_ = 0;
  Errands errands_;
  const RemoteAddr tagged_base_;
  unsigned unflushed_ = 0;  // A bit for each rail that has written to a GPU since the last flush.
  unsigned looped_ = 0;

  std::uint32_t oldest_ = kFirstEntry;
  std::uint32_t granted_ = kFirstEntry;  // The first entry without a grant.
  std::uint32_t next_ = kFirstEntry;
  unsigned unfilled_ = 0;
  bool fenced_ = false;
  bool report_due_ = false;
  bool late_arrivals_ = false;  // A parting vouch may have overtaken some.

  EagerQueue eager_;
  std::uint8_t quiet_ticks_ = 0;  // While grants are held back.
  bool releasing_ = false;        // They may take several packets.
  bool latest_by_packet_ = false;
  std::uint32_t latest_size_ = UINT32_MAX;  // Credit goes only to connections that would spend it.

  std::array<std::uint64_t, wire::kKeySlots> slots_{};  // Serials of what the sender has keys to.
  unsigned next_slot_ = 0;
  std::array<Entry*, kMaxEntries> window_{};
  [[no_unique_address]] trace::TraceState<ReceiverTimeline> timeline_;
};

}  // namespace weft::engine
