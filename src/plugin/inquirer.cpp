// The inquiry thread's loop, and what it observes of this process.
#include "plugin/inquirer.h"

#include <algorithm>

#include "common/call_outs.h"
#include "common/format.h"
#include "common/journal.h"
#include "common/log.h"
#include "common/own_thread.h"
#include "common/text.h"
#include "diagnosis/communicators.h"
#include "engine/connection/connection_errors.h"

namespace weft::plugin {
namespace {

using namespace std::chrono_literals;
using diagnosis::Communicators;
using diagnosis::Contact;
using diagnosis::Finding;
using Clock = std::chrono::steady_clock;

std::optional<Finding::Kind> fate_shown_by(const Error& error) {
  const auto is = [&](const Error& other) { return std::string_view(error.cause) == other.cause; };
  if (is(engine::errors::peer_gone({}))) return Finding::Kind::ended;
  if (is(engine::errors::peer_aborted()) || is(engine::errors::peer_closed(0)))
    return Finding::Kind::aborted;
  return {};
}

// A rank that is only late makes no connection fail, so it is not called the cause of a failure.
std::string explanation_of(const std::optional<diagnosis::Verdict>& verdict) {
  if (!verdict || verdict->suspects.empty()) return {};
  return (verdict->is_failure ? ". Root cause: " : ". The job was already stalled: ") +
         verdict->text();
}

}  // namespace

Inquirer::Inquirer(const Identity& identity, const Settings& settings)
    : identity_(identity),
      enabled_(settings.backstop),
      inquiry_(*this, std::chrono::seconds(settings.stall_warning)),
      active_at_(Clock::now()) {
  if (!enabled_) return;
  local_ranks_.emplace(identity.name().id, identity.host_key());
  thread_ = start_own_thread("weft-inquiry", [this] { run(); });
}

Inquirer::~Inquirer() {
  if (!enabled_) return;
  {
    const std::scoped_lock lock(inbox_mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Inquirer::watch(Worker& worker, std::vector<std::string> nics) {
  const std::scoped_lock lock(mutex_);
  workers_.watch(worker, std::move(nics));
}

void Inquirer::forget(const Worker& worker) {
  const std::scoped_lock lock(mutex_);
  workers_.forget(worker);
}

void Inquirer::on_note(ProcessId from, std::span<const std::byte> bytes) {
  constexpr std::size_t kMostUnread = 1 << 16;
  const std::scoped_lock lock(inbox_mutex_);
  if (!enabled_ || inbox_.size() >= kMostUnread) return;
  inbox_.emplace_back(from, std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  wake_.notify_one();
}

void Inquirer::run() {
  // A note wakes the thread at once, whereas a datagram from this host waits for the next period.
  constexpr auto kBetweenRounds = 50ms, kWithinRound = 10ms;
  for (bool stopping = false, busy = false; !stopping;) {
    {
      std::unique_lock lock(inbox_mutex_);
      wake_.wait_for(lock, busy ? kWithinRound : kBetweenRounds,
                     [this] { return stopping_ || failure_ || !inbox_.empty(); });
      stopping = stopping_;
    }
    try {
      const std::scoped_lock lock(mutex_);
      announce(stopping);
      busy = step();
    } catch (const std::bad_alloc&) {
      // The job goes on without this step of the inquiry, and a later round makes up for it.
      busy = false;
      std::this_thread::sleep_for(kBetweenRounds);
    }
    call_outs::run_in_background();
  }
}

// Keeps the host's other ranks informed of the communicators that this process is in.
void Inquirer::announce(bool leaving) {
  LocalRanks::Groups groups;
  if (!leaving) {
    for (const diagnosis::Position& position : Communicators::own().positions())
      groups.insert(position.communicator);
    if (groups.empty() && identity_.launch() != 0) groups.insert(identity_.launch());
  }
  local_ranks_->announce(identity_.name(), groups);
}

// Returns true while a round is going on.
bool Inquirer::step() {
  const Time now = Clock::now();
  const auto deliver = [&](ProcessId from, std::string_view message) {
    inquiry_.on_message(from, message, now);
  };
  std::unique_lock inbox_lock(inbox_mutex_);
  const auto notes = std::exchange(inbox_, {});
  const std::optional<Failure> failure = failure_;
  inbox_lock.unlock();
  for (const auto& [from, message] : notes) deliver(from, message);
  local_ranks_->receive(deliver);
  if (failure) inquiry_.on_failure(failure->peer, failure->fate, now);
  workers_.sample(now);
  inquiry_.step(now);
  workers_.flush();
  local_ranks_->flush();
  has_verdict_ = inquiry_.verdict().has_value();
  if (failure) {
    const std::scoped_lock lock(inbox_mutex_);
    failure_.reset();
    explanation_ = explanation_of(inquiry_.verdict());
    explained_.notify_all();
  }
  return inquiry_.in_round();
}

diagnosis::Observation Inquirer::observe() {
  diagnosis::Observation own{.self = identity_.name(),
                             .job = {identity_.job()},
                             .positions = Communicators::own().positions()};
  std::uint64_t collectives = 0;
  for (const diagnosis::Position& position : own.positions) collectives += position.entered;
  bool moved = std::exchange(collectives_, collectives) < collectives;
  own.contacts = workers_.contacts(own.self.id, moved);
  const Time now = Clock::now();
  if (moved) active_at_ = now;
  own.quiet = now - active_at_;
  own.last_call_was_send_or_receive = Communicators::own().last_was_send_or_receive();
  // Listing the host's sockets is not free, and matters only to the findings of a stall.
  own.alone = own.quiet >= diagnosis::kSettled && inquiry_.in_round() && local_ranks_->is_alone();
  for (const Contact& local : local_ranks_->contacts(now, active_at_)) {
    const auto id_of = [](const Contact& one) { return one.name.id; };
    const auto known = std::ranges::find(own.contacts, local.name.id, id_of);
    if (known == own.contacts.end()) {
      own.contacts.push_back(local);
    } else {
      known->on_this_host = true;
      if (local.state != Contact::State::running) known->state = local.state;
    }
  }
  return own;
}

diagnosis::History Inquirer::history(std::uint64_t communicator, std::uint64_t last) {
  return Communicators::own().history(communicator, last);
}

void Inquirer::send(ProcessId to, std::string_view message) {
  if (local_ranks_->knows(to)) return local_ranks_->send(to, message);
  workers_.send(to, message);
}

void Inquirer::start_measuring() { workers_.start_measuring(Clock::now()); }

std::vector<diagnosis::Link> Inquirer::stop_measuring() {
  return workers_.stop_measuring(Clock::now());
}

void Inquirer::warn(const std::string& line) {
  journal::note({}, "logged a verdict on a stall");
  // The line is queued even if no worker is open, because NCCL's logger may block.
  const call_outs::Deferral queued;
  log(Severity::warning, line);
}

std::string Inquirer::explain_failure(const ProcessName& peer, const Error& error) {
  if (!enabled_) return {};
  std::unique_lock lock(inbox_mutex_);
  // Thousands of connections may fail together, and the first of them says all.
  if (const Time now = Clock::now(); !failure_ && now >= next_failure_at_) {
    failure_ = {peer, fate_shown_by(error)};
    next_failure_at_ = now + 1s;
    wake_.notify_one();
    explained_.wait_for(lock, 500ms, [this] { return !failure_; });
  }
  return failure_ ? "" : explanation_;
}

void Inquirer::ask(std::uint64_t request) {
  const std::scoped_lock lock(mutex_);
  inquiry_.ask(request);
}

stats::Answer Inquirer::answer() const {
  const std::scoped_lock lock(mutex_);
  return {inquiry_.answered(), inquiry_.findings().encode()};
}

}  // namespace weft::plugin
