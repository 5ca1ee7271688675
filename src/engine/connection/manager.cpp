#include "engine/connection/manager.h"

#include <algorithm>

#include "common/format.h"
#include "engine/connection/errors.h"
#include "engine/connection/timeline.h"

namespace weft::engine {
namespace {

using namespace std::chrono_literals;
using Reason = wire::Close::Reason;

constexpr Duration kFirstRepeat = 250ms;
constexpr Duration kSlowestRepeat = 4s;

void stop_dialling(Connection& connection) {
  if (trace::Range* range = connection.connecting.get()) range->end();
  connection.dialling.reset();
  connection.stalled_rounds = 0;
}

void start_repeating(Connection& connection) {
  connection.handshake = {.repeat = Deadline(kFirstRepeat), .patience = kFirstRepeat};
  connection.timed.push_back(connection);
}

// Packets rotate over the rails, so a repeat tries another.
bool take_turn_to_repeat(Connection& connection, Time now) {
  Connection::Handshake& handshake = connection.handshake;
  if (handshake.ticket >= connection.link.notices_taken || !handshake.repeat.passed(now))
    return false;
  handshake.patience = std::min(2 * handshake.patience, kSlowestRepeat);
  handshake.repeat = Deadline(handshake.patience);
  return true;
}

bool ready_to_accept(const Connection& connection) {
  if (connection.confirmation != Confirmation::not_needed)
    return connection.confirmation == Confirmation::given;
  // NCCL may stop calling once it has the connection, so the Welcome must be on its way.
  return connection.link.settled(connection.handshake.ticket) || connection.failure() ||
         connection.ending();
}

}  // namespace

Switchboard::Switchboard(Directory& directory, Factory factory,
                         std::chrono::seconds connect_timeout, bool backstop, std::uint64_t seed)
    : directory_(directory),
      factory_(std::move(factory)),
      connect_timeout_(connect_timeout),
      backstop_(backstop),
      nonces_(seed) {}

Listener& Switchboard::listen(bool one_sided) {
  const std::uint64_t nonce = nonces_();
  Listener& listener = listeners_[nonce];
  listener.nonce = nonce;
  listener.one_sided = one_sided;
  return listener;
}

Connection* Switchboard::accept(Listener& listener) {
  Connection* connection = listener.backlog.find(ready_to_accept);
  if (!connection) {
    // A sender that has died or failed will never confirm. A connection that has failed says so at
    // its first receive, which is better than waiting here for ever.
    connection = listener.backlog.find([](const Connection& waiting) {
      return waiting.confirmation == Confirmation::pending &&
             (waiting.failure() || waiting.given_up());
    });
  }
  if (connection) listener.backlog.remove(*connection);
  return connection;
}

void Switchboard::close(Listener& listener) {
  for (Connection& connection : listener.backlog) close(connection, Reason::aborted);
  listeners_.erase(std::uint64_t{listener.nonce});
}

Connection& Switchboard::dial(const wire::Handle& handle, std::optional<std::uint16_t> member,
                              bool tentative) {
  const std::string peer = wire::from_field(handle.name);
  if (const wire::Family ours = directory_.handle(0).family; handle.family != ours) {
    throw SetupError(Blame::usage,
                     formatted("{} uses the network {}, and we use {}", peer,
                               wire::from_field(handle.family), wire::from_field(ours)),
                     errors::unusable_addresses().remedy);
  }
  Link* link = directory_.reach(handle);
  if (!link) {
    throw SetupError(Blame::usage, formatted("libfabric refused the addresses of {}", peer),
                     errors::unusable_addresses().remedy);
  }
  Connection* connection = open(*link, Direction::sending, nonces_(), member);
  if (!connection) {
    throw SetupError(Blame::system,
                     formatted("one worker already sends on {} connections", kMaxConnections),
                     "use fewer channels or communicators, or raise WEFT_WORKERS");
  }
  connection->dialling = {.listener = handle.listener, .give_up = Deadline(connect_timeout_)};
  if (tentative) connection->confirmation = Confirmation::pending;
  if (trace::Range* range = connection->connecting.get())
    range->begin(trace::Connect{end_of(*connection)});
  start_repeating(*connection);
  say_hello(*connection);
  return *connection;
}

void Switchboard::confirm(Connection& connection) {
  connection.handshake.ticket =
      connection.link.notify(wire::encode(wire::Confirm{.nonce = connection.nonce}));
  connection.confirmation = Confirmation::given;
}

Connection* Switchboard::open(Link& link, Direction direction, std::uint64_t nonce,
                              std::optional<std::uint16_t> member) {
  const auto vacancy = table(direction).vacancy();
  if (!vacancy) return nullptr;
  return &table(direction).add(
      factory_({link, timed_, direction, vacancy->id, vacancy->generation, nonce, member}));
}

void Switchboard::say_hello(Connection& connection) {
  const wire::Card card = directory_.card_for(connection.link);
  const wire::Hello hello{
      .answers_unprompted = backstop_,
      .member = static_cast<std::uint16_t>(connection.member ? *connection.member + 1 : 0),
      .tentative = connection.confirmation == Confirmation::pending,
      .connection = connection.id,
      .nonce = connection.nonce,
      .listener = connection.dialling->listener};
  connection.handshake.ticket = connection.link.notify(wire::encode(hello, &card));
}

bool Switchboard::on_frame(const wire::Hello& hello, const wire::Card& card) {
  Connection* connection = table(Direction::receiving).by_nonce(hello.nonce);
  if (!connection && std::ranges::count(recently_closed_, hello.nonce) > 0) return false;
  Link* link = directory_.meet(card);
  if (!link || (connection && &connection->link != link)) return false;
  link->vitals.answers_unprompted = hello.answers_unprompted != 0;
  if (!connection) connection = answer(hello, *link);
  if (connection) say_welcome(*connection);
  return true;
}

void Switchboard::say_welcome(Connection& connection) {
  const wire::Card ours = directory_.card_for(connection.link);
  const wire::Welcome welcome{.generation = connection.generation,
                              .connection = connection.id,
                              .epoch_seen = *connection.link.epoch,
                              .ingress_epoch = *connection.ingress_epoch,
                              .answers_unprompted = backstop_,
                              .nonce = connection.nonce};
  connection.handshake.ticket = connection.link.notify(wire::encode(welcome, &ours));
}

Connection* Switchboard::answer(const wire::Hello& hello, Link& link) {
  const auto reject = [&](wire::Reject::Reason reason) {
    link.notify(wire::encode(wire::Reject{.reason = reason, .nonce = hello.nonce}));
    return nullptr;
  };
  const auto listener = listeners_.find(hello.listener);
  std::optional<std::uint16_t> member;
  if (hello.member != 0) member = hello.member - 1;
  if (listener == listeners_.end() || listener->second.one_sided != member.has_value())
    return reject(wire::Reject::Reason::no_listener);
  Connection* connection = nullptr;
  try {
    connection = open(link, Direction::receiving, hello.nonce, member);
  } catch (const std::bad_alloc&) {
    // This runs inside some other connection's call, which should not pay for it.
    return reject(wire::Reject::Reason::full);
  }
  if (!connection) return reject(wire::Reject::Reason::full);
  connection->peer_id = hello.connection;
  connection->ingress_epoch = directory_.ingress_epoch();
  if (hello.tentative) {
    connection->confirmation = Confirmation::pending;
    start_repeating(*connection);
  }
  listener->second.backlog.push_back(*connection);
  if (trace::on()) trace::mark(trace::Accept{end_of(*connection)});
  return connection;
}

Connection* Switchboard::dialling(std::uint64_t nonce) {
  Connection* connection = table(Direction::sending).by_nonce(nonce);
  return connection && connection->dialling && !connection->failure() ? connection : nullptr;
}

bool Switchboard::on_frame(const wire::Welcome& welcome, const wire::Card& card) {
  if (Connection* known = table(Direction::sending).by_nonce(welcome.nonce);
      known && known->confirmation == Confirmation::given) {
    confirm(*known);  // The receiver repeats its Welcome until a Confirm reaches it.
    return true;
  }
  Connection* connection = dialling(welcome.nonce);
  if (!connection || card.head.worker != connection->link.peer ||
      welcome.connection >= kMaxConnections ||
      welcome.generation > wire::WriteImmediate::Generation::max) {
    return false;
  }
  if (!directory_.meet(card)) {
    connection->fail(errors::unusable_addresses());
    return true;
  }
  directory_.on_epoch_seen(connection->link, welcome.epoch_seen);
  connection->link.vitals.answers_unprompted = welcome.answers_unprompted != 0;
  connection->peer_id = welcome.connection;
  connection->peer_generation = welcome.generation;
  // A report may have overtaken this.
  if (!connection->ingress_epoch) connection->ingress_epoch = welcome.ingress_epoch;
  stop_dialling(*connection);
  if (!connection->ending()) timed_.remove(*connection);
  return true;
}

bool Switchboard::on_frame(const wire::Confirm& confirm) {
  Connection* connection = table(Direction::receiving).by_nonce(confirm.nonce);
  if (!connection || connection->confirmation != Confirmation::pending) return false;
  connection->confirmation = Confirmation::given;
  if (!connection->ending()) timed_.remove(*connection);
  return true;
}

bool Switchboard::on_frame(const wire::Moved& /*moved*/, const wire::Card& card) {
  directory_.on_moved(card);
  return true;
}

bool Switchboard::on_frame(const wire::Reject& reject) {
  Connection* connection = dialling(reject.nonce);
  if (!connection) return false;
  connection->fail(reject.reason == wire::Reject::Reason::full ? errors::peer_full()
                                                               : errors::no_listener());
  return true;
}

bool Switchboard::on_frame(const wire::Close& close) {
  const Direction ours = close.from_sender ? Direction::receiving : Direction::sending;
  if (Connection* connection = table(ours).by_nonce(close.nonce)) {
    connection->on_close(close);
  } else if (close.from_sender) {
    remember_closed(close.nonce);  // It may have overtaken its Hello.
  }
  return true;  // When both ends close at once, each finds nothing.
}

bool Switchboard::on_frame(const wire::Tally& tally) {
  const Direction ours = tally.from_sender ? Direction::receiving : Direction::sending;
  Connection* connection = table(ours).by_nonce(tally.nonce);
  if (!connection) return false;
  if (!connection->owed) connection->owed = tally.count;
  if (!tally.from_sender) connection->say_tally();
  return true;
}

bool Switchboard::on_frame(const wire::Seen& seen) {
  directory_.on_seen(seen);
  return true;
}

void Switchboard::close(Connection& connection, Reason reason) {
  Link& link = connection.link;
  connection.say_goodbye(reason);
  if (connection.dialling) stop_dialling(connection);
  if (trace::on()) {
    trace::mark(trace::Close{{.end = end_of(connection),
                              .messages = connection.counters.messages,
                              .bytes = connection.counters.bytes()}});
  }
  if (connection.direction == Direction::receiving) remember_closed(connection.nonce);
  table(connection.direction).erase(connection);
  directory_.let_go(link);
}

void Switchboard::remember_closed(std::uint64_t nonce) {
  recently_closed_[closed_count_++ % recently_closed_.size()] = nonce;
}

void Switchboard::tick(Time now) {
  for (Connection& connection : timed_) {
    if (connection.dialling) {
      check_dialling(connection, now);
    } else if (connection.confirmation == Confirmation::abandoned) {
      close(connection, Reason::aborted);
    } else if (connection.ending()) {
      connection.check_grace(now);
    } else if (take_turn_to_repeat(connection, now)) {
      say_welcome(connection);  // It is a receiver that has had no Confirm.
    }
  }
  directory_.tick(now);
}

void Switchboard::check_dialling(Connection& connection, Time now) {
  if (connection.dialling->give_up.passed(now)) {
    connection.fail(errors::never_answered(connect_timeout_.count()));
  } else if (take_turn_to_repeat(connection, now)) {
    say_hello(connection);
  }
}

}  // namespace weft::engine
