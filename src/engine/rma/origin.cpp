// Checks, queues, sends and retires the puts, gets and signals to one rank.
#include "engine/rma/origin.h"

#include "engine/p2p/sender_impl.h"
#include "engine/p2p/transfer_errors.h"
#include "engine/peer/peer_table.h"
#include "engine/rma/rma_errors.h"
#include "engine/rma/team.h"

namespace weft::rma {

using Action = wire::Effect::Action;

Origin::Origin(const engine::Identity& identity, engine::SenderPools& pools, OriginPools& shared)
    : Sender(identity, pools, identity.peer.table.capabilities().rails),
      shared_(shared),
      records_(shared.operations, 0) {}

Origin::~Origin() {
  for (List<RmaOp>* list : {&queued_, &launched_, &finished_}) {
    for (RmaOp& operation : *list) records_.give_back(operation);
  }
}

bool Origin::is_open(const Window* window) {
  if (!window || &window->team != team) {
    fail(errors::no_window());
  } else if (window->parts[rank].state != Window::Part::State::open) {
    fail(errors::window_gone(window->id));
  }
  return !failure();
}

// Checks an operation's windows, offsets and size. A bad value fails the connection. False if the
// connection has failed.
bool Origin::admits(Access local, Access remote, std::uint64_t size) {
  if (ending()) fail(*ending());
  if (open_ == kMaxOpen) fail(errors::too_many_requests(kMaxOpen));
  if (size == 0 || !is_open(remote.window)) return !failure();
  if (!local.window || &local.window->team != team || !local.window->memory) {
    fail(errors::no_window());
  } else if (!fits(local.offset, size, local.window->memory->bytes.size())) {
    fail(errors::outside_window(size, local.offset));
  } else if (!fits(remote.offset, size, remote.window->parts[rank].size)) {
    fail(errors::outside_window(size, remote.offset));
  } else if (size > max_size) {
    fail(errors::too_large(size, max_size));
  }
  return !failure();
}

// Gives a new operation, which counts as finished until enqueue() is called. The pool grows as
// needed, so this may allocate.
RmaOp& Origin::take() {
  if (open_ == claimed_) {
    records_.grow();
    ++claimed_;
  }
  ++open_;
  RmaOp& operation = records_.take();
  operation.origin = this;
  finished_.push_back(operation);
  return operation;
}

void Origin::enqueue(RmaOp& operation, std::initializer_list<Window*> remotes) {
  operation.number = accepted_++;
  operation.queued = true;
  finished_.remove(operation);
  queued_.push_back(operation);
  shared_.backlogged.ensure_listed(*this);
  for (Window* window : remotes) {
    if (window) window->parts[rank].last_use = accepted_;
  }
}

RmaOp* Origin::put(Access from, Access to, std::uint64_t size, Window* signals,
                   const wire::Effect& effect) {
  if (effect.signals() && is_open(signals) &&
      !is_word(effect.offset, signals->parts[rank].signal_bytes))
    fail(errors::bad_signal(effect.offset));
  if (!admits(from, to, size)) return nullptr;
  RmaOp& operation = take();
  if (size == 0 && effect.action == Action::none) return &operation;
  if (size > 0) {
    operation.local = from;
    operation.remote = to;
    operation.size = static_cast<std::uint32_t>(size);
  }
  operation.effect = effect;
  if (signals) operation.effect.window = signals->id;
  enqueue(operation, {operation.remote.window, signals});
  return &operation;
}

// The target answers a get with a put, so a get needs no retransmission of its own.
RmaOp* Origin::get(Access from, Access to, std::uint64_t size) {
  if (!admits(to, from, size)) return nullptr;
  RmaOp& operation = take();
  if (size == 0) return &operation;
  operation.local = to;
  operation.effect = {.action = Action::get,
                      .window = from.window->id,
                      .offset = from.offset,
                      .value = size,
                      .reply_offset = to.offset,
                      .reply_window = to.window->id};
  unanswered_.push_back(operation);
  enqueue(operation, {from.window});
  return &operation;
}

// Chooses how the target will learn the operation's effect. A signal that the target has cached
// needs only an action code. A code can be used once the RmaCommand that defined it is retired, and
// can be redefined once all its uses are.
void Origin::choose_action_code(RmaOp& operation) {
  const wire::Effect& effect = operation.effect;
  operation.action_code = effect.action == Action::none     ? wire::kNoEffect
                          : effect.action == Action::answer ? wire::kAnswersGet
                                                            : wire::kCommandFollows;
  if (!effect.signals()) return;
  const unsigned slot =
      (effect.offset / sizeof(std::uint64_t) + effect.window) % wire::kCachedSignals;
  const auto action_code = static_cast<std::uint8_t>(wire::kFirstCachedSignal + slot);
  CachedSignal& cached = cached_signals_[slot];
  if (cached.effect == effect && cached.defined <= retired_) {
    operation.action_code = action_code;
    cached.last_use = operation.number + 1;
  } else if (cached.last_use <= retired_) {
    operation.cache_as = action_code;
    cached = {effect, operation.number + 1, operation.number + 1};
  }
}

RmaOp* Origin::launch() {
  if (queued_.empty() || failure()) {
    shared_.backlogged.remove(*this);
    return nullptr;
  }
  RmaOp& operation = queued_.front();
  reap();
  if (!launched_.empty() && operation.number - launched_.front().number >= depth) return nullptr;
  launched_.push_back(queued_.pop_front());
  operation.queued = false;
  choose_action_code(operation);
  if (operation.action_code == wire::kCommandFollows) {
    commands_due_.push_back(operation);
    peer.control.schedule_frames(*this);
  }

  engine::GrantRecord& grant = grants.issue(static_cast<unsigned>(operation.number - retired_));
  action_codes_[grant.frame.entry % kMaxDepth] = operation.action_code;
  grant.frame.ingress_epoch = ingress_epoch;
  if (operation.size > 0) {
    const Window::Part& part = operation.remote.window->parts[rank];
    grant.frame.address = part.start + operation.remote.offset;
    grant.frame.capacity = operation.size;
    grant.keys = part.keys;
    grant.rails = part.rails;
  } else if (!operation.writes()) {
    grants.spend(grant);
    ++counters.messages;
    if (engine::SenderTracer* traced = tracer.get()) traced->skipped(0);
  }
  return &operation;
}

// An operation with an RmaCommand is done only once the target has acknowledged it, because until
// then that frame may need further calls on our part.
bool Origin::done(const RmaOp& operation) const {
  return !operation.queued && (!operation.send || operation.send->pending == 0) &&
         (operation.action_code != wire::kCommandFollows || retired(operation)) &&
         !operation.ListItem<Unanswered>::listed();
}

// Moves operations from `launched_` to `finished_`, oldest first, as long as the target has retired
// them and their writes have completed.
void Origin::reap() {
  for (RmaOp& operation : launched_) {
    if (!retired(operation) || (operation.send && operation.send->pending > 0)) return;
    if (operation.send) release(*std::exchange(operation.send, nullptr));
    operation.action_code = wire::kNoEffect;
    launched_.remove(operation);
    finished_.push_back(operation);
    discard_if_unused(operation);
  }
}

void Origin::release_op(RmaOp& operation) {
  operation.held = false;
  discard_if_unused(operation);
}

void Origin::discard_if_unused(RmaOp& operation) {
  if (operation.held || operation.queued || operation.send ||
      operation.action_code != wire::kNoEffect)
    return;
  assert(open_ > 0);
  --open_;
  records_.give_back(operation);
}

bool Origin::write_frames(wire::Writer& packet) {
  while (!commands_due_.empty() && !failure()) {
    if (packet.room() < sizeof(wire::RmaCommand)) return false;
    const RmaOp& operation = commands_due_.pop_front();
    packet.put(wire::RmaCommand{.cache_as = operation.cache_as,
                                .connection = peer_id,
                                .nonce = short_nonce(),
                                .operation = operation.number,
                                .with_write = operation.writes(),
                                .effect = operation.effect});
  }
  return true;
}

bool Origin::on_window_info(const wire::WindowInfo& info) {
  if (team) return team->on_window_info(*this, info);
  early_window_info = info;
  return true;
}

bool Origin::on_revoke(const wire::Revoke& revoke) {
  return team && team->on_revoke(*this, revoke);
}

void Origin::on_ack(std::uint64_t retired) {
  if (retired <= retired_ || failure()) return;
  if (retired > counters.messages)
    return fail(errors::protocol_broken("the peer retired a put that was never made"));
  retired_ = retired;
  stall.intervals = 0;
  reap();
}

bool Origin::on_answer() {
  if (unanswered_.empty() || unanswered_.front().queued) return false;
  unanswered_.pop_front();
  stall.intervals = 0;
  return true;
}

bool Origin::busy_with(const Window* window) const {
  const auto involves = [&](const RmaOp& operation) {
    return !done(operation) &&
           (!window || operation.local.window == window || operation.remote.window == window);
  };
  return queued_.find(involves) || launched_.find(involves) || unanswered_.find(involves);
}

void Origin::on_peer_ending() {
  if (peer_has_all()) on_ack(counters.messages);
  if (!queued_.empty() || (expired() && busy_with(nullptr))) fail(*ending());
}

engine::Wait Origin::waits_for() const {
  if (const engine::Wait wait = Sender::waits_for(); wait != engine::Wait::nothing) return wait;
  if (retired_ < counters.messages) return engine::Wait::completion;
  if (!unanswered_.empty()) return engine::Wait::data;
  // Until the team is open, we are waiting for the peer to connect to us, and so need to know
  // whether it is alive.
  if (!team) return engine::Wait::signals;
  return awaits_window_info ? engine::Wait::window : engine::Wait::nothing;
}

void Origin::describe(stats::Device& device, engine::WorkerCounters& totals) const {
  using stats::Awaited;
  using stats::Work;
  Sender::describe(device, totals);
  if (failure()) return;
  const auto add = [&](const RmaOp& operation, Awaited awaited) {
    const bool get = operation.effect.action == Action::get;
    const Work work = get ? Work::get : operation.size > 0 ? Work::put : Work::signal;
    device.add(operation.send && operation.send->pending > 0
                   ? Sender::describe(*operation.send, work)
                   : pending(work, awaited, get ? operation.effect.value : operation.size));
  };
  for (const RmaOp& operation : launched_) {
    if (!done(operation) && operation.effect.action != Action::get)
      add(operation, Awaited::receipt);
  }
  for (const RmaOp& operation : unanswered_) {
    if (!operation.queued) add(operation, Awaited::send);
  }
  for (const RmaOp& operation : queued_) add(operation, Awaited::room);
  if (awaits_window_info) device.add(pending(Work::window, Awaited::part));
}

// A target retires operations without its application's help, so an acknowledgement that never
// comes means that something was lost.
bool Origin::awaits_acknowledgement() const {
  return retired_ < counters.messages && !unfinished();
}

}  // namespace weft::rma
