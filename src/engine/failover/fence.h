// Closes and reopens endpoints, which is the only way to stop every provider touching memory.
#pragma once

#include <functional>

#include "engine/connection/manager.h"
#include "engine/p2p/egress.h"
#include "engine/p2p/receiving.h"

namespace weft::engine {

template <Transport Port>
class Fences {
 public:
  struct Actions {
    std::function<void()> drain;  // Handles completions until there are none.
    std::function<void(const Error&)> break_down;
  };

  Fences(Directory& directory, Switchboard& switchboard, Egress<Port>& egress, ErrandDesk& errands,
         Duration rail_timeout, Actions actions)
      : directory_(directory),
        switchboard_(switchboard),
        egress_(egress),
        errands_(errands),
        least_spacing_(std::min<Duration>(rail_timeout, std::chrono::milliseconds(100)) / 4),
        actions_(std::move(actions)) {}

  // On return this connection will not touch `memory` again; with null, any memory.
  void withdraw(Connection& connection, const Memory* memory) {
    if (connection.direction == Direction::sending) {
      withdraw_from(static_cast<Sender&>(connection), memory);
    } else {
      withdraw_from(static_cast<Inbound&>(connection), memory);
    }
  }

  // False if it is from a stranger. One of an older epoch has been answered already.
  bool on_fence(const wire::Fence& fence) {
    const Link* link = directory_.find(fence.worker);
    if (!link || !link->repairs) return false;
    asked_ |= fence.ingress_epoch == directory_.ingress_epoch();
    return true;
  }
  bool closing_ingress() const { return closing_ingress_; }

  // Never from inside a poll.
  void raise_if_due(const Port& port) {
    if (asked_ || errands_.failed != 0) raise_in_turn(port);
  }

 private:
  static constexpr unsigned kLongestSpacing = 16;  // Times the least.

  // Senders find a failure one by one, and each fence restarts the writes of all the others.
  [[gnu::cold, gnu::noinline]] void raise_in_turn(const Port& port) {
    const Time now = port.now();
    if (now < last_ + spacing_) return;
    spacing_ = now < last_ + 2 * spacing_ ? std::min(2 * spacing_, kLongestSpacing * least_spacing_)
                                          : least_spacing_;
    actions_.drain();
    close_ingress();
    last_ = port.now();
  }

  void withdraw_from(Sender& sender, const Memory* memory) {
    const auto reads_it = [&](const Stripe& stripe) { return !memory || stripe.memory == memory; };
    const auto needs_it = [&](const Stripe& stripe) { return stripe.send && reads_it(stripe); };
    if (sender.posted.find(reads_it)) actions_.drain();  // It may have finished.
    if (sender.posted.find(needs_it) || sender.waiting.find(needs_it) ||
        sender.broken.find(needs_it)) {
      sender.fail(errors::memory_withdrawn());
    }
    if (sender.posted.find(reads_it)) close_egress();
  }

  void withdraw_from(Inbound& receiver, const Memory* memory) {
    if (receiver.awaits(memory)) actions_.drain();
    if (receiver.awaits(memory)) receiver.fail(errors::memory_withdrawn());
    if (receiver.exposes(memory)) close_ingress();
  }

  // TCP providers keep the raw pointer whatever happens to its key: only a close stops them.
  void close_egress() {
    const ConnectionTable& senders = switchboard_.table(Direction::sending);
    egress_.before_close(senders);
    reopen(Role::egress);
    egress_.after_close(senders, [&](auto work) { guarded(work); });
  }

  // The queues were drained just before, so a sender that has closed needs no arrival discarded.
  void close_ingress() {
    const auto for_each_receiver = [&](void (Inbound::*step)()) {
      switchboard_.table(Direction::receiving).for_each([&](Connection& connection) {
        (static_cast<Inbound&>(connection).*step)();
      });
    };
    for_each_receiver(&Inbound::on_ingress_closed);
    asked_ = false;
    closing_ingress_ = true;
    reopen(Role::ingress);
    closing_ingress_ = false;
    for_each_receiver(&Inbound::on_ingress_drained);
    errands_.failed = 0;
    errands_.quiet_rounds = {};
  }

  void reopen(Role role) {
    guarded([&] {
      if (const Fault fault = directory_.reopen(role)) {
        actions_.break_down(errors::device_failed(
            "an endpoint could not be reopened, after an abort or a failed rail", fault));
      }
    });
    actions_.drain();
  }

  // Unwinding would skip part of an abort.
  void guarded(auto work) {
    try {
      work();
    } catch (const std::bad_alloc&) {
      actions_.break_down(errors::out_of_memory());
    }
  }

  Directory& directory_;
  Switchboard& switchboard_;
  Egress<Port>& egress_;
  ErrandDesk& errands_;
  const Duration least_spacing_;
  const Actions actions_;
  Duration spacing_{};
  Time last_{};
  bool asked_ = false;
  bool closing_ingress_ = false;
};

}  // namespace weft::engine
