// What one worker knows of another, shared by all the connections between them.
#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/deadline.h"
#include "common/list.h"
#include "engine/failover/rail_set.h"
#include "engine/peer/worker_counters.h"
#include "engine/transport.h"
#include "engine/wire/frames.h"

namespace weft::engine {

class Connection;
class Directory;
struct Link;

// Tags for the lists that links and connections join.
struct Busy;
struct OnLink;
struct Speaking;
struct Talking;
struct Unused;

// Writes its frames only when a packet is about to leave, so that they coalesce.
class Speaker : public ListItem<Speaking> {
 public:
  // True if it has no more to say.
  virtual bool speak(wire::Writer& packet) = 0;

 protected:
  ~Speaker() = default;
};

struct Packet : Operation, ListItem<> {
  Packet() : Operation(Kind::packet_out) {}
  std::span<std::byte> buffer;
  std::size_t size = 0;
  Link* link = nullptr;
  unsigned rail = 0;
  bool abandoned = false;  // A copy has taken its place.
  std::uint64_t first_notice = 0;
  bool has_notices = false;
};

struct Pulse : Operation {
  Pulse() : Operation(Kind::pulse) {}
  Link* link = nullptr;
  unsigned rail = 0;
};

// The watch counts time in rounds, so that a pause of our own is not held against a peer.
inline constexpr std::chrono::milliseconds kWatchRound{250};

// Whether the peer is alive.
struct Vitals {
  bool silent() const { return silent_rounds >= std::chrono::seconds(2) / kWatchRound; }

  bool answers_unprompted = false;  // Otherwise its silence may only mean that it is late.
  bool heard = false;               // Since the waiting began.
  std::int64_t silent_rounds = 0;
  RailMask answered = 0;  // Since all rails had.
  std::int64_t incomplete_rounds = 0;
  Fault fault;  // Of a pulse, since the peer was last heard.
  std::uint32_t stalls = 0;
  unsigned questions_due = 0, answers_due = 0, in_flight = 0;  // A bit for each rail.
  std::unique_ptr<std::array<Pulse, kMaxRails>> pulses;        // Most links never need them.
};

// Our rail i to the peer's rail i.
struct Route {
  std::optional<AddressHandle> control, egress, ingress;
  RemoteKey scratch_key{};
  std::uint64_t queued_bytes = 0;
  unsigned transfers = 0;  // Stripes meant for it, and eager packets on it.
  unsigned abandoned = 0;  // Operations that nobody waits for, but that the provider still has.
  Pace pace;
  RailRecord record;

  // libfabric forbids removing an address that an operation is still using.
  bool in_use() const { return transfers + abandoned > 0; }
};

struct Link : ListItem<Talking>, ListItem<Busy>, ListItem<Unused> {
  Link(wire::WorkerId peer_id, std::string peer_name, const Directory& owner,
       WorkerCounters& its_ledger, List<Link, Talking>& talking, List<Link, Busy>& busy)
      : peer(peer_id),
        directory(owner),
        name(std::move(peer_name)),
        ledger(its_ledger),
        account(ledger.account_of(name)),
        talking_(talking),
        busy_(busy) {}

  // Queues a frame. Returns its ticket.
  std::uint64_t notify(wire::Notice notice);
  // Whether that frame has left our hands, or never will.
  bool settled(std::uint64_t ticket) const;
  bool all_settled() const;

  void wake() { talking_.ensure_listed(*this); }
  void ask_to_speak(Speaker& speaker) {
    speakers.ensure_listed(speaker);
    wake();
  }

  // Tells every connection that frames have gone missing.
  void lose(Fault fault);

  // What the rail watch goes by.
  void note_work() { busy_.ensure_listed(*this); }
  void note_success(unsigned rail) { health.heard |= rail_bit(rail); }
  void note_fault(unsigned rail, Fault fault);
  // A fault of something that will be done again.
  [[gnu::cold]] void note_setback(unsigned rail, Fault fault);

  void count(std::uint64_t stats::Traffic::* what, unsigned rail) {
    ++(account.*what);
    ++(ledger.rails[rail].*what);
  }

  const wire::WorkerId peer;
  const Directory& directory;
  std::string name;
  WorkerCounters& ledger;
  stats::Traffic& account;  // The peer's, in that.
  unsigned rails = 0;
  std::array<Route, kMaxRails> routes;
  RemoteAddr scratch{};                // Where empty messages are written.
  std::optional<std::uint16_t> epoch;  // Of the peer's card, once one has come.
  std::uint16_t ingress_epoch = 0;

  // False from our reopening endpoints until the peer has their addresses. Grants and data wait:
  // it would write to a closed endpoint, and EFA refuses writes from an unknown one.
  bool knows_us = true;

  bool repairs = false;  // Both ends can make good what a closed endpoint cut short.
  std::optional<std::uint16_t> fence_asked;  // For that ingress epoch.
  unsigned broken_stripes = 0;               // They wait for the peer's report.
  Health health;
  bool uneven = false;  // The rails' weights differ enough to matter.
  unsigned pace_rounds = 0;

  std::vector<std::pair<unsigned, AddressHandle>> stale_addresses;  // With their rails.

  List<Connection, OnLink> connections;
  Deadline farewell;  // For what is still queued after the last connection has closed.

  std::list<wire::Notice> notices;
  std::uint64_t notices_taken = 0;
  List<Speaker, Speaking> speakers;
  List<Packet> unposted;
  List<Packet> in_flight;
  List<Packet> resting;  // After a fault, until the rail watch's next round.
  unsigned packets = 0;  // In those three.
  unsigned next_control_rail = 0;
  unsigned next_data_rail = 0;
  std::uint64_t messages = 0;  // Eager packets and tagged messages posted so far.
  Vitals vitals;

 private:
  List<Link, Talking>& talking_;
  List<Link, Busy>& busy_;
};

}  // namespace weft::engine
