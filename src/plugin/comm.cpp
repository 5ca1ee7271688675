// The parts of Comm that are off the data path: set-up, registration, close, and the report of a
// failure.
#include "plugin/comm.h"

#include <thread>
#include <utility>

#include "common/call_outs.h"
#include "common/format.h"
#include "common/journal.h"
#include "common/log.h"
#include "common/text.h"
#include "engine/connection/trace_names.h"
#include "ofi/efa/errors.h"
#include "plugin/hang_guard.h"
#include "plugin/inquirer.h"

namespace weft::plugin {
namespace {

// Saves the journal of recent events in `folder`. Returns the words that a warning should end with
// to name that file, or nothing if no file was saved.
std::string save_events(const std::string& folder) {
  if (folder == kNoFolder) return {};
  const std::string path = journal::save(folder, topology::host_name());
  return path.empty() ? "" : ". Recent events: " + printable(path);
}

// Logs a failure, or ends the process if WEFT_EXIT_ON_ERROR says so, once the caller has released
// the worker's lock.
void announce_failure(const std::string& failure, const Settings& settings,
                      std::function<std::string()> root_cause) {
  call_outs::submit([failure, root_cause = std::move(root_cause), folder = settings.events_dir,
                     fatal = settings.exit_on_error == Tristate::yes] {
    const std::string line = failure + root_cause() + save_events(folder);
    if (fatal) exit_with((line + ". WEFT_EXIT_ON_ERROR is on, so this process now ends").c_str());
    log(Severity::warning, line);
  });
}

}  // namespace

Comm::Comm(const WorkerLease& lease, engine::Connection& connection)
    : lease_(lease),
      connection_(connection),
      profiler_(connection, lease.device.nic(0).mode.tagged) {
  connection.owner = this;
  journal::note(connection.peer.name,
                sending() ? "dialling send connection {}" : "accepted receive connection {}",
                connection.id);
}

Comm::~Comm() = default;

Result<bool> Comm::connected() {
  {
    const auto engine = lease_.worker.lock();
    if (!engine->connected(connection_.as<engine::Sender>())) {
      if (connection_.failure()) return report_failure();
      return false;
    }
    journal::note(connection_.peer.name, "connected send connection {}", connection_.id);
    profiler_.describe(connection_.peer);
  }
  if (!lease_.device.settings().backstop) await_confirm_sent();
  return true;
}

// Waits briefly for the ConnectConfirm to be sent. NCCL may make no further call, and without the
// backstop nothing else would send that frame, which the peer's accept needs. Answering "not yet"
// instead would let NCCL keep another connection.
void Comm::await_confirm_sent() {
  constexpr std::chrono::milliseconds kLongestWait{100};
  const Time give_up = std::chrono::steady_clock::now() + kLongestWait;
  for (; std::chrono::steady_clock::now() < give_up; std::this_thread::yield()) {
    const auto engine = lease_.worker.lock();
    if (!connection_.tentative || connection_.peer.control.settled(connection_.handshake.ticket)) {
      return;
    }
    engine->progress();
  }
}

// Does what test() does, for a request that has open profiler events. The lock is released while
// the profiler is called.
Result<bool> Comm::test_profiled(engine::Request& request, int* sizes) {
  Comm& comm = *static_cast<Comm*>(request.connection->owner);
  const Result<bool> done = [&]() -> Result<bool> {
    const auto engine = comm.lease_.worker.lock();
    if (engine->test(request)) return true;
    if (comm.connection_.failure()) return comm.report_failure();
    return false;
  }();
  if (done && !*done) return false;
  comm.profiler_.stop(request, !done);
  if (done) release_request(comm.lease_.worker.lock(), request, sizes);
  return done;
}

Registration& Comm::register_memory(std::span<std::byte> bytes, const ofi::MemoryKind& kind) {
  Registration& registration = lease_.device.register_memory(bytes, kind);
  const auto engine = lease_.worker.lock();
  ++registrations_[&registration];
  return registration;
}

void Comm::await_ring_retraction(const Registration& registration) {
  for (; !sending(); std::this_thread::yield()) {
    const auto engine = lease_.worker.lock();
    const auto held = registrations_.find(&registration);
    if (held == registrations_.end() || held->second > 1 ||
        !engine->retract_rings(connection_, registration.memory)) {
      return;
    }
    engine->progress();
  }
}

void Comm::deregister_memory(Registration& registration) {
  await_ring_retraction(registration);
  {
    const auto engine = lease_.worker.lock();
    const auto held = registrations_.find(&registration);
    if (held != registrations_.end() && --held->second == 0) {
      registrations_.erase(held);
      engine->withdraw(connection_, &registration.memory);
    }
  }
  await_withdrawal();
  registration.device.deregister_memory(registration);
}

void Comm::await_withdrawal() {
  while (!sending()) {
    {
      const auto engine = lease_.worker.lock();
      if (!connection_.failure() || !engine->withdrawal_incomplete()) return;
      engine->progress();
    }
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

Result<engine::Request*> Comm::flush(std::span<const engine::Buffer> buffers) {
  const auto engine = lease_.worker.lock();
  if (sending()) return wrong_direction();
  engine::Request* request = engine->flush(connection_.as<engine::Receiver>(), buffers);
  if (connection_.failure()) return report_failure();
  return request;
}

// NCCL has been told that a staged send is done, so closing must not cut it short.
void Comm::await_staged_sends() {
  for (; sending(); std::this_thread::yield()) {
    const auto engine = lease_.worker.lock();
    if (!connection_.as<engine::Sender>().must_linger()) return;
    engine->progress();
  }
}

void Comm::close() {
  await_staged_sends();
  const auto engine = lease_.worker.lock();
  hang_guard_.reset();
  if (connection_.established()) {
    log(Severity::detail, formatted("closed {}: {}", describe(), describe_counts()));
    if (const std::uint64_t standing = connection_.counters.standing; standing > 0)
      log(Severity::detail, formatted("sent {} of them under standing grants", standing));
  }
  journal::note(connection_.peer.name,
                sending() ? "closed send connection {} after {} messages"
                          : "closed receive connection {} after {} messages",
                connection_.id, connection_.counters.messages);
  engine->close(connection_);
}

tl::unexpected<Blame> Comm::wrong_direction() {
  connection_.fail({Blame::caller, "isend was called on a receive comm, or irecv on a send comm",
                    "send on what connect gave, and receive on what accept gave"});
  return report_failure();
}

tl::unexpected<Blame> Comm::report_failure() {
  const Error& error = *connection_.failure();
  const ofi::Explanation* known =
      lease_.device.nic(0).efa() ? ofi::explain_efa(error.fault) : nullptr;
  if (!std::exchange(reported_, true)) {
    std::string cause = error.describe_cause();
    const std::string meaning = known ? known->meaning : lease_.worker.provider_text(error.fault);
    if (!meaning.empty()) cause += ": " + printable(meaning);
    if (error.fault) cause += formatted(" ({})", ofi::describe(error.fault));
    if (trace::on())
      trace::mark(
          trace::Error{{.end = engine::end_of(connection_), .cause = std::string_view(cause)}});
    note_failure(error);
    const std::string line =
        formatted("{} failed on {} of {}: {}. Remedy: {}", describe(), lease_.device.facts().name,
                  lease_.device.inquirer().identity().describe(connection_.communicator), cause,
                  known ? known->remedy : error.remedy);
    // This call runs its call-outs before it returns to NCCL, so the inquirer outlives this one.
    announce_failure(line, lease_.device.settings(),
                     [&inquirer = lease_.device.inquirer(), peer = connection_.peer.process,
                      error] { return inquirer.explain_failure(peer, error); });
    guard_against_hang(line);
  } else if (hang_guard_) {
    hang_guard_->on_repeat();
  }
  return tl::unexpected(known ? known->blame : error.blame);
}

void Comm::guard_against_hang(const std::string& failure) {
  const Settings& settings = lease_.device.settings();
  // A failure during connect needs no HangGuard, because every release of NCCL passes on connect's
  // errors. RMA connections get none either.
  if (connection_.connecting() || connection_.is_rma() ||
      settings.exit_on_error != Tristate::automatic || settings.peer_timeout == 0) {
    return;
  }
  hang_guard_ = std::make_unique<HangGuard>(NcclRelease::current().on_transfer_error,
                                            std::chrono::seconds(settings.peer_timeout), failure);
}

void Comm::note_failure(const Error& error) const {
  const std::string& name = connection_.peer.name;
  journal::note(name,
                sending() ? "send connection {} failed after {} messages:"
                          : "receive connection {} failed after {} messages:",
                connection_.id, connection_.counters.messages);
  journal::note(name, error.cause, error.values[0], error.values[1]);
  if (!error.fault) return;
  journal::note(name, "libfabric error {}, provider code {}",
                static_cast<unsigned>(error.fault.code),
                static_cast<unsigned>(error.fault.provider_code));
}

std::string Comm::describe() const {
  const char* kind = connection_.is_rma() ? "one-sided" : sending() ? "send" : "receive";
  return formatted("{} connection {} {}", kind, sending() ? "to" : "from", connection_.peer.name);
}

std::string Comm::describe_counts() const {
  const engine::Counters& counters = connection_.counters;
  std::string rails;
  for (unsigned rail = 0; rail < connection_.peer.rails.count(); ++rail) {
    rails += formatted("; rail {} {}: {} bytes, {} transfers", rail, lease_.device.nic(rail).name,
                       counters.rails[rail].bytes, counters.rails[rail].transfers);
  }
  const std::uint64_t communicator = connection_.communicator;
  return formatted("{} bytes, {} messages ({} eager){}{}", counters.bytes(), counters.messages,
                   counters.eager, rails,
                   communicator == 0 ? "" : formatted("; communicator {:#x}", communicator));
}

}  // namespace weft::plugin
