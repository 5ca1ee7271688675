// One worker's protocol, over writes or tagged messages. Not thread-safe: its owner serialises
// every call.
#pragma once

#include <chrono>
#include <string>

#include "engine/connection/manager.h"
#include "engine/extension.h"
#include "engine/failover/fence.h"
#include "engine/failover/rail_monitor.h"
#include "engine/p2p/egress.h"
#include "engine/p2p/receiving.h"
#include "engine/peer/peer_monitor.h"
#include "engine/peer/rx_pool.h"
#include "engine/wire/parse.h"

namespace weft::engine {

struct Options {
  WorkerCounters& ledger;  // Outlives the engine, and shares its lock.
  std::uint64_t seed;      // For the worker's id and its nonces: no two workers may share one.
  std::string name;
  std::uint32_t max_message;
  std::uint32_t eager_max;
  std::uint32_t stripe_min;
  std::chrono::seconds connect_timeout;
  Patience patience;
  bool backstop;  // Something sweeps even while the application makes no call.
};

// A call that gives null or false means "not yet", unless its connection now has a failure.
template <Transport Port>
class Engine {
  using Reason = wire::Close::Reason;

 public:
  Engine(Port& port, const Options& options, Extension& extension)
      : port_(port),
        extension_(extension),
        rails_(port.capabilities().rails),
        max_message_(options.max_message),
        outbox_(port),
        inbox_(port),
        directory_(port, outbox_, options.ledger, wire::WorkerId{options.seed}, options.name),
        ingress_{.directory = directory_,
                 .credits = {inbox_},
                 .eager_max = options.eager_max,
                 .capabilities = port.capabilities(),
                 // Without a backstop, a caller that then waits elsewhere would hold them for ever.
                 .holds_grants = port.capabilities().posts_are_costly &&
                                 !port.capabilities().tagged && options.backstop},
        egress_(port, directory_.scratch(), options.eager_max, options.stripe_min),
        switchboard_(
            directory_, [this](const Identity& identity) { return make(identity); },
            options.connect_timeout, options.backstop, options.seed),
        fences_(directory_, switchboard_, egress_, ingress_.errands, options.patience.rail_timeout,
                {[this] { drain(); }, [this](const Error& error) { break_down(error); }}),
        pulses_(port, directory_.self(),
                [&port](const SendDesc& out) { return port.send(Role::control, out); }),
        watch_(directory_, pulses_, options.patience),
        rail_watch_(directory_, pulses_, options.patience.rail_timeout,
                    {[this](Link& link) { rescue(link); },
                     [this](Link& link, Fault fault) { give_up(link, fault); }}) {
    repost();
  }
  Engine(const Engine&) = delete;
  ~Engine() { port_.shut(); }  // The provider holds our operations until then.

  Listener& listen(bool one_sided = false) { return switchboard_.listen(one_sided); }
  wire::Handle handle(const Listener& listener) const { return directory_.handle(listener.nonce); }
  template <class End = Receiver>
  End* accept(Listener& listener) {
    if (listener.backlog.empty()) look(listener.poller);
    Connection* connection = switchboard_.accept(listener);
    if (!connection && !listener.backlog.empty()) look(listener.poller);
    return static_cast<End*>(connection);
  }
  void close(Listener& listener) {
    switchboard_.close(listener);
    outbox_.flush(port_);
  }

  Sender& dial(const wire::Handle& handle, std::optional<std::uint16_t> member = {},
               bool tentative = false) {
    return static_cast<Sender&>(switchboard_.dial(handle, member, tentative));
  }
  // True confirms a tentative connection, so the caller must then keep it. A failure since the
  // handshake is for the first transfer to report.
  bool connected(Sender& sender) {
    if (sender.dialling) look(sender.poller);
    if (sender.dialling) return false;
    if (!sender.established()) {
      Switchboard::confirm(sender);
      outbox_.flush(port_, sender.link);
    }
    return true;
  }

  Request* send(Sender& sender, const Buffer& buffer) {
    if (buffer.bytes.size() > max_message_) {
      sender.fail(errors::too_large(buffer.bytes.size(), max_message_));
    } else if (!buffer.registered()) {
      sender.fail(errors::unregistered(buffer.bytes.size()));
    }
    Request* request = try_send(sender, buffer);
    if (!request) request = try_after_a_look(sender, buffer);
    return posted(sender, request);
  }

  Request* receive(Receiver& receiver, std::span<const Buffer> buffers) {
    admit(receiver, buffers);
    Request* request = receiver.failure() ? nullptr : receiver.post(buffers);
    run_errands();
    if (!request) {
      look(receiver.poller);
    } else if (receiver.starving(*request)) {
      outbox_.flush(port_, receiver.link);
    }
    return posted(receiver, request);
  }

  // Makes what has arrived in these buffers visible to their GPU. Here null means "done".
  Request* flush(Receiver& receiver, std::span<const Buffer> buffers) {
    std::optional<Buffer> on_gpu;
    for (Buffer buffer : buffers) {
      // One byte is enough, and NCCL 2.21 to 2.23 can give a size that overruns the registration.
      buffer.bytes = buffer.bytes.first(buffer.bytes.empty() ? 0 : 1);
      admit(receiver, {&buffer, 1});
      if (!receiver.failure() && buffer.on_gpu()) on_gpu = buffer;
    }
    if (buffers.empty()) receiver.fail(errors::bad_group());
    Request* request = on_gpu && !receiver.failure() ? receiver.flush(*on_gpu) : nullptr;
    run_errands();
    return request || receiver.failure() ? posted(receiver, request) : nullptr;
  }

  // What `test` would give, where that takes no work.
  std::optional<bool> glance(Request& request) {
    const Connection& connection = *request.connection;
    if (connection.failure()) return {};
    if (request.pending == 0) return true;
    if (sweep_due(request.poller) || connection.ending()) return {};
    request.poller.looked(sweeps_);
    return false;
  }
  // When true, the caller reads the sizes and releases the request.
  bool test(Request& request) {
    Connection& connection = *request.connection;
    if (request.pending > 0) look(request.poller);
    if (request.pending > 0 && connection.ending()) conclude(request);
    if (!connection.failure()) return request.pending == 0;
    say_last_words(connection);
    return false;
  }
  void release(Request& request) {
    if (request.connection->direction == Direction::sending) {
      static_cast<Sender*>(request.connection)->release(static_cast<Send&>(request));
    } else {
      static_cast<Receiver*>(request.connection)->release(request);
    }
  }

  // On return this connection will not touch `memory` again; with null, any memory. If it was
  // using it, it fails, and so may others on links that cannot repair.
  void withdraw(Connection& connection, const Memory* memory) {
    const std::uint16_t epoch = directory_.epoch();
    fences_.withdraw(connection, memory);
    epoch == directory_.epoch() ? say_last_words(connection) : outbox_.flush(port_);
  }
  void withdraw(const Memory& memory) {
    if (sender_pools_.stripes_out + ingress_.unfilled + ingress_.errands.open == 0) return;
    for_each_connection([&](Connection& connection) { withdraw(connection, &memory); });
  }

  void close(Connection& connection) {
    sweep();  // A peer that has closed already needs no goodbye.
    withdraw(connection, nullptr);
    Reason reason = Reason::finished;
    if (connection.direction == Direction::sending) {
      auto& sender = static_cast<Sender&>(connection);
      if (sender.dialling || sender.unfinished()) reason = Reason::aborted;
      if (sender.confirmation == Confirmation::pending) reason = Reason::abandoned;
      if (reason == Reason::finished) or_break_down([&] { sender.vouch_for_all(); });
      egress_.disown_eager(sender);
    }
    switchboard_.close(connection, reason);
    outbox_.flush(port_);
  }

  // Reads every completion queue and posts what is due. True if anything completed. Never throws.
  [[gnu::flatten, gnu::noinline]] bool sweep() {
    looks_left_ = kLooksPerSweep;
    if (++sweeps_ % kSweepsPerTick == 0) tick();
    outbox_.flush(port_);
    egress_.retry();
    const bool completed = poll();
    fences_.raise_if_due(port_);
    run_errands();
    if (extension_due_) advance_extension();
    if (completed) outbox_.flush(port_);
    return completed;
  }
  [[gnu::noinline]] void tick() {
    or_break_down([&] {
      for (Receiver& receiver : ingress_.holding) receiver.review_hold();
      const Time now = port_.now();
      switchboard_.tick(now);
      watch_.tick(now);
      extension_.review(now);
      if (!rail_watch_.tick(now, sweeps_)) return;
      inbox_.wake_resting();
      if (rails_ > 1) ingress_.errands.check_progress();
    });
    const AsyncError async_error = port_.async_error();
    if (async_error.of_some_peer) {
      or_break_down([&] { probe_busy_senders(); });
    } else if (async_error.fault) {
      break_down("the provider has failed", async_error.fault);
    }
    if (broken_) fail_all(*broken_);
  }

  void describe(stats::Device& device, WorkerCounters& ledger) {
    for_each_connection([&](Connection& connection) { connection.describe(device, ledger); });
  }

  std::uint32_t sweeps() const { return sweeps_; }
  bool listening() const { return switchboard_.listening(); }
  bool all_said() const { return directory_.all_settled(); }
  std::size_t links() const { return directory_.size(); }
  std::uint64_t dropped() const { return dropped_; }   // Malformed, stale or foreign input.
  bool broken() const { return broken_.has_value(); }  // For good: every connection fails.

 protected:
  bool look(Poller& poller) {
    const bool completed = sweep_due(poller) && sweep();
    poller.looked(sweeps_);
    return completed;
  }
  void speak_now(Link& link) { outbox_.flush(port_, link); }
  void advance_extension_soon() { extension_due_ = true; }
  std::uint32_t max_message() const { return max_message_; }

  // Spends the sender's oldest grant. Null if it has none, or has failed.
  Send* try_send(Sender& sender, const Buffer& buffer) {
    if (broken_) sender.fail(*broken_);
    if (sender.ending()) sender.fail(*sender.ending());
    return sender.failure() ? nullptr : egress_.start(sender, buffer);
  }
  void settle(Sender& sender) {
    or_break_down([&] { egress_.settle(sender); });
  }

  // Room in the completion queues that no receive can claim.
  unsigned spare_arrivals() const {
    const ArrivalRoom& room = ingress_.capabilities.arrival_room;
    const bool unbounded = room.for_depth == room.in_all;
    return room.in_all - ingress_.reserved -
           (unbounded ? 0 : std::max(room.for_depth, ingress_.unfilled));
  }
  unsigned& reserved_arrivals() { return ingress_.reserved; }

 private:
  static constexpr std::uint32_t kSweepsPerTick = 32;  // Spares the others the clock.
  static constexpr int kLooksPerSweep = 64;

  std::unique_ptr<Connection> make(const Identity& identity) {
    if (identity.member) return extension_.make(identity, sender_pools_);
    if (identity.direction == Direction::sending) {
      return std::make_unique<Sender>(identity, sender_pools_, rails_);
    }
    return std::make_unique<Receiver>(identity, ingress_);
  }

  // One sweep for each of NCCL's passes, and more within a long one: it would otherwise move only
  // as many grants and Hellos as one sweep can, and cost the square of its length.
  bool sweep_due(const Poller& poller) { return poller.due(sweeps_) || --looks_left_ < 0; }

  [[gnu::noinline]] void advance_extension() {
    or_break_down([&] { extension_due_ = extension_.advance(); });
  }

  void admit(Receiver& receiver, std::span<const Buffer> buffers) {
    if (broken_) receiver.fail(*broken_);
    if (buffers.empty() || buffers.size() > kMaxGroup) receiver.fail(errors::bad_group());
    for (const Buffer& buffer : buffers) {
      if (!buffer.registered()) receiver.fail(errors::unregistered(buffer.bytes.size()));
    }
  }

  // For an unfinished request whose peer has closed or cannot be reached.
  [[gnu::cold, gnu::noinline]] void conclude(const Request& request) {
    Connection& connection = *request.connection;
    if (connection.peer_has_all()) settle(static_cast<Sender&>(connection));
    const bool finishing_alone = connection.direction == Direction::receiving &&
                                 static_cast<const Receiver&>(connection).finishing_alone();
    if (request.pending > 0 && !finishing_alone) connection.fail_if_exhausted();
  }

  void rescue(Link& link) {
    outbox_.rescue(link);
    egress_.rescue(link);
  }
  void give_up(Link& link, Fault fault) {
    egress_.give_up(link, fault);
    link.lose(fault);
  }

  void probe_busy_senders() {
    switchboard_.table(Direction::sending).for_each([&](Connection& connection) {
      if (static_cast<Sender&>(connection).unfinished()) directory_.probe(connection.link);
    });
  }

  void run_errands() {
    if (!ingress_.errands.due.empty()) post_errands();
  }
  [[gnu::noinline]] void post_errands() {
    for (Errands& errands : ingress_.errands.due) {
      errands.post(port_, inbox_.memory(), directory_.scratch());
    }
  }

  [[gnu::flatten, gnu::noinline]] Request* try_after_a_look(Sender& sender, Buffer buffer) {
    Request* request = look(sender.poller) ? try_send(sender, buffer) : nullptr;
    if (!request && !sender.failure()) sender.refuse(buffer);
    return request;
  }

  Request* posted(Connection& connection, Request* request) {
    if (connection.failure()) {
      say_last_words(connection);
      return nullptr;
    }
    if (request) request->poller.looked(sweeps_);
    return request;
  }

  // NCCL stops calling after an error, and the peer should hear of it.
  void say_last_words(Connection& connection) { outbox_.flush(port_, connection.link); }

  bool poll() {
    bool completed = false;
    for (unsigned rail = 0; rail < rails_; ++rail) {
      const auto polled = port_.poll(rail, [this, rail](const Completion& completion) {
        or_break_down([&] { on_completion(rail, completion); });
      });
      if (!polled) break_down("a completion queue could not be read", polled.error());
      completed |= polled.value_or(false);
    }
    repost();
    return completed;
  }

  void repost() {
    if (const Fault fault = inbox_.repost(port_))
      break_down("a receive could not be posted", fault);
  }

  void on_completion(unsigned rail, const Completion& completion) {
    if (!completion.operation) return on_write(rail, completion);
    Operation& operation = *completion.operation;
    switch (operation.kind) {
      case Operation::Kind::packet_in:
        return on_packet(static_cast<Envelope&>(operation), completion);
      case Operation::Kind::packet_out:
        return outbox_.on_completion(static_cast<Packet&>(operation), completion.fault);
      case Operation::Kind::pulse:
        return pulses_.on_completion(static_cast<Pulse&>(operation), completion.fault);
      case Operation::Kind::stripe:
        return egress_.on_completion(static_cast<Stripe&>(operation), completion.fault);
      case Operation::Kind::eager:
        return egress_.on_completion(static_cast<EagerPacket&>(operation), completion.fault);
      case Operation::Kind::errand:
        return on_errand(static_cast<Errand&>(operation), completion);
      case Operation::Kind::ignored:
        return;
    }
  }

  [[gnu::noinline]] void on_errand(Errand& errand, const Completion& completion) {
    auto& receiver = static_cast<Receiver&>(*errand.connection);
    if (completion.fault && receiver.link.repairs && !receiver.failure()) {
      if (fences_.closing_ingress()) return;
      if (port_.is_retryable(completion.fault) && receiver.try_again(errand)) return;
    }
    receiver.on_errand(errand, completion);
  }

  void on_write(unsigned rail, const Completion& completion) {
    const auto immediate = wire::WriteImmediate::unpack(completion.immediate);
    Connection* connection = switchboard_.table(Direction::receiving).by_id(immediate.connection);
    if (!connection || (connection->generation != immediate.generation && !connection->member)) {
      ++dropped_;
    } else if (completion.fault && connection->link.repairs) {
      // Its sender will repeat it, if it is alive.
      if (!fences_.closing_ingress()) connection->link.note_setback(rail, completion.fault);
    } else if (completion.fault) {
      connection->fail(errors::arrival_failed(rail, completion.fault));
    } else if (connection->member) {
      extension_due_ = true;
      if (!extension_.on_put(*connection, immediate, rail, completion.length)) ++dropped_;
    } else {
      static_cast<Receiver*>(connection)->on_stripe(immediate, rail, completion.length);
    }
  }

  void on_packet(Envelope& envelope, const Completion& completion) {
    const auto handle_frame = [&](const auto&... parts) {
      if (!on_frame(envelope, parts...)) ++dropped_;
    };
    if (completion.fault || completion.length > envelope.buffer.size() ||
        !wire::parse(completion.immediate, envelope.buffer.first(completion.length),
                     handle_frame)) {
      ++dropped_;
    }
    if (completion.fault) return inbox_.recycle_after_fault(envelope);
    if (!envelope.listed()) inbox_.recycle(envelope);
  }

  bool on_frame(Envelope& /*envelope*/, const wire::Grant& grant,
                const std::span<const RemoteKey>& keys) {
    Sender* sender = find<Sender>(Direction::sending, grant);
    if (!sender || sender->member) return false;
    if (!sender->grants.add(grant, keys)) {
      sender->fail(errors::protocol_broken("the peer granted more buffers than it may"));
    }
    // Eager packets go to control, which never closes.
    if (ingress_.capabilities.tagged && sender->grants.outran_ingress())
      sender->fail(errors::early_sends_lost());
    return true;
  }

  bool on_frame(Envelope& envelope, const wire::Eager& eager,
                const std::span<const std::byte>& payload) {
    Inbound* receiver = find<Inbound>(Direction::receiving, eager);
    if (!receiver || receiver->member) return false;
    envelope.eager = eager;
    envelope.payload = payload;
    static_cast<Receiver*>(receiver)->on_eager(envelope);
    return true;
  }

  bool on_frame(Envelope& /*envelope*/, const wire::Fence& fence) {
    return fences_.on_fence(fence);
  }

  bool on_frame(Envelope& /*envelope*/, const wire::Report& report,
                const std::span<const std::uint8_t>& arrived) {
    Sender* sender = find<Sender>(Direction::sending, report);
    if (!sender || !sender->on_report(report, arrived)) return false;
    egress_.resume(*sender);
    return true;
  }

  bool on_frame(Envelope& /*envelope*/, const wire::Vouch& vouch) {
    Inbound* receiver = find<Inbound>(Direction::receiving, vouch);
    if (!receiver) return false;
    extension_due_ |= receiver->member.has_value();
    receiver->on_vouch(vouch);
    return true;
  }

  bool on_frame(Envelope& envelope, const wire::Pulse& pulse) {
    return watch_.on_pulse(pulse, envelope.rail);
  }

  template <class Frame>
    requires requires { Frame::kToOrigin; }
  bool on_frame(Envelope& /*envelope*/, const Frame& frame) {
    auto* connection =
        find<Connection>(Frame::kToOrigin ? Direction::sending : Direction::receiving, frame);
    extension_due_ = true;
    return connection && connection->member && extension_.on_frame(*connection, frame);
  }

  bool on_frame(Envelope& /*envelope*/, const auto&... notice) {
    return switchboard_.on_frame(notice...);
  }

  template <class End>
  End* find(Direction direction, const auto& frame) {
    Connection* connection = switchboard_.table(direction).by_id(frame.connection);
    if (!connection || connection->short_nonce() != frame.nonce) return nullptr;
    return static_cast<End*>(connection);
  }

  // Ends, because nothing is posted meanwhile and so every peer runs out of grants and credit.
  void drain() {
    while (poll()) {
    }
  }

  // Set-up frames allocate. Unwinding from one would lose completions, or skip part of an abort.
  void or_break_down(auto work) {
    try {
      work();
    } catch (const std::bad_alloc&) {
      break_down(errors::out_of_memory());
    }
  }
  void break_down(const char* cause, Fault fault) {
    break_down(errors::device_failed(cause, fault));
  }
  [[gnu::cold, gnu::noinline]] void break_down(const Error& error) {
    if (broken_) return;
    broken_ = error;
    fail_all(*broken_);
  }
  void fail_all(const Error& error) {
    for_each_connection([&](Connection& connection) { connection.fail(error); });
  }
  void for_each_connection(auto visit) {
    switchboard_.table(Direction::sending).for_each(visit);
    switchboard_.table(Direction::receiving).for_each(visit);
  }

  Port& port_;
  Extension& extension_;
  bool extension_due_ = false;
  const unsigned rails_;
  const std::uint32_t max_message_;
  std::uint32_t sweeps_ = 0;
  int looks_left_ = kLooksPerSweep;
  std::uint64_t dropped_ = 0;
  std::optional<Error> broken_;
  Outbox outbox_;
  Inbox inbox_;
  Directory directory_;
  SenderPools sender_pools_{.sweeps = sweeps_};
  Ingress ingress_;
  Egress<Port> egress_;
  Switchboard switchboard_;  // Owns the connections, which refer to all the above.
  Fences<Port> fences_;
  Pulses pulses_;
  Watch watch_;
  RailWatch rail_watch_;
};

}  // namespace weft::engine
