// One worker's whole protocol: the two-sided engine, and groups that put, get and signal over it.
#pragma once

#include <list>

#include "engine/engine.h"
#include "engine/rma/errors.h"
#include "engine/rma/team.h"

namespace weft::rma {

// Origins comes first so that it outlives the connections.
template <engine::Transport Port>
class Engine final : Origins, engine::Extension, public engine::Engine<Port> {
  using Base = engine::Engine<Port>;

 public:
  Engine(Port& port, const engine::Options& options) : Base(port, options, *this) {}

  using Base::close;
  using Base::release;
  using Base::test;

  unsigned most_ranks() const { return this->spare_arrivals(); }

  // EFA does not guard its completion queues, and a put needs no leave. So each rank gets a depth,
  // from a part of the room that is left. There may be at most `most_ranks`.
  Group& open_group(std::vector<Origin*> origins, std::vector<Target*> targets) {
    const auto ranks = static_cast<unsigned>(origins.size());
    const unsigned depth =
        std::clamp(this->spare_arrivals() / kGroupsToShare / ranks, 1U, kMaxDepth);
    Group& group =
        groups_.emplace_back(std::move(origins), std::move(targets), depth, this->max_message());
    this->reserved_arrivals() += ranks * depth;
    return group;
  }
  // Its windows must have gone. Its connections are still to be closed.
  void close(Group& group) {
    this->reserved_arrivals() -= group.ranks() * group.depth();
    groups_.remove_if([&](const Group& other) { return &other == &group; });
  }

  // Sends what an origin has queued, as far as its target has room. Null is passed on.
  Operation* start(Operation* operation) {
    if (!operation) return nullptr;
    Origin& origin = *operation->origin;
    if (launch(origin)) this->advance_extension_soon();
    // Behind a packet that is in flight, Orders gather for the next sweep.
    if (!origin.link.speakers.empty() && origin.link.packets == 0) this->speak_now(origin.link);
    operation->poller.looked(this->sweeps());
    return operation;
  }
  // When true, the operation is gone.
  bool test(Operation& operation) {
    Origin& origin = *operation.origin;
    if (!origin.done(operation)) this->look(operation.poller);
    if (origin.failure() || !origin.done(operation)) return false;
    origin.let_go(operation);
    return true;
  }
  void progress(Group& group) { this->look(group.poller); }

  // For a window that has been revoked. On return nothing touches our part of it: whatever still
  // might has failed.
  void drop(Window& window) {
    Group& group = window.group;
    for (unsigned rank = 0; rank < group.ranks(); ++rank) {
      // All fail first, so that one fence serves them.
      if (group.target(rank).awaits_revocation()) group.target(rank).fail(errors::kept_window());
      if (group.origin(rank).busy_with(&window))
        group.origin(rank).fail(engine::errors::memory_withdrawn());
    }
    for (unsigned rank = 0; window.memory && rank < group.ranks(); ++rank) {
      this->withdraw(group.target(rank), window.memory);
      if (group.origin(rank).failure()) this->withdraw(group.origin(rank), window.memory);
    }
    group.forget(window);
  }

 private:
  static constexpr unsigned kGroupsToShare = 4;  // NCCL opens as many for one communicator.
  static constexpr std::chrono::milliseconds kReviewPeriod{5};

  // True if some are left.
  bool launch(Origin& origin) {
    while (Operation* operation = origin.launch()) {
      if (operation->writes()) operation->send = this->try_send(origin, operation->source());
    }
    return origin.ListItem<Backlogged>::listed();
  }

  std::unique_ptr<engine::Connection> make(const engine::Identity& identity,
                                           engine::SenderPools& pools) override {
    if (identity.direction == engine::Direction::receiving)
      return std::make_unique<Target>(identity);
    return std::make_unique<Origin>(identity, pools, static_cast<Origins&>(*this));
  }

  bool on_frame(engine::Connection& connection, const wire::OneSidedFrame& frame) override {
    if (const auto* order = std::get_if<wire::Order>(&frame))
      return static_cast<Target&>(connection).on_order(*order);
    if (const auto* revoked = std::get_if<wire::Revoked>(&frame))
      return static_cast<Target&>(connection).on_revoked(*revoked);
    return static_cast<Origin&>(connection).on_frame(frame);
  }
  bool on_put(engine::Connection& connection, wire::WriteImmediate immediate, unsigned rail,
              std::uint32_t length) override {
    return static_cast<Target&>(connection).on_put(immediate, rail, length);
  }

  bool advance() override {
    for (Group& group : groups_) group.write_signals();
    for (Origin& origin : backlogged) launch(origin);
    return !backlogged.empty();
  }

  void review(Time now) override {
    if (groups_.empty() || now < next_review_) return;
    next_review_ = now + kReviewPeriod;
    for (Group& group : groups_) {
      for (unsigned rank = 0; rank < group.ranks(); ++rank) {
        if (group.origin(rank).peer_has_all()) this->settle(group.origin(rank));
      }
      group.review();
    }
  }

  std::list<Group> groups_;
  Time next_review_{};
};

}  // namespace weft::rma
