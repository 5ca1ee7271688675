#include "plugin/rma_comm.h"

#include <thread>

#include "common/call_outs.h"
#include "common/format.h"
#include "common/log.h"
#include "plugin/exit_notice.h"

namespace weft::plugin {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kNap = 50us;
// How long deregistration waits once the group has failed, when an abort is probably under way.
constexpr auto kShortestRevocation = 5s;
constexpr auto kLongestWaitForGoodbyes = 100ms;

tl::unexpected<Blame> failure_of(rma::Origin& origin) {
  return static_cast<Comm*>(origin.owner)->report_failure();
}

// NCCL may bring ranks to a collective call minutes apart, so a late rank is waited for until the
// watch finds it dead. A peer without a backstop thread gives the watch no signs of life, so that
// wait has a limit instead: NCCL's abort cannot interrupt these calls.
void limit_wait_for(rma::Origin& peer, Time since, const Settings& settings) {
  if (!peer.link.vitals.answers_unprompted &&
      Clock::now() > since + std::chrono::seconds(settings.connect_timeout))
    peer.fail(rma::errors::never_joined(settings.connect_timeout));
}

}  // namespace

RmaComm::RmaComm(const WorkerLease& lease, unsigned ranks, unsigned rank)
    : lease_(lease), rank_(rank), origins_(ranks), targets_(ranks) {}

RmaComm::~RmaComm() {
  try {
    cancel_leaving_at_exit(*this);
    while (!shares_.empty()) withdraw(*shares_.begin()->first);
    if (group_) lease_.worker.lock()->close(*group_);
    // Our connection to ourselves goes last, because the worker may close with it.
    Comm* const own = std::exchange(origins_[rank_], nullptr);
    for (const std::vector<Comm*>* comms : {&origins_, &targets_}) {
      for (Comm* comm : *comms) {
        if (comm) lease_.context.close(*comm);
      }
    }
    if (!own) return;
    // The process may end next, and a rank that misses our goodbye would take us for dead.
    const Time give_up = Clock::now() + kLongestWaitForGoodbyes;
    await([&] { return lease_.worker.while_locked().all_said() || Clock::now() > give_up; });
    lease_.context.close(*own);
  } catch (const std::bad_alloc&) {
    return;  // Finalize collects the rest.
  }
}

Result<RmaComm*> RmaComm::connect(Listener& listener, std::span<const Handle> handles,
                                  unsigned rank) {
  std::unique_ptr<RmaComm> comm(
      new RmaComm(listener.lease, static_cast<unsigned>(handles.size()), rank));
  return comm->meet(listener, handles).map([&] {
    comm->open_group();
    leave_at_exit(*comm);
    return &listener.lease.context.adopt(std::move(comm));
  });
}

Result<> RmaComm::meet(Listener& listener, std::span<const Handle> handles) {
  const Time start = Clock::now();
  bool warned = false;
  for (std::size_t missing = 2 * handles.size(); missing > 0; std::this_thread::sleep_for(kNap)) {
    for (std::size_t peer = 0; peer < handles.size(); ++peer) {
      if (origins_[peer]) continue;
      const Result<Comm*> dialled = lease_.context.connect(listener.device, handles[peer], rank_);
      if (!dialled) return tl::unexpected(dialled.error());
      origins_[peer] = *dialled;
      missing -= *dialled != nullptr;
    }
    while (Comm* accepted = lease_.context.accept(listener)) {
      const unsigned peer = *accepted->connection().member;
      if (peer >= targets_.size() || targets_[peer]) {
        lease_.context.close(*accepted);
        throw SetupError(Blame::caller,
                         formatted("a second or unknown rank {} has connected", peer),
                         "give every rank the same list of handles");
      }
      targets_[peer] = accepted;
      --missing;
    }
    if (Result<> alive = check_absent(start, warned); !alive) return alive;
    call_outs::run_own();
  }
  return {};
}

// Looks at the ranks that have answered our dial but not dialled us. A rank that never answers
// fails its dial instead.
Result<> RmaComm::check_absent(Time since, bool& warned) {
  const Settings& settings = lease_.device.settings();
  std::optional<std::size_t> late;
  for (std::size_t rank = 0; rank < origins_.size(); ++rank) {
    if (!origins_[rank] || targets_[rank]) continue;
    auto& peer = static_cast<rma::Origin&>(origins_[rank]->connection());
    const auto engine = lease_.worker.lock();
    limit_wait_for(peer, since, settings);
    if (peer.given_up()) peer.fail(*peer.ending());
    if (peer.failure()) return failure_of(peer);
    late = rank;
  }
  const std::chrono::seconds patience(settings.stall_warning);
  if (late && patience > 0s && Clock::now() > since + patience && !std::exchange(warned, true)) {
    log(Severity::warning,
        formatted(
            "has waited {} s for rank {} of a one-sided group, which is listening but has not "
            "connected. Remedy: none if that rank is just late; otherwise look in its log",
            patience.count(), *late));
  }
  return {};
}

void RmaComm::open_group() {
  std::vector<rma::Origin*> origins;
  std::vector<rma::Target*> targets;
  origins.reserve(origins_.size());
  targets.reserve(targets_.size());
  for (Comm* comm : origins_) origins.push_back(&static_cast<rma::Origin&>(comm->connection()));
  for (Comm* comm : targets_) targets.push_back(&static_cast<rma::Target&>(comm->connection()));
  const auto engine = lease_.worker.lock();
  if (origins.size() > engine->most_ranks()) {
    throw SetupError(
        Blame::usage,
        formatted("the NIC's queues have room for puts from {} more ranks, and this group has {}",
                  engine->most_ranks(), origins.size()),
        "raise WEFT_WORKERS, or use fewer GIN connections");
  }
  group_ = &engine->open_group(std::move(origins), std::move(targets));
}

void RmaComm::await(const std::function<bool()>& holds) {
  for (bool busy = true;;) {
    if (!busy) std::this_thread::sleep_for(kNap);
    // A warning about this wait must not wait for its end. At most `mutex_` is held here, which
    // neither the data path nor the backstop thread takes.
    call_outs::run_own();
    const auto engine = lease_.worker.lock();
    if (holds()) return;
    busy = engine->sweep();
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
    return group_->offer(refusal ? nullptr : &ours.registration->memory, ours.words.get());
  }();
  shares_.emplace(&window, std::move(ours));

  std::optional<std::ptrdiff_t> refuser;
  Result<> outcome;
  const Time start = Clock::now();
  await([&] {
    for (unsigned rank = 0; rank < group_->ranks(); ++rank) {
      if (origin(rank).awaits_offer) limit_wait_for(origin(rank), start, lease_.device.settings());
    }
    if (group_->failed()) outcome = failure_of(*group_->failed());
    if (outcome && !group_->exchanged(window)) return false;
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
    group_->revoke(window);
  }
  // A paused rank gets as long as the watch gives it. Even where the watch would wait for ever, an
  // abort must end.
  const Settings& settings = lease_.device.settings();
  const std::chrono::seconds longest_pause(settings.peer_timeout > 0 ? settings.peer_timeout
                                                                     : settings.connect_timeout);
  const Time soonest = Clock::now() + kShortestRevocation;
  await([&] {
    return !group_->in_use(window) ||
           Clock::now() > (group_->failed() ? soonest : soonest + longest_pause);
  });
  lease_.worker.lock()->drop(window);
  if (Registration* registration = share.mapped().registration)
    lease_.device.deregister_memory(*registration);
}

rma::Origin& RmaComm::origin(unsigned rank) const {
  if (rank < origins_.size()) return group_->origin(rank);
  throw SetupError(Blame::caller, formatted("there is no rank {}", rank),
                   formatted("use a number below {}", origins_.size()));
}

Result<rma::Operation*> RmaComm::put(unsigned rank, rma::Access from, rma::Access to,
                                     std::uint64_t size, rma::Window* signals,
                                     const wire::Effect& effect) {
  rma::Origin& peer = origin(rank);
  const auto engine = lease_.worker.lock();
  rma::Operation* operation = engine->start(peer.put(from, to, size, signals, effect));
  if (peer.failure()) return failure_of(peer);
  return operation;
}

Result<rma::Operation*> RmaComm::get(unsigned rank, rma::Access from, rma::Access to,
                                     std::uint64_t size) {
  rma::Origin& peer = origin(rank);
  const auto engine = lease_.worker.lock();
  rma::Operation* operation = engine->start(peer.get(from, to, size));
  if (peer.failure()) return failure_of(peer);
  return operation;
}

Result<bool> RmaComm::test(rma::Operation& operation) {
  const auto engine = lease_.worker.lock();
  rma::Origin& peer = *operation.origin;
  if (engine->test(operation)) return true;
  if (peer.failure()) return failure_of(peer);
  return false;
}

void RmaComm::flush() {
  const auto engine = lease_.worker.lock();
  group_->flush_gpu();
}

// NCCL's threads go on polling while the process exits, and our own leaving is no failure to
// report.
rma::Origin* RmaComm::failed_origin() const { return left_ ? nullptr : group_->failed(); }

Result<> RmaComm::progress() {
  const auto engine = lease_.worker.lock();
  engine->progress(*group_);
  if (rma::Origin* peer = failed_origin()) return failure_of(*peer);
  return {};
}

bool RmaComm::failed() {
  const auto engine = lease_.worker.lock();
  rma::Origin* peer = failed_origin();
  if (peer) failure_of(*peer);
  return peer != nullptr;
}

void RmaComm::leave(Time give_up) {
  do {
    // A signal handler may call exit on a thread that holds the lock.
    if (const auto engine = lease_.worker.try_lock()) {
      left_ = true;
      if (group_->leave()) return;
      engine->sweep();
    }
    std::this_thread::yield();
  } while (Clock::now() < give_up);
}

}  // namespace weft::plugin
