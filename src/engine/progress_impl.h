// The engine's progress pass, and the timers that some passes run.
#pragma once

#include "engine/engine.h"
#include "engine/p2p/transfer_errors.h"

namespace weft::engine {

// Most passes find nothing to do, so everything but the tests for work is in other functions.
template <Transport T>
bool Engine<T>::progress() {
  calls_left_ = kCallsPerPass;
  if (++passes_ % kPassesPerTimerRun == 0) run_timers();
  if (!ingress_.mailer.due.empty()) post_due_mail();
  if (control_queue_.has_work()) flush_control();
  const bool completed = poll();
  if (barriers_.due || rma_due_ || egress_.has_waiting() || !ingress_.ops.due.empty() ||
      rx_pool_.has_unposted() || control_queue_.has_work()) [[unlikely]] {
    finish_pass(completed);
  }
  return completed;
}

template <Transport T>
void Engine<T>::finish_pass(bool completed) {
  catch_oom([&] { repost_rx_buffers(); });
  if (barriers_.due) raise_barriers();
  // Waiting stripes get the room that completions have just made, before any new message can.
  catch_oom([&] { egress_.retry(transport_); });
  post_ingress_ops();
  if (rma_due_) advance_rma();
  if (completed) flush_control();
}

template <Transport T>
bool Engine<T>::progress_if_due(Poller& poller) {
  const bool completed = pass_due(poller, passes_) && progress();
  poller.record(passes_);
  return completed;
}

// Handles one batch of completions from each rail. True if there were any.
template <Transport T>
bool Engine<T>::poll() {
  unsigned rail = 0;
  do {
    const std::ptrdiff_t read = transport_.read_queue(rail);
    if (read != T::kNothingRead) return poll_from(rail, read);
  } while (++rail < rails_);
  return false;
}

// Goes on with poll() from the first rail whose queue was not empty.
template <Transport T>
bool Engine<T>::poll_from(unsigned rail, std::ptrdiff_t read) {
  bool completed = false;
  for (;; read = transport_.read_queue(rail)) {
    if (read != T::kNothingRead) completed |= handle_completions(rail, read);
    if (++rail == rails_) return completed;
  }
}

template <Transport T>
bool Engine<T>::handle_completions(unsigned rail, std::ptrdiff_t read) {
  const auto handle = [this, rail](const Completion& completion) {
    catch_oom([&] { on_completion(rail, completion); });
  };
  bool completed = false;
  catch_oom([&] {
    const auto [any, fault] = transport_.deliver(rail, read, handle);
    if (fault) fail_worker(errors::device_failed("a completion queue could not be read", fault));
    completed = any;
  });
  return completed;
}

// Handles completions until none is left. The loop ends because it sends no grant, so every peer
// soon runs out of grants and eager credit.
template <Transport T>
void Engine<T>::drain() {
  for (bool completed = true; completed; repost_rx_buffers()) completed = poll();
}

template <Transport T>
void Engine<T>::repost_rx_buffers() {
  if (const Fault fault = rx_pool_.repost(transport_))
    fail_worker(errors::device_failed("a receive could not be posted", fault));
}

template <Transport T>
void Engine<T>::post_ingress_ops() {
  if (!ingress_.ops.due.empty()) post_due_ingress_ops();
}

template <Transport T>
void Engine<T>::post_due_ingress_ops() {
  catch_oom([&] {
    for (IngressQueue& queue : ingress_.ops.due)
      queue.post(transport_, rx_pool_.memory(), peers_.scratch());
  });
}

template <Transport T>
void Engine<T>::run_timers() {
  AsyncError async_error;
  catch_oom([&] {
    async_error = transport_.async_error();
    ingress_.grant_holds.run_timers();
    take_lost_rails();
    const Time now = transport_.now();
    // A longer gap between two timer runs is a pause of our own, which must expire no deadline.
    constexpr Duration kLongestGap = std::chrono::seconds(1);
    running_time_ += std::min(now - std::exchange(last_timer_run_, now), kLongestGap);
    connections_.run_timers(running_time_);
    check_peers(now);
    review_teams(now);
    check_rails(now);
  });
  if (async_error.of_some_peer) {
    catch_oom([&] { check_busy_senders_reachable(); });
  } else if (async_error.fault) {
    fail_worker(errors::device_failed("the provider has failed", async_error.fault));
  }
  if (failure_) fail_all_connections();  // Connections may have opened since the worker failed.
}

// Once in each liveness interval, acts on the peer monitor's verdict on every peer.
template <Transport T>
void Engine<T>::check_peers(Time now) {
  if (!peer_monitor_.start_interval(now)) return;
  peers_.for_each([&](Peer& peer) { check_peer(peer); });
  egress_.eager().repeat_unanswered();
}

template <Transport T>
void Engine<T>::check_peer(Peer& peer) {
  const PeerMonitor::Verdict verdict = peer_monitor_.check(peer);
  if (verdict.failure) peer.fail_open_connections(*verdict.failure);
  const RailMask moving = peer.rails.take_moving();
  for (Connection& connection : peer.connections) {
    const PeerMonitor::ConnectionVerdict own = peer_monitor_.check(connection, moving);
    if (own.failure) connection.fail(*own.failure, own.reason);
    if (own.compare_counts) connection.queue_count_check();
    connection.on_liveness_interval();
  }
  if (peer.uncancelled_deadline.passed(running_time_)) peer.uncancelled_rails = 0;
  peer.acknowledge_if_due();
  if (peer.connections.empty() && !peer.awaits_ack) return;
  keepalives_.retry(peer);
  // A rail that refuses its keepalive here has been refusing since an earlier call.
  const bool in_doubt = peer.rails.unreachable() || peer.liveness.fault || verdict.ack_overdue ||
                        KeepaliveSender::refusing(peer) != 0;
  if (in_doubt && peers_.has_gone(peer)) {
    peer.rails.mark_unreachable();
    peers_.stop_expecting_ack(peer);
    peer.on_lost(errors::peer_gone(peer.liveness.fault));
  }
  if (verdict.repeat_update) peer.announce();
  if (verdict.request_keepalive) keepalives_.request_answers(peer);
}

// Once in each of the rail monitor's rounds, checks the rails to every peer that has work, and
// retries the packets and receives that had a fault.
template <Transport T>
void Engine<T>::check_rails(Time now) {
  if (!rail_monitor_.start_round(now)) return;
  take_lost_rails();
  if (barriers_.out_of_service != 0) revive_rails();
  for (Peer& peer : peers_.busy()) {
    peer.rails.update_weights(passes_);
    peers_.remove_stale_addresses(peer);
    if (!check_rails_to(peer)) peers_.busy().remove(peer);
  }
  rx_pool_.retry_deferred();
  ingress_.ops.routes.review(now);
  if (ingress_.ops.open == 0) return;
  connections_.table(Direction::receiving).for_each([&](Connection& connection) {
    if (!connection.is_rma()) connection.as<Receiver>().ingress_queue().check_stuck(transport_);
  });
}

// Acts on the rail monitor's verdict on one peer. False once that peer needs no further rounds.
template <Transport T>
bool Engine<T>::check_rails_to(Peer& peer) {
  const RailVerdict verdict = rail_monitor_.check(peer);
  if (verdict.reroute) {
    control_queue_.reroute(peer);
    ingress_.mailer.reroute(peer);
    egress_.reroute(peer);
  }
  if (peer.connections.empty() && peer.control.empty()) return false;
  if (verdict.probes != 0) keepalives_.send_on(peer, verdict.probes);
  peer.rails.check_reachable(KeepaliveSender::refusing(peer));
  return verdict.active || peer.rails.needs_monitoring() || peer.control.has_deferred_packets();
}

// Runs when the provider reports that some peer is unreachable without saying which. Sends a frame
// to each peer that has unfinished sends, so that the frame to the dead one fails.
template <Transport T>
void Engine<T>::check_busy_senders_reachable() {
  connections_.table(Direction::sending).for_each([&](Connection& connection) {
    if (connection.as<Sender>().unfinished()) peers_.check_reachable(connection.peer);
  });
}

}  // namespace weft::engine
