// One end of a one-way connection: its identity, its counts, and how it ends. A protocol derives
// from it to move data.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "common/deadline.h"
#include "common/error.h"
#include "common/list.h"
#include "engine/peer/peer.h"
#include "tracing_impl/tracer.h"

namespace weft::engine {

struct Timed;
struct Unaccepted;
using TimedConnections = List<Connection, Timed>;

// A base for whatever the layer above keeps for each connection.
struct Owner {};

enum class Direction : std::uint8_t { sending, receiving };

// A wait for signals is no stall: it lasts as long as its group, and only needs the peer alive.
// Nor is a wait for a confirmation, which never comes if the sender has kept another connection.
enum class Wait : std::uint8_t {
  nothing,
  answer,
  confirmation,
  grant,
  queue,
  completion,
  data,
  window,
  signals
};

// A caller may dial several listeners at once and keep only its first success. Its connections are
// tentative: each must be confirmed by the sender before the receiver may accept it.
enum class Confirmation : std::uint8_t { not_needed, pending, given, abandoned };

struct Identity {
  Link& link;
  TimedConnections& timed;
  Direction direction;
  std::uint16_t id;
  std::uint8_t generation;
  std::uint64_t nonce;
  std::optional<std::uint16_t> member;  // If it is one-sided, the rank of the end that dialled.
};

struct Counters {
  struct Rail {
    std::uint64_t bytes = 0;
    std::uint64_t transfers = 0;  // Stripes and eager packets.
  };
  std::uint64_t messages = 0;  // Accepted for sending, or wholly arrived.
  std::uint64_t eager = 0;
  std::array<Rail, kMaxRails> rails;

  std::uint64_t bytes() const {
    std::uint64_t total = 0;
    for (const Rail& rail : rails) total += rail.bytes;
    return total;
  }
  void count_transfer(unsigned rail, std::uint64_t bytes) {
    rails[rail].bytes += bytes;
    ++rails[rail].transfers;
  }
};

// NCCL polls each of its requests in turn; one sweep for each such pass is enough.
class Poller {
 public:
  // True if nobody has swept since this poller last looked.
  bool due(std::uint32_t sweeps) const { return seen_ == sweeps; }
  void looked(std::uint32_t sweeps) { seen_ = sweeps; }

 private:
  std::uint32_t seen_ = 0;
};

class Connection : public Identity,
                   public ListItem<OnLink>,
                   public ListItem<Timed>,
                   public ListItem<Unaccepted> {
 public:
  explicit Connection(const Identity& identity);
  virtual ~Connection() { link.ledger.add(*this); }

  // What a caller is waiting for that depends on the peer.
  virtual Wait waits_for() const = 0;
  // For a Tally: what has left this end, if none is still on its way, and what has reached it.
  virtual std::optional<std::uint32_t> given() const = 0;
  virtual std::uint32_t taken() const = 0;
  virtual bool awaits_repair() const { return !link.knows_us; }

  // For `weft stats`: adds what is unfinished here to the device's list, and the rest to `ledger`.
  virtual void describe(stats::Device& device, WorkerCounters& ledger) const;

  std::uint32_t short_nonce() const { return static_cast<std::uint32_t>(nonce); }

  // Every later call reports the first failure.
  const std::optional<Error>& failure() const { return failure_; }
  [[gnu::cold]] void fail(const Error& error,
                          wire::Close::Reason reason = wire::Close::Reason::aborted);

  // Set once the peer has closed or cannot be reached. What it sent before may still arrive.
  const std::optional<Error>& ending() const { return ending_; }
  bool all_arrived() const { return promised_ == counters.messages; }
  bool given_up() const { return given_up_; }
  // Of a sender, whose receiver has closed.
  bool peer_has_all() const { return peer_has_all_; }
  // For a caller whose request is unfinished: fails it if it never will be.
  void fail_if_exhausted() {
    if (ending_ && (given_up_ || all_arrived())) fail(*ending_);
  }

  // Tells the peer, at most once, that we are done.
  void say_goodbye(wire::Close::Reason reason);
  void say_tally();
  void on_close(const wire::Close& close);
  void on_link_lost(Fault fault);
  void check_grace(Time now);

  // Until the Welcome has come.
  struct Dialling {
    std::uint64_t listener;
    Deadline give_up;
  };
  std::optional<Dialling> dialling;
  [[no_unique_address]] trace::TraceState<trace::Range> connecting;
  // The latest Hello, Welcome or Confirm from this end, and when to repeat it if it is unanswered.
  struct Handshake {
    std::uint64_t ticket = 0;
    Deadline repeat;
    Duration patience{};
  };
  Handshake handshake;
  Confirmation confirmation = Confirmation::not_needed;
  // Of a sender: whether its caller may use it.
  bool established() const { return !dialling && confirmation != Confirmation::pending; }

  std::uint16_t peer_id = 0;
  std::uint8_t peer_generation = 0;
  // The receiver's, when it was made. For a sender, the latest that it knows the receiver lived to
  // see.
  std::optional<std::uint16_t> ingress_epoch;
  Counters counters;
  Poller poller;  // For calls that have no request yet.
  Owner* owner = nullptr;

  // The watch's.
  std::uint64_t messages_last_round = 0;
  std::int64_t stalled_rounds = 0;
  std::int64_t overdue_rounds = 0;
  std::optional<std::uint32_t> owed;  // By the peer's Tally, until it has come.

 protected:
  stats::Pending pending(stats::Work work, stats::Awaited awaited, std::size_t bytes = 0,
                         RailMask rails = 0) const;

 private:
  void begin_ending(const Error& error, Duration grace);

  std::optional<Error> failure_;
  std::optional<Error> ending_;
  std::optional<std::uint64_t> promised_;  // Messages that a closed sender says it sent.
  Deadline grace_;
  bool given_up_ = false;
  bool peer_has_all_ = false;
  bool goodbye_needed_ = true;
};

}  // namespace weft::engine
