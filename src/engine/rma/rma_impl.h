// The engine's functions for puts, gets and signals. An RMA connection is a Connection of kind
// rma_origin or rma_target, and so shares set-up, stripes, fences and retransmission with the rest.
#pragma once

#include "engine/engine.h"
#include "engine/rma/rma_errors.h"

namespace weft::engine {

// EFA does not guard its completion queues against overrun, and a put needs no grant. So each rank
// gets a depth, which limits its unretired operations, out of the room that is left in the queues.
template <Transport T>
rma::Team& Engine<T>::open_team(std::vector<rma::Origin*> origins,
                                std::vector<rma::Target*> targets) {
  constexpr unsigned kTeamsToShare = 4;  // NCCL opens up to this many teams for one communicator.
  const auto ranks = static_cast<unsigned>(origins.size());
  const unsigned depth =
      std::clamp(ingress_.spare_arrivals() / kTeamsToShare / ranks, 1U, rma::kMaxDepth);
  rma::Team& team =
      teams_.emplace_back(std::move(origins), std::move(targets), depth, max_message_);
  ingress_.reserved += ranks * depth;
  return team;
}

template <Transport T>
void Engine<T>::close(rma::Team& team) {
  assert(ingress_.reserved >= team.ranks() * team.depth());
  ingress_.reserved -= team.ranks() * team.depth();
  teams_.remove_if([&](const rma::Team& other) { return &other == &team; });
}

template <Transport T>
rma::RmaOp* Engine<T>::start(rma::RmaOp* operation) {
  if (!operation) return nullptr;
  rma::Origin& origin = *operation->origin;
  catch_oom([&] { rma_due_ |= launch(origin); });
  // While a control packet to this peer is in flight, RmaCommand frames wait for the next progress
  // pass, so that several can share a packet.
  const ControlQueue::PerPeer& control = origin.peer.control;
  if (control.has_sources() && !control.has_packets()) flush_control(origin.peer);
  operation->poller.record(passes_);
  return operation;
}

template <Transport T>
bool Engine<T>::test(rma::RmaOp& operation) {
  rma::Origin& origin = *operation.origin;
  if (!origin.done(operation)) progress_if_due(operation.poller);
  if (origin.failure() || !origin.done(operation)) return false;
  origin.release_op(operation);
  return true;
}

template <Transport T>
void Engine<T>::drop(rma::Window& window) {
  rma::Team& team = window.team;
  // Every connection that still uses the window fails first, so that one fence serves them all.
  for (unsigned rank = 0; rank < team.ranks(); ++rank) {
    if (team.target(rank).awaits_revocation()) team.target(rank).fail(rma::errors::kept_window());
    if (team.origin(rank).busy_with(&window)) team.origin(rank).fail(errors::memory_withdrawn());
  }
  for (unsigned rank = 0; window.memory && rank < team.ranks(); ++rank) {
    withdraw(team.target(rank), window.memory);
    if (team.origin(rank).failure()) withdraw(team.origin(rank), window.memory);
  }
  team.forget(window);
}

// Sends as many of the origin's queued operations as its target has room for. True if some remain.
template <Transport T>
bool Engine<T>::launch(rma::Origin& origin) {
  while (rma::RmaOp* operation = origin.launch()) {
    if (operation->writes() && may_send(origin))
      operation->send =
          egress_.start_put(transport_, origin, operation->source(), operation->action_code);
  }
  return origin.ListItem<rma::Backlogged>::listed();
}

// Runs at the end of a progress pass in which an RMA frame or put arrived, or an origin has a
// backlog. Stores the pending signals, and sends the queued operations that their targets now have
// room for.
template <Transport T>
void Engine<T>::advance_rma() {
  catch_oom([&] {
    for (rma::Team& team : teams_) team.write_signals();
    for (rma::Origin& origin : origin_pools_.backlogged) launch(origin);
    rma_due_ = !origin_pools_.backlogged.empty();
  });
}

// Runs the teams' timers, which send delayed acknowledgements and detect failed ranks.
template <Transport T>
void Engine<T>::review_teams(Time now) {
  constexpr std::chrono::milliseconds kPeriod{5};
  if (teams_.empty() || now < next_team_review_) return;
  next_team_review_ = now + kPeriod;
  for (rma::Team& team : teams_) {
    for (unsigned rank = 0; rank < team.ranks(); ++rank) {
      if (team.origin(rank).peer_has_all())
        catch_oom([&] { egress_.assume_delivered(team.origin(rank)); });
    }
    team.review();
  }
}

}  // namespace weft::engine
