// Declares the engine: one worker's whole protocol over one transport. This file holds only its
// members and its API. engine_impl.h lists the files that define the functions, and exactly one
// unit for each transport includes that list and instantiates the class.
#pragma once

#include <chrono>
#include <list>

#include "engine/connection/manager.h"
#include "engine/failover/barriers.h"
#include "engine/failover/rail_monitor.h"
#include "engine/p2p/egress.h"
#include "engine/p2p/receiver.h"
#include "engine/peer/keepalive.h"
#include "engine/peer/observer.h"
#include "engine/peer/peer_monitor.h"
#include "engine/peer/rx_pool.h"
#include "engine/rma/team.h"

namespace weft::engine {

struct Options {
  // Where the engine adds up its traffic. The counters outlive the engine, and share its lock.
  WorkerCounters& counters;
  // The worker's id, which also seeds its nonces. No two workers may have the same seed.
  std::uint64_t seed;
  ProcessName name;           // Peers take its id from `seed`, by wire::process_of.
  std::uint32_t max_message;  // The largest message that may be sent, in bytes.
  std::uint32_t eager_max;    // The largest message that may be sent eagerly. Zero allows none.
  // The least average size of a message's stripes, in bytes. If it is empty, that goes by the load.
  std::optional<std::uint32_t> stripe_min;
  std::chrono::seconds connect_timeout;
  Timeouts timeouts;
  // True if a backstop thread runs progress passes while the application makes no call.
  bool backstop;
  // True if the caller uses its marked receives as NCCL does its LL and LL128 rings.
  bool standing_grants;
  Observer* observer = nullptr;  // It must outlive the engine.
};

// The engine is not thread-safe: its owner serialises every call but must_wait(). Unless a comment
// says otherwise, a null or false result means "try again later" if the connection's failure() is
// still empty.
template <Transport T>
class Engine {
 public:
  // Only one progress pass in this many runs the timers, so the others need not read the clock.
  static constexpr std::uint32_t kPassesPerTimerRun = 32;

  Engine(T& transport, const Options& options);
  Engine(const Engine&) = delete;
  ~Engine();

  // Opening and closing connections, defined in connection/lifecycle_impl.h.

  // A one-sided listener accepts only RMA connections, and any other accepts only two-sided ones.
  Listener& listen(bool one_sided = false) { return connections_.listen(one_sided); }
  wire::Handle handle(const Listener& listener) const { return peers_.handle(listener.nonce); }
  template <class End = Receiver>
  End* accept(Listener& listener) {
    Connection* connection = accept_any(listener);
    return connection ? &connection->as<End>() : nullptr;
  }
  void close(Listener& listener);
  // Starts to connect to a listener. If `rma_rank` is set, the result is an rma::Origin, and the
  // target learns that rank as ours. Throws SetupError.
  Sender& connect(const wire::Handle& handle, std::optional<std::uint16_t> rma_rank = {},
                  bool tentative = false, std::uint64_t communicator = 0);
  // True once the listener's worker has answered. Returning true also confirms a tentative
  // connection, so the caller must then keep it. If the connection has failed since the handshake,
  // the result is still true, and the first transfer reports the failure.
  bool connected(Sender& sender);
  // Destroys the connection and its requests, and tells the peer. The caller should first run
  // progress passes for as long as Sender::must_linger is true.
  void close(Connection& connection);

  // Two-sided transfers, defined in fast_path.h.

  // Starts to send a message. Null if the message must wait, as when it has no grant and cannot go
  // eagerly.
  Request* send(Sender& sender, const Buffer& buffer);
  // Opens one receive, with an entry for each buffer. Null if there is no room for the entries yet.
  // `into_ring` says that the caller has marked the receive as one of LL or LL128.
  Request* receive(Receiver& receiver, std::span<const Buffer> buffers, bool into_ring = false);
  // These three do what send() and receive() would in the usual case, for any kind of connection
  // and for a buffer that has a registration. In any other case they change nothing and give null.
  Request* send_plainly(Connection& connection, const Buffer& buffer);
  Request* receive_plainly(Connection& connection, const Buffer& buffer);
  Request* receive_into_ring(Connection& connection, const Buffer& buffer);  // For a marked one.
  // Call this when Receiver::count_consumed has returned true.
  void on_consumed(Receiver& receiver);
  // Makes the data that has arrived in these buffers visible to their GPU. A null result with no
  // failure means that the data is visible already.
  Request* flush(Receiver& receiver, std::span<const Buffer> buffers);
  // True once the request is done. The caller then reads its sizes and releases it.
  bool test(Request& request);
  // For a request that is not done: true if test() would have nothing to do. This function needs no
  // lock.
  bool must_wait(Request& request);
  void release(Request& request);

  // Ending access to memory, defined in failover/withdraw_impl.h.

  // On return, the connection will not touch `memory` again, or any memory if `memory` is null. If
  // it was using that memory it fails, and so may other connections whose peers cannot retransmit.
  void withdraw(Connection& connection, const Memory* memory);
  // Asks the connection's sender to give up its standing grants in `memory`, which is about to be
  // withdrawn. The caller should run progress passes for as long as this gives true. The withdrawal
  // then needs no fence, unless the sender was too slow.
  bool retract_rings(Connection& connection, const Memory& memory);
  // Withdraws the memory from every connection.
  void withdraw(const Memory& memory);
  // True while a peer's write may still land in withdrawn memory, because one of our NICs could not
  // close its ingress endpoint. The caller then runs progress passes, until the peers have
  // cancelled their writes or the peer timeout has passed.
  bool withdrawal_incomplete();

  // Puts, gets and signals, defined in rma/rma_impl.h.

  // How many ranks a new team may have, given the room that is left in the completion queues.
  unsigned max_team_size() const { return ingress_.spare_arrivals(); }
  // Makes a team of connections that are already open, and reserves room in the completion queues
  // for its puts. Both vectors are indexed by rank, and their connections must outlive the team.
  rma::Team& open_team(std::vector<rma::Origin*> origins, std::vector<rma::Target*> targets);
  // Destroys the team. The caller must have dropped the team's windows, and closes its connections
  // afterwards.
  void close(rma::Team& team);
  // Takes the result of Origin::put or Origin::get, and returns it unchanged, even if it is null.
  // Sends as many of that origin's queued operations as its target has room for.
  rma::RmaOp* start(rma::RmaOp* operation);
  // True once the operation is done, after which the caller must not use it.
  bool test(rma::RmaOp& operation);
  // Finishes deregistering a window that Team::revoke was called for. On return nothing touches our
  // part of the window: every connection that still might have done so has failed.
  void drop(rma::Window& window);

  // Progress and timers, defined in progress_impl.h.

  // Runs one progress pass: posts what is due and reads every completion queue. True if anything
  // completed. Never throws.
  [[gnu::flatten, gnu::noinline]] bool progress();
  // Runs a progress pass, unless one has run since `poller` was last used and fewer than
  // kCallsPerPass calls have relied on it. True if a pass ran and something completed in it.
  bool progress_if_due(Poller& poller);
  // Reads the clock and runs every timer. Every 32nd progress pass calls this, and so does the
  // backstop thread.
  [[gnu::noinline]] void run_timers();

  // For `weft stats`: adds unfinished work to `device`, and open connections' counts to `totals`.
  void describe(stats::Device& device, WorkerCounters& totals);
  // How many progress passes have run. The count wraps.
  std::uint32_t passes() const { return passes_; }
  bool listening() const { return connections_.listening(); }
  std::uint32_t closes_answered() const { return connections_.closes_answered(); }
  // True if every queued frame, to any peer, has either been sent or been discarded.
  bool control_settled() const { return peers_.all_settled(); }
  PeerTable& peers() { return peers_; }  // For the functions of peer/observer.h.
  // Rises in each liveness interval in which some connection has moved a message.
  std::uint64_t advances() const { return peer_monitor_.advances(); }
  std::size_t peer_count() const { return peers_.size(); }
  // How many packets, frames and writes were ignored as malformed, stale or from an unknown worker.
  std::uint64_t dropped() const { return dropped_; }
  // True once the worker as a whole has failed, which with failover takes a lack of memory. Every
  // connection then fails, new ones included.
  bool failed() const { return failure_.has_value(); }

 private:
  // How many calls may skip their own progress pass, because a recent one has run, before the next
  // call runs another.
  static constexpr int kCallsPerPass = 64;

  // Defined in connection/lifecycle_impl.h.
  Connection* accept_any(Listener& listener);
  void for_each_connection(auto visit);
  void catch_oom(auto work);
  [[gnu::cold, gnu::noinline]] void fail_worker(const Error& error);
  [[gnu::cold, gnu::noinline]] void fail_for_lack_of_memory();
  void fail_all_connections();

  // Defined in fast_path.h.
  bool pass_due(const Poller& poller, std::uint32_t passes);
  bool may_send(Sender& sender);
  Send* try_send(Sender& sender, const Buffer& buffer);
  [[gnu::flatten, gnu::noinline]] Request* retry_after_progress(Sender& sender, Buffer buffer);
  void check_buffers(Receiver& receiver, std::span<const Buffer> buffers);
  Request* finish_post(Connection& connection, Request* request);
  [[gnu::cold, gnu::noinline]] void resolve_unfinished(const Request& request);
  void send_grants_now(Receiver& receiver);
  [[gnu::noinline]] void post_due_mail();
  [[gnu::flatten, gnu::noinline]] void flush_control();
  void flush_control(Peer& peer);

  // Defined in progress_impl.h.
  [[gnu::flatten, gnu::noinline]] void finish_pass(bool completed);
  bool poll();
  [[gnu::flatten, gnu::noinline]] bool poll_from(unsigned rail, std::ptrdiff_t read);
  bool handle_completions(unsigned rail, std::ptrdiff_t read);
  void drain();
  void repost_rx_buffers();
  void post_ingress_ops();
  [[gnu::noinline]] void post_due_ingress_ops();
  void check_peers(Time now);
  void check_peer(Peer& peer);
  void check_rails(Time now);
  bool check_rails_to(Peer& peer);
  void check_busy_senders_reachable();

  // Defined in dispatch_impl.h. Each on_frame returns false if it ignored the frame.
  void on_completion(unsigned rail, const Completion& completion);
  [[gnu::flatten, gnu::noinline]] void on_other_completion(unsigned rail, Completion completion);
  [[gnu::noinline]] void on_ingress_op(IngressOp& op, const Completion& completion);
  void on_write(unsigned rail, const Completion& completion);
  void on_packet(RxBuffer& rx, const Completion& completion);
  bool on_frame(RxBuffer& rx, const wire::Grant& grant, const std::span<const RemoteKey>& keys);
  bool on_frame(RxBuffer& rx, const wire::Eager& eager, const std::span<const std::byte>& payload);
  bool on_frame(RxBuffer& rx, const wire::EagerAck& ack);
  bool on_frame(RxBuffer& rx, const wire::Keepalive& keepalive);
  bool on_frame(RxBuffer& rx, const wire::Note& note, const std::span<const std::byte>& bytes);
  bool on_frame(RxBuffer& rx, const wire::ArrivalQuery& query);
  bool on_frame(RxBuffer& rx, const wire::ArrivalReport& report,
                const std::span<const std::uint8_t>& arrived);
  bool on_frame(RxBuffer& rx, const wire::PlacementConfirm& confirm);
  bool on_frame(RxBuffer& rx, const wire::RmaCommand& command);
  bool on_frame(RxBuffer& rx, const wire::RmaAck& ack);
  bool on_frame(RxBuffer& rx, const wire::WindowInfo& info);
  bool on_frame(RxBuffer& rx, const wire::Revoke& revoke);
  bool on_frame(RxBuffer& rx, const wire::RevokeAck& ack);
  bool on_frame(RxBuffer& rx, const auto&... parts);
  Connection* find(Direction direction, const auto& frame);
  template <class End>
  End* find_rma(Direction direction, const auto& frame);

  // Defined in failover/withdraw_impl.h.
  void withdraw_from(Sender& sender, const Memory* memory);
  void withdraw_from(Inbound& receiver, const Memory* memory);

  // Defined in failover/barriers_impl.h.
  [[gnu::cold, gnu::noinline]] void raise_barriers();
  void cancel_when_quiet(Time now);
  void answer_queries();
  Unclosed unclosed(Role role) const;
  void close_egress(RailMask rails);
  void close_ingress();
  void settle_ingress(RailMask rails);
  void reopen(Role role, RailMask rails);
  void take_lost_rails();
  void revive_rails();

  // Defined in rma/rma_impl.h.
  bool launch(rma::Origin& origin);
  [[gnu::noinline]] void advance_rma();
  void review_teams(Time now);

  T& transport_;
  // Set when RMA input has arrived or an origin has a backlog, so that the progress pass calls
  // advance_rma(), which clears it once no backlog is left.
  bool rma_due_ = false;
  const unsigned rails_;
  const std::uint32_t max_message_;
  Published<std::uint32_t> passes_ = 0;
  // How many more calls may rely on the latest progress pass. Threads that do not hold the lock
  // lower it too, and a lost update only moves the next pass a little.
  Published<int> calls_left_ = kCallsPerPass;
  std::uint64_t dropped_ = 0;
  std::optional<Error> failure_;  // Why the whole worker has failed. It is never cleared.
  Barriers barriers_;
  ControlQueue control_queue_;
  RxPool rx_pool_;
  PeerTable peers_;
  SenderPools sender_pools_;
  rma::OriginPools origin_pools_;
  Ingress ingress_;
  Egress egress_;
  // Owns the connections. The peers and pools that they refer to are declared earlier, and so
  // outlive them.
  ConnectionManager connections_;
  KeepaliveSender keepalives_;
  PeerMonitor peer_monitor_;
  RailMonitor rail_monitor_;
  std::list<rma::Team> teams_;
  Time next_team_review_{};
  // The clock for deadlines, which leaves out the time for which this process was paused.
  Time running_time_{};
  Time last_timer_run_{};
};

}  // namespace weft::engine
