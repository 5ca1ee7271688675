// One end of a one-way connection: its identity, its counts, and its states from set-up to close.
// The classes that move data derive from it. docs/internals/architecture.md draws the states.
#pragma once

#include <array>
#include <cassert>
#include <cstdint>
#include <optional>

#include "common/deadline.h"
#include "common/error.h"
#include "common/list.h"
#include "common/published.h"
#include "engine/peer/peer.h"
#include "tracing_impl/tracer.h"

namespace weft::engine {

struct Timed;       // Tags the list of connections that the connection manager's timers visit.
struct Unaccepted;  // Tags a listener's list of connections that accept has not returned yet.
using TimedConnections = List<Connection, Timed>;

// A base class for the object that the engine's caller keeps for each connection.
struct Owner {};

enum class Direction : std::uint8_t { sending, receiving };

// What a connection is waiting for from its peer. The peer monitor uses it to decide whether the
// peer must show that it is alive, and to word the warning about a stall.
enum class Wait : std::uint8_t {
  nothing,
  answer,  // The reply to our ConnectRequest.
  // The sender's ConnectConfirm. This wait is never reported as a stall, because the frame never
  // comes if the sender has kept another connection.
  confirmation,
  grant,       // A grant for the message that NCCL is trying to send.
  queue,       // Room in the provider's send queue.
  completion,  // The completion or acknowledgement of something that we have posted.
  data,        // The message for a receive, or the answer to a get.
  window,      // The peer's part of an RMA window.
  // Any signal that the peer may send. This wait is never reported as a stall, because it lasts as
  // long as the team. It only makes the monitor check that the peer is alive.
  signals
};

// What keeps a connection's own work from advancing. Lateness of the peer is never among these, so
// the peer monitor fails a connection that has had an obstacle for the whole peer timeout.
enum class Obstacle : std::uint8_t {
  none,
  undelivered,     // What we send does not complete, or completes with faults.
  no_rail,         // No working rail has both ends' buffers registered.
  missing_answer,  // The report or the addresses that an ArrivalQuery asks for do not come.
  no_barrier,      // Neither end's NIC has confirmed a close, so a lost write may still land.
  gpu,             // A flush or a copy to the GPU does not finish.
};

// How far a connection's handshake has come.
enum class SetupState : std::uint8_t {
  connecting,  // A sender has had no ConnectReply yet.
  // A tentative connection has been answered, but the sender has not sent its ConnectConfirm yet,
  // or the receiver has not had it.
  unconfirmed,
  established,
  abandoned,  // The sender closed an unconfirmed connection, so this receiver is about to close.
};

// Whether the other end is still there. A connection can also fail, in any state: see failure().
enum class EndState : std::uint8_t {
  open,
  draining,  // The peer has closed or cannot be reached, but what it sent may still arrive.
  expired,   // The grace period for those late arrivals has passed.
};

// The bits of a connection's gate, each of which keeps some of NCCL's calls off their shortest
// path. Whatever makes a bit true sets it at once. The last three are cleared by the next call that
// takes the long path and finds nothing unusual.
namespace gate {
inline constexpr std::uint8_t kOver = 1;  // The connection has failed or is ending.
inline constexpr std::uint8_t kNoPlainSend = 2;
inline constexpr std::uint8_t kNoPlainReceive = 4;
inline constexpr std::uint8_t kNoRingReceive = 8;
inline constexpr std::uint8_t kNoShortReceive = kNoPlainReceive | kNoRingReceive;
}  // namespace gate

// The facts about a connection that are fixed when it opens.
struct Identity {
  // Says which class the connection has: Sender, Receiver, rma::Origin or rma::Target.
  enum class Kind : std::uint8_t { sender, receiver, rma_origin, rma_target };

  static constexpr Direction direction_of(Kind what) {
    return what == Kind::sender || what == Kind::rma_origin ? Direction::sending
                                                            : Direction::receiving;
  }
  Direction direction() const { return direction_of(kind); }
  bool sending() const { return direction() == Direction::sending; }
  bool is_rma() const { return kind == Kind::rma_origin || kind == Kind::rma_target; }

  Peer& peer;
  TimedConnections& timed;  // The list that the connection joins while it has a timer running.
  Kind kind;
  // True if the sender's caller may be connecting to several listeners and will keep only its first
  // success. The receiver may then accept the connection only after the sender has confirmed it.
  bool tentative;
  std::uint16_t id;         // The index in this worker's table for the connection's direction.
  std::uint8_t generation;  // How often `id` has been reused, modulo 8.
  std::uint64_t nonce;      // A random number that names the connection at both ends.
  std::uint16_t rma_rank;   // The origin's rank in its team. Zero unless is_rma().
};

// The traffic of one connection.
struct Counters {
  struct Rail {
    std::uint64_t bytes = 0;
    std::uint64_t transfers = 0;  // The number of stripes and eager packets.
  };
  // The messages that a sender has accepted from its caller, or that a receiver has had in full. At
  // an RMA target, the operations that it has retired.
  std::uint64_t messages = 0;
  std::uint64_t eager = 0;     // How many of `messages` were sent eagerly.
  std::uint64_t standing = 0;  // How many of a sender's `messages` went under a standing grant.
  std::uint64_t grants_in_packets = 0;  // How many grants a receiver has sent in packets.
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
  void uncount_transfer(unsigned rail, std::uint64_t bytes) {
    rails[rail].bytes -= bytes;
    --rails[rail].transfers;
  }
};

// Remembers the engine's count of progress passes when one request, listener or team was last
// polled. NCCL polls each of its requests in turn, and this lets them all share one pass.
class Poller {
 public:
  // True if no progress pass has run since record() was last called.
  bool due(std::uint32_t passes) const { return seen_ == passes; }
  void record(std::uint32_t passes) { seen_ = passes; }

 private:
  std::uint32_t seen_ = 0;
};

// What the peer monitor knows of one connection's wait. Times are in liveness intervals.
struct StallState {
  std::uint64_t messages_at_last_check = 0;
  // How long the connection has waited without a message. Zero while it waits for nothing.
  std::int64_t intervals = 0;
  // How long the connection has been stalled while received_count() was short of `expected_count`,
  // or awaits_acknowledgement() was true.
  std::int64_t overdue_intervals = 0;
  // What the peer's CountCheck says it has sent. Cleared once received_count() has reached it.
  std::optional<std::uint32_t> expected_count;

  std::uint64_t finished_at_last_check = 0;
  // How long the connection has had an obstacle without finishing anything.
  std::int64_t obstructed_intervals = 0;
  RailMask moving = 0;  // The rails that have delivered data to the peer in that time.
  // The latest fault since the connection finished anything, whether it came in the current
  // interval, and in how many intervals there was one.
  Fault fault;
  bool new_fault = false;
  unsigned fault_intervals = 0;

  void on_fault(Fault latest) {
    fault = latest;
    new_fault = true;
  }
};

class Connection : public Identity,
                   public ListItem<OnPeer>,
                   public ListItem<Timed>,
                   public ListItem<Unaccepted> {
 public:
  explicit Connection(const Identity& identity);
  virtual ~Connection() { peer.worker_counters.add(*this); }

  // Casts to a derived class, and asserts that the connection's kind has that class.
  template <class End>
  End& as() {
    assert(End::is_kind(kind));
    return static_cast<End&>(*this);
  }
  static bool is_kind(Kind /*what*/) { return true; }

  virtual Wait waits_for() const = 0;
  // The count for a CountCheck frame: how many messages a sender has sent, or the number of the
  // first entry that a receiver has not granted. Empty if no count can be given, as while a send is
  // unfinished.
  virtual std::optional<std::uint32_t> sent_count() const = 0;
  // The count to compare with the peer's CountCheck: at a sender, the number of the first entry
  // whose grant it has not applied, and at a receiver, how many messages it has had.
  virtual std::uint32_t received_count() const = 0;
  // True while the connection waits for a frame that the peer sends without its application's help.
  virtual bool awaits_acknowledgement() const { return false; }
  virtual Obstacle obstacle() const { return Obstacle::none; }
  // A count that changes whenever the connection finishes work that could have had an obstacle.
  virtual std::uint64_t finished_work() const { return 0; }
  virtual void on_liveness_interval() {}
  // Called when the peer's ingress epoch has changed from `previous_epoch`. `arrivals_lost` says
  // that its fence may have discarded the arrivals of our writes.
  virtual void on_peer_fence(std::uint16_t /*previous_epoch*/, bool /*arrivals_lost*/) {}

  // The sender's mailbox, which a ConnectRequest carries from the one function to the other.
  virtual wire::MailboxAddress mailbox_address() const { return {}; }
  virtual void on_mailbox_address(const wire::MailboxAddress& /*address*/) {}

  // For `weft stats`: adds unfinished work to `device`, and this connection's counts to `totals`.
  virtual void describe(stats::Device& device, WorkerCounters& totals) const;

  // The low half of the nonce, which is all that frames on the data path carry.
  std::uint32_t short_nonce() const { return static_cast<std::uint32_t>(nonce); }
  // True if none of these bits of the gate is set, nor gate::kOver.
  bool passes_gate(std::uint8_t bits) const { return (gate_ & (bits | gate::kOver)) == 0; }
  // True if the connection has failed or is ending. This function needs no lock.
  bool is_over() const { return (gate_.peek() & gate::kOver) != 0; }
  // True if a write was meant for an earlier connection with our id. That cannot be told for a put,
  // whose immediate holds an action code in place of the generation.
  bool is_stale(const wire::WriteImmediate& immediate) const {
    return generation != immediate.generation % wire::WriteImmediate::kGenerations &&
           kind != Kind::rma_target;
  }

  SetupState setup_state() const { return setup_state_; }
  bool connecting() const { return setup_state_ == SetupState::connecting; }
  bool established() const { return setup_state_ == SetupState::established; }
  // Leaves the connecting state, because the ConnectReply has come or the connection is closing.
  void stop_connecting();
  // Establishes a tentative connection, when its ConnectConfirm is queued or has come.
  void on_confirmed();

  // The connection's first error. It is never cleared, and every later call reports it.
  const std::optional<Error>& failure() const { return failure_; }
  // Records the error and queues a Close frame, unless the connection has failed already.
  [[gnu::cold]] void fail(const Error& error,
                          wire::Close::Reason reason = wire::Close::Reason::aborted);

  // The error that a request gets if it turns out that the request can never finish. It is set only
  // in the draining and expired states, in which the connection is said to be "ending".
  const std::optional<Error>& ending() const { return ending_; }
  bool expired() const { return end_state_ == EndState::expired; }
  // True at a receiver once the sender has closed and every message that it sent has arrived.
  bool all_arrived() const { return final_count_ == counters.messages; }
  // True at a receiver once the sender has closed with none of its writes unfinished.
  bool sender_has_finished() const { return final_count_.has_value(); }
  // True at a sender once the receiver has closed with every message that we sent.
  bool peer_has_all() const { return peer_has_all_; }
  // Fails the connection if nothing more can arrive. Call it only while a request is unfinished.
  void fail_if_exhausted() {
    if (ending_ && (expired() || all_arrived())) fail(*ending_);
  }

  // Queues a Close frame, unless one has been queued before or the peer has closed.
  void queue_close(wire::Close::Reason reason);
  void queue_count_check();
  void on_close(const wire::Close& close);
  // Handles the news that the peer has gone, or that a control packet to it is lost for good.
  void on_peer_lost(const Error& error);
  // Moves a draining connection to the expired state once its grace period has passed.
  void check_grace(Time now);

  // What a sender needs while it is connecting.
  struct Attempt {
    std::uint32_t listener = 0;  // The listener's nonce, from its handle.
    Deadline give_up;
  };
  Attempt attempt;
  [[no_unique_address]] trace::TraceState<trace::Range> connect_range;

  // The latest ConnectRequest, ConnectReply or ConnectConfirm that this end has queued.
  struct Handshake {
    std::uint64_t ticket = 0;  // The frame's ticket in the control queue.
    Deadline repeat;           // When to send the frame again, if it is still unanswered.
    Duration interval{};       // The wait before that repeat, which doubles each time.
  };
  Handshake handshake;

  // The other end's id and generation, from the handshake. Only a sender learns the generation.
  std::uint16_t peer_id = 0;
  std::uint8_t peer_generation = 0;
  // At a receiver, its worker's ingress epoch when the connection opened. At a sender, the epoch in
  // which the receiver has let it write, with its ConnectReply, a grant or an ArrivalReport.
  std::uint16_t ingress_epoch = 0;

  // What the immediate of a message in one stripe is, but for its entry and kStanding. Only a
  // Receiver that takes writes has a value that an immediate can match.
  std::uint32_t whole_message_immediate = UINT32_MAX;

  Counters counters;
  Poller poller;  // Used by calls that have no request yet, such as a send that lacks its grant.
  Owner* owner = nullptr;
  StallState stall;
  std::uint64_t communicator = 0;  // NCCL's id, for logs and traces. Zero if NCCL gives none.

 protected:
  bool wants_close_answer_ = false;  // The value of Close::wants_answer in our own Close.

  void set_gate(std::uint8_t bit, bool closed = true) {
    gate_ = static_cast<std::uint8_t>(closed ? gate_ | bit : gate_ & ~bit);
  }
  // Makes one row of `weft stats`' list of unfinished work.
  stats::Pending pending(stats::Work work, stats::Awaited awaited, std::size_t bytes = 0,
                         RailMask rails = 0) const;

 private:
  void begin_ending(const Error& error, Duration grace);

  Published<std::uint8_t> gate_ = gate::kNoPlainSend | gate::kNoShortReceive;
  SetupState setup_state_;
  EndState end_state_ = EndState::open;
  std::optional<Error> failure_;
  std::optional<Error> ending_;
  std::optional<std::uint64_t> final_count_;  // How many messages a closed sender says it sent.
  std::uint64_t messages_at_grace_ = 0;       // `counters.messages` when `grace_` was last started.
  Duration grace_length_{};
  Deadline grace_;  // When the draining state expires.
  bool peer_has_all_ = false;
  bool close_frame_needed_ = true;  // Cleared once either end has sent a Close frame.
};

}  // namespace weft::engine
