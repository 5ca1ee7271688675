// Opens and closes a context's listeners and comms, and decides when the context and its workers
// can go.
#include "plugin/context.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "plugin/nccl_release.h"
#include "plugin/rma_comm.h"

namespace weft::plugin {
namespace {

using Clock = std::chrono::steady_clock;

// The contexts that NCCL may go on using after their finalize, for a communicator that was split
// from theirs, oldest first. Nothing tells us which communicator was split from which, but a child
// is always younger than its parent.
struct PossibleParents {
  struct Entry {
    Context* context;
    bool finalized;
  };
  std::mutex mutex;
  std::vector<Entry> entries;
};

// The list is never destroyed, because NCCL's threads may still be calling while the process exits.
PossibleParents& possible_parents() {
  static PossibleParents& instance = *new PossibleParents;
  return instance;
}

// Returns a number, above 0, that no other thread of the process has had. A std::thread::id would
// not do, because a new thread may get the id of one that has ended, and with it that one's worker.
std::uint64_t number_of_this_thread() {
  static std::atomic<std::uint64_t> last;
  thread_local const std::uint64_t number = ++last;
  return number;
}

}  // namespace

Context::Context(Runtime& runtime, Release release, RankChoices choices, Use use,
                 std::uint64_t communicator)
    : runtime_(runtime),
      release_(release),
      choices_(std::move(choices)),
      use_(use),
      communicator_(communicator) {
  if (use != Use::two_sided || !NcclRelease::current().uses_finalized_contexts ||
      release != Release::at_finalize) {
    return;
  }
  const std::scoped_lock lock(possible_parents().mutex);
  possible_parents().entries.push_back({this, false});
}

Context::~Context() = default;

// Before ABI v11, no argument says which communicator is calling. But each communicator makes all
// its connections on a proxy service thread of its own, and drives them from one progress thread.
// Communicators that were split with shared resources share both threads, and so share a worker.
LeaseKey Context::key_for_caller(int device) const {
  const bool shared = release_ == Release::at_last_close && use_ == Use::two_sided;
  return {&runtime_.device(device), shared ? number_of_this_thread() : 0};
}

WorkerLease Context::acquire_lease(const LeaseKey& key) {
  auto lease = leases_.find(key);
  if (lease == leases_.end()) {
    lease = leases_.emplace(key, Lease{&key.device->acquire_worker(use_), 0}).first;
  }
  ++lease->second.users;
  return {*this, *key.device, *lease->second.worker};
}

void Context::release_lease(const LeaseKey& key) {
  if (--leases_.at(key).users == 0) release_unused_workers();
}

void Context::release_unused_workers() {
  if (release_ == Release::at_finalize && !finalized_) return;
  std::erase_if(leases_, [](const auto& entry) {
    const auto& [key, lease] = entry;
    if (lease.users == 0) key.device->release_worker(*lease.worker);
    return lease.users == 0;
  });
}

Listener& Context::listen(int device, std::span<std::byte, wire::kHandleSize> handle,
                          bool one_sided) {
  const std::scoped_lock lock(mutex_);
  const LeaseKey key = key_for_caller(device);
  const WorkerLease lease = acquire_lease(key);
  const auto engine = lease.worker.lock();
  auto listener =
      std::make_unique<Listener>(Listener{lease, key, device, engine->listen(one_sided)});
  listener->listener.communicator = communicator_;
  wire::Handle ours = engine->handle(listener->listener);
  ours.terms = terms_of(lease.device.nic(0), choices_.protocols);
  ours.tuning = choices_.tuning.hash;
  wire::write_handle(ours, handle);
  return *listeners_.emplace(listener.get(), std::move(listener)).first->second;
}

Result<Comm*> Context::connect(int device, std::span<const std::byte, wire::kHandleSize> handle,
                               std::optional<std::uint16_t> rma_rank) {
  AttemptKey key;
  std::memcpy(key.data(), handle.data(), handle.size());
  std::memcpy(key.data() + handle.size(), &device, sizeof device);
  const std::scoped_lock lock(mutex_);
  auto attempt = attempts_.find(key);
  if (attempt == attempts_.end()) {
    Comm& started = start_attempt(device, wire::read_handle(handle), rma_rank);
    attempt = attempts_.emplace(key, Attempt{.comm = &started}).first;
  }
  attempt->second.last_call = Clock::now();
  collect_stale_attempts(attempt->second.last_call);

  Comm& comm = *attempt->second.comm;
  const Result<bool> connected = comm.connected();
  if (connected && !*connected) return nullptr;
  attempts_.erase(attempt);
  if (connected) return &comm;
  close_locked(comm);
  return tl::unexpected(connected.error());
}

// Closes the connection attempts that NCCL seems to have dropped. Before ABI v11 there is no
// finalize, and nothing says that NCCL has stopped asking for a connection. A wrong guess does no
// harm: the receiver cannot have accepted a tentative connection, and a later call starts a new
// attempt.
void Context::close_attempts_if(const auto& is_abandoned) {
  if (release_ == Release::at_finalize) return;
  std::erase_if(attempts_, [&](const auto& entry) {
    if (!is_abandoned(entry.second)) return false;
    close_locked(*entry.second.comm);
    return true;
  });
}

void Context::collect_stale_attempts(Time now) {
  if (now < next_collection_) return;
  next_collection_ = now + std::chrono::seconds(1);
  close_attempts_if([&](const Attempt& attempt) {
    const Settings& settings = attempt.comm->lease().device.settings();
    return now - attempt.last_call > std::chrono::seconds(settings.connect_timeout);
  });
}

// Closes the connection attempts on some leases, if nothing else uses any of those leases.
void Context::close_attempts_if_alone(const auto& is_among_leases) {
  std::size_t users = 0;
  for (const auto& [key, lease] : leases_) users += is_among_leases(key) ? lease.users : 0;
  if (users == 0 || users > attempts_.size()) return;
  const auto is_chosen = [&](const Attempt& attempt) {
    return is_among_leases(comms_.at(attempt.comm).key);
  };
  const auto chosen =
      std::ranges::count_if(attempts_, is_chosen, &decltype(attempts_)::value_type::second);
  if (std::cmp_equal(chosen, users)) close_attempts_if(is_chosen);
}

// Unfinished connection attempts must not keep a worker, and with it the backstop thread, alive
// after a communicator's last close. Those of a communicator that had nothing to close go with the
// device's last close.
void Context::collect_after_close(const LeaseKey& closed) {
  collect_stale_attempts(Clock::now());
  close_attempts_if_alone([&](const LeaseKey& key) { return key == closed; });
  close_attempts_if_alone([&](const LeaseKey& key) { return key.device == closed.device; });
}

Comm& Context::start_attempt(int device, const wire::Handle& handle,
                             std::optional<std::uint16_t> rma_rank) {
  const ofi::Nic& nic = runtime_.device(device).nic(0);
  // The settings are compared only if the peer is on our network. Otherwise Engine::connect reports
  // the different networks, which the user must put right first.
  if (handle.family == wire::to_field<wire::Family>(nic.family)) {
    require_agreement(nic, choices_.protocols, handle);
    require_same_tuning(choices_.tuning, handle);
  }
  const LeaseKey key = key_for_caller(device);
  const WorkerLease lease = acquire_lease(key);
  // Up to release 2.26, NCCL connects to several listeners for one shared comm, and keeps only its
  // first success.
  const bool tentative = release_ == Release::at_last_close && !rma_rank;
  try {
    return adopt(lease, key,
                 lease.worker.lock()->connect(handle, rma_rank, tentative, communicator_));
  } catch (...) {
    release_lease(key);
    throw;
  }
}

Comm* Context::accept(Listener& listener) {
  auto* connection = listener.lease.worker.lock()->accept<engine::Connection>(listener.listener);
  if (!connection) return nullptr;
  const std::scoped_lock lock(mutex_);
  const WorkerLease lease = acquire_lease(listener.key);
  // Comm's constructor reads the connection's Peer, which the worker's lock guards.
  const auto engine = lease.worker.lock();
  return &adopt(lease, listener.key, *connection);
}

Comm& Context::adopt(const WorkerLease& lease, const LeaseKey& key,
                     engine::Connection& connection) {
  auto comm = std::make_unique<Comm>(lease, connection);
  Comm& adopted = *comm;
  comms_.emplace(&adopted, OwnedComm{std::move(comm), key});
  return adopted;
}

RmaComm& Context::adopt(std::unique_ptr<RmaComm> team) {
  const std::scoped_lock lock(mutex_);
  return *teams_.emplace(team.get(), std::move(team)).first->second;
}

void Context::close(RmaComm& team) {
  std::unique_lock lock(mutex_);
  const auto owned = teams_.extract(&team);
  // RmaComm's destructor closes its comms through this context, and so takes the mutex.
  lock.unlock();
}

void Context::close(Listener& listener) {
  const std::scoped_lock lock(mutex_);
  const LeaseKey key = listener.key;
  close_locked(listener);
  collect_after_close(key);
}

void Context::close(Comm& comm) {
  const std::scoped_lock lock(mutex_);
  const LeaseKey key = comms_.at(&comm).key;
  close_locked(comm);
  collect_after_close(key);
}

void Context::close_locked(Listener& listener) {
  const auto owned = listeners_.extract(&listener);
  listener.lease.worker.lock()->close(listener.listener);
  release_lease(listener.key);
}

void Context::close_locked(Comm& comm) {
  const auto owned = comms_.extract(&comm);
  comm.close();
  release_lease(owned.mapped().key);
}

bool Context::idle() {
  const std::scoped_lock lock(mutex_);
  if (listeners_.empty() && comms_.size() == attempts_.size())
    close_attempts_if([](const Attempt&) { return true; });
  return leases_.empty();
}

std::vector<Context*> Context::finalize() {
  {
    const std::scoped_lock lock(mutex_);
    finalized_ = true;
    release_unused_workers();
  }
  const std::scoped_lock lock(possible_parents().mutex);
  auto& entries = possible_parents().entries;
  const auto own = std::ranges::find(entries, this, &PossibleParents::Entry::context);
  if (own == entries.end()) return {this};
  own->finalized = true;
  std::vector<Context*> unused;
  for (; !entries.empty() && entries.back().finalized; entries.pop_back())
    unused.push_back(entries.back().context);
  return unused;
}

void Context::close_all() {
  while (!teams_.empty()) close(*teams_.begin()->first);
  const std::scoped_lock lock(mutex_);
  attempts_.clear();
  while (!listeners_.empty()) close_locked(*listeners_.begin()->first);
  while (!comms_.empty()) close_locked(*comms_.begin()->first);
  for (const auto& [key, lease] : std::exchange(leases_, {})) {
    key.device->release_worker(*lease.worker);
  }
}

}  // namespace weft::plugin
