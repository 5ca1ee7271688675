// The collective calls of RMA and GIN, which wait for other ranks, and the locking around the rest.
#include "plugin/rma_comm.h"

#include <thread>

#include "common/call_outs.h"
#include "common/format.h"
#include "common/log.h"
#include "engine/rma/rma_errors.h"
#include "plugin/team_exit.h"

namespace weft::plugin {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// How long a waiting call sleeps between attempts.
constexpr auto kPollPause = 50us;
constexpr auto kLongestWaitForCloseFrames = 100ms;

tl::unexpected<Blame> failure_of(rma::Origin& origin) {
  return static_cast<Comm*>(origin.owner)->report_failure();
}

// Fails the connection to a rank that has no backstop and has kept us waiting too long. NCCL may
// bring ranks to a collective call minutes apart, so a late rank is normally waited for until the
// peer monitor finds it dead. The monitor cannot judge a rank without a backstop, and NCCL's abort
// cannot interrupt these calls, so that wait needs a limit.
void limit_wait_for(rma::Origin& other, Time since, const Settings& settings) {
  if (!other.peer.liveness.answers_unprompted &&
      Clock::now() > since + std::chrono::seconds(settings.connect_timeout))
    other.fail(rma::errors::never_joined(settings.connect_timeout));
}

}  // namespace

RmaComm::RmaComm(const WorkerLease& lease, unsigned ranks, unsigned rank)
    : lease_(lease), rank_(rank), origins_(ranks), targets_(ranks) {}

RmaComm::~RmaComm() {
  try {
    cancel_leaving_at_exit(*this);
    while (!shares_.empty()) withdraw(*shares_.begin()->first);
    if (team_) lease_.worker.lock()->close(*team_);
    // Our connection to our own rank is closed last, because the worker may close with the last
    // connection.
    Comm* const own = std::exchange(origins_[rank_], nullptr);
    for (const std::vector<Comm*>* comms : {&origins_, &targets_}) {
      for (Comm* comm : *comms) {
        if (comm) lease_.context.close(*comm);
      }
    }
    if (!own) return;
    // Wait briefly for the Close frames to be sent. The process may end next, and a rank that
    // misses our Close would take us for dead.
    const Time give_up = Clock::now() + kLongestWaitForCloseFrames;
    await([&] { return lease_.worker.while_locked().control_settled() || Clock::now() > give_up; });
    lease_.context.close(*own);
  } catch (const std::bad_alloc&) {
    return;  // NCCL's finalize closes whatever is left.
  }
}

Result<RmaComm*> RmaComm::connect(Listener& listener, std::span<const Handle> handles,
                                  unsigned rank) {
  std::unique_ptr<RmaComm> comm(
      new RmaComm(listener.lease, static_cast<unsigned>(handles.size()), rank));
  return comm->connect_all(listener, handles).map([&] {
    comm->open_team();
    leave_at_exit(*comm);
    return &listener.lease.context.adopt(std::move(comm));
  });
}

Result<> RmaComm::connect_all(Listener& listener, std::span<const Handle> handles) {
  const Time start = Clock::now();
  bool warned = false;
  for (std::size_t missing = 2 * handles.size(); missing > 0;
       std::this_thread::sleep_for(kPollPause)) {
    for (std::size_t other = 0; other < handles.size(); ++other) {
      if (origins_[other]) continue;
      const Result<Comm*> connected =
          lease_.context.connect(listener.device, handles[other], rank_);
      if (!connected) return tl::unexpected(connected.error());
      origins_[other] = *connected;
      missing -= *connected != nullptr;
    }
    while (Comm* accepted = lease_.context.accept(listener)) {
      const unsigned other = accepted->connection().rma_rank;
      if (other >= targets_.size() || targets_[other]) {
        lease_.context.close(*accepted);
        throw SetupError(Blame::caller,
                         formatted("a second or unknown rank {} has connected", other),
                         "give every rank the same list of handles");
      }
      targets_[other] = accepted;
      --missing;
    }
    if (Result<> alive = check_absent(start, warned); !alive) return alive;
    call_outs::run_own();
  }
  return {};
}

// Checks on the ranks that have answered our connect request but have not connected to us. A rank
// that never answers needs no check, because our connection to it times out.
Result<> RmaComm::check_absent(Time since, bool& warned) {
  const Settings& settings = lease_.device.settings();
  std::optional<std::size_t> late;
  for (std::size_t rank = 0; rank < origins_.size(); ++rank) {
    if (!origins_[rank] || targets_[rank]) continue;
    auto& other = origins_[rank]->connection().as<rma::Origin>();
    const auto engine = lease_.worker.lock();
    limit_wait_for(other, since, settings);
    if (other.expired()) other.fail(*other.ending());
    if (other.failure()) return failure_of(other);
    late = rank;
  }
  const std::chrono::seconds warn_after(settings.stall_warning);
  if (late && warn_after > 0s && Clock::now() > since + warn_after &&
      !std::exchange(warned, true)) {
    log(Severity::warning,
        formatted(
            "has waited {} s for rank {} of a one-sided group, which is listening but has not "
            "connected. Remedy: none if that rank is just late; otherwise look in its log",
            warn_after.count(), *late));
  }
  return {};
}

void RmaComm::open_team() {
  std::vector<rma::Origin*> origins;
  std::vector<rma::Target*> targets;
  origins.reserve(origins_.size());
  targets.reserve(targets_.size());
  for (Comm* comm : origins_) origins.push_back(&comm->connection().as<rma::Origin>());
  for (Comm* comm : targets_) targets.push_back(&comm->connection().as<rma::Target>());
  const auto engine = lease_.worker.lock();
  if (origins.size() > engine->max_team_size()) {
    throw SetupError(
        Blame::usage,
        formatted("the NIC's queues have room for puts from {} more ranks, and this group has {}",
                  engine->max_team_size(), origins.size()),
        "raise WEFT_WORKERS, or use fewer GIN connections");
  }
  team_ = &engine->open_team(std::move(origins), std::move(targets));
}

// Runs progress passes until `holds`, which is called under the worker's lock, returns true.
void RmaComm::await(const std::function<bool()>& holds) {
  for (bool busy = true;;) {
    if (!busy) std::this_thread::sleep_for(kPollPause);
    // Deferred log lines are written now, so that a warning about this wait does not wait for its
    // end. That is safe because only `mutex_` can be held here, which neither the data path nor the
    // backstop takes.
    call_outs::run_own();
    const auto engine = lease_.worker.lock();
    if (holds()) return;
    busy = engine->progress();
  }
}

Result<rma::Window*> RmaComm::register_window(std::span<std::byte> bytes,
                                              const std::function<ofi::MemoryKind()>& kind) {
  const std::scoped_lock lock(mutex_);
  Share ours;
  std::exception_ptr refusal;
  try {
    const ofi::MemoryKind memory = kind();
    ours.words = lease_.context.runtime().signals().open(bytes, memory.on_gpu);
    ours.registration = &lease_.device.register_memory(bytes, memory);
  } catch (...) {
    refusal = std::current_exception();
  }
  rma::Window& window = [&]() -> rma::Window& {
    const auto engine = lease_.worker.lock();
    return team_->share_window(refusal ? nullptr : &ours.registration->memory, ours.words.get());
  }();
  shares_.emplace(&window, std::move(ours));

  std::optional<std::ptrdiff_t> refuser;
  Result<> outcome;
  const Time start = Clock::now();
  await([&] {
    for (unsigned rank = 0; rank < team_->ranks(); ++rank) {
      if (origin(rank).awaits_window_info)
        limit_wait_for(origin(rank), start, lease_.device.settings());
    }
    if (team_->failed()) outcome = failure_of(*team_->failed());
    if (outcome && !team_->exchanged(window)) return false;
    const auto part = std::ranges::find(window.parts, rma::Window::Part::State::refused,
                                        &rma::Window::Part::state);
    if (part != window.parts.end()) refuser = part - window.parts.begin();
    return true;
  });
  if (outcome && !refuser) return &window;
  withdraw(window);
  if (refusal) std::rethrow_exception(refusal);
  if (!outcome) return tl::unexpected(outcome.error());
  throw SetupError(Blame::peer,
                   formatted("rank {} could not register its part of the window", *refuser),
                   engine::errors::kSeePeer);
}

void RmaComm::deregister_window(rma::Window& window) {
  const std::scoped_lock lock(mutex_);
  if (shares_.contains(&window)) withdraw(window);
}

void RmaComm::withdraw(rma::Window& window) {
  const auto share = shares_.extract(&window);
  {
    const auto engine = lease_.worker.lock();
    team_->revoke(window);
  }
  // The peer monitor ends this wait if a rank has gone or is silent, and a team that has failed is
  // not waited for at all. The monitor cannot judge a rank without a backstop, or any rank if the
  // peer timeout is off, and an abort must end, so the connect timeout applies too.
  const Settings& settings = lease_.device.settings();
  const Time give_up =
      Clock::now() + std::chrono::seconds(settings.peer_timeout + settings.connect_timeout);
  await([&] { return !team_->in_use(window) || team_->failed() || Clock::now() > give_up; });
  const bool aborted = [&] {
    const auto engine = lease_.worker.lock();
    const bool in_use = team_->in_use(window);
    engine->drop(window);
    return in_use || team_->failed();
  }();
  await([&] { return !aborted || !lease_.worker.while_locked().withdrawal_incomplete(); });
  if (Registration* registration = share.mapped().registration)
    lease_.device.deregister_memory(*registration);
}

rma::Origin& RmaComm::origin(unsigned rank) const {
  if (rank < origins_.size()) return team_->origin(rank);
  throw SetupError(Blame::caller, formatted("there is no rank {}", rank),
                   formatted("use a number below {}", origins_.size()));
}

Result<rma::RmaOp*> RmaComm::put(unsigned rank, rma::Access from, rma::Access to,
                                 std::uint64_t size, rma::Window* signals,
                                 const wire::Effect& effect) {
  rma::Origin& other = origin(rank);
  const auto engine = lease_.worker.lock();
  rma::RmaOp* operation = engine->start(other.put(from, to, size, signals, effect));
  if (other.failure()) return failure_of(other);
  return operation;
}

Result<rma::RmaOp*> RmaComm::get(unsigned rank, rma::Access from, rma::Access to,
                                 std::uint64_t size) {
  rma::Origin& other = origin(rank);
  const auto engine = lease_.worker.lock();
  rma::RmaOp* operation = engine->start(other.get(from, to, size));
  if (other.failure()) return failure_of(other);
  return operation;
}

Result<bool> RmaComm::test(rma::RmaOp& operation) {
  const auto engine = lease_.worker.lock();
  rma::Origin& other = *operation.origin;
  if (engine->test(operation)) return true;
  if (other.failure()) return failure_of(other);
  return false;
}

void RmaComm::flush() {
  const auto engine = lease_.worker.lock();
  team_->flush_gpu();
}

// Gives the failed connection to report, if any. After leave() there is none: NCCL's threads go on
// polling while the process exits, and the connections that leave() has closed must not look like a
// failure to them.
rma::Origin* RmaComm::failed_origin() const { return left_ ? nullptr : team_->failed(); }

Result<> RmaComm::progress() {
  const auto engine = lease_.worker.lock();
  engine->progress_if_due(team_->poller);
  if (rma::Origin* other = failed_origin()) return failure_of(*other);
  return {};
}

bool RmaComm::failed() {
  const auto engine = lease_.worker.lock();
  rma::Origin* other = failed_origin();
  if (other) failure_of(*other);
  return other != nullptr;
}

void RmaComm::leave(Time give_up) {
  do {
    // Only try the lock, because a signal handler may have called exit on a thread that holds it.
    if (const auto engine = lease_.worker.try_lock()) {
      left_ = true;
      if (team_->leave()) return;
      engine->progress();
    }
    std::this_thread::yield();
  } while (Clock::now() < give_up);
}

}  // namespace weft::plugin
