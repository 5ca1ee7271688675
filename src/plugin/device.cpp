// Opens, shares and closes a device's workers, and registers its memory.
#include "plugin/device.h"

#include <algorithm>

#include "common/format.h"
#include "common/log.h"
#include "common/spin_wait.h"
#include "ofi/admin_probe.h"
#include "ofi/locked_memory.h"
#include "plugin/inquirer.h"
#include "plugin/standing_grants.h"
#include "plugin/worker.h"
#include "tracing_impl/tracer.h"

namespace weft::plugin {
namespace {

using namespace std::chrono_literals;

constexpr auto kLinger = 100ms;

// Tries to take `lock` until `deadline`, and returns whether it did. It tries for at least 50 ms,
// even if waiting for another lock has used up the time.
bool lock_by(auto& lock, Time deadline) {
  return spin_until(std::max(deadline, std::chrono::steady_clock::now() + 50ms),
                    [&] { return lock.try_lock(); });
}

std::vector<ofi::Nic> nics_of(const topology::DevicePlan& plan) {
  std::vector<ofi::Nic> nics = plan.rails;
  if (plan.standby) nics.push_back(*plan.standby);
  return nics;
}

// Returns WEFT_RAIL_TIMEOUT, or its default for the NIC. On EFA the default is long, because the
// NIC itself resends lost packets over other paths, and congestion must not look like a failure.
// It is long for the flows of one interface too, where one flow that waits 200 ms to resend a
// segment is far likelier than one that has failed alone.
std::chrono::milliseconds rail_timeout_for(const ofi::Nic& nic, const Settings& settings) {
  if (settings.rail_timeout != 0) return std::chrono::milliseconds(settings.rail_timeout);
  return nic.efa() || nic.flows > 1 ? 1000ms : 100ms;
}

// Gives a closing worker's last control frames, such as its close frames, up to kLinger to be sent.
// It never waits for a peer's answer.
void linger(Worker& worker) {
  const Time end = std::chrono::steady_clock::now() + kLinger;
  while (!worker.lock()->control_settled() && std::chrono::steady_clock::now() < end) {
    if (!worker.lock()->progress()) std::this_thread::yield();
  }
}

}  // namespace

Device::Device(const topology::DevicePlan& plan, const Settings& settings,
               const ofi::GpuAccess& gpu, Backstop& backstop, Inquirer& inquirer)
    : settings_(settings),
      gpu_(gpu),
      backstop_(backstop),
      inquirer_(inquirer),
      domains_(ofi::open_domains(nics_of(plan))),
      facts_(plan.facts),
      registrations_(*this, domains_, gpu) {
  const auto open = std::ranges::find_if(domains_, [](auto& domain) { return domain.is_open(); });
  ofi::require_locked_memory(*open, static_cast<unsigned>(domains_.size()));
}

Device::~Device() {
  catching_up_.stop();
  ofi::fault_of([&] { ofi::leak_unresponsive(domains_); });
}

void Device::WorkerCloser::operator()(Worker* worker) const {
  std::unique_ptr<Worker> owned(worker);
  if (!owned->shut()) ofi::leak(std::move(owned));
}

std::unique_lock<SpinLock> Device::lock_for_registration() {
  return one_lock() ? std::unique_lock(slots_.front().mutex) : std::unique_lock<SpinLock>();
}

// Returns the slot with the fewest users among those for `use`. Slots with a failed worker come
// last, and so do slots with no worker if `must_be_open` is true.
Device::Slot& Device::least_used(Use use, bool must_be_open) {
  const auto load = [&](const Slot& slot) {
    return std::pair(slot.worker ? slot.worker->lock()->failed() : must_be_open, slot.users);
  };
  return *std::ranges::min_element(
      std::span(slots_).subspan(static_cast<unsigned>(use) * kMaxWorkers, settings_.workers), {},
      load);
}

Worker& Device::acquire_worker(Use use) {
  const std::scoped_lock lock(mutex_);
  Slot* slot = &least_used(use, false);
  try {
    if (!slot->worker) open_worker(*slot);
  } catch (const ofi::CallError& error) {
    slot = &least_used(use, true);
    if (!slot->worker) throw;
    log(Severity::startup, formatted("shares endpoints that are open already: {}", error.cause()));
  }
  ++slot->users;
  log(Severity::detail, formatted("gives a communicator {}worker {} of {}, which now serves {}",
                                  use == Use::one_sided ? "one-sided " : "",
                                  (slot - slots_.data()) % kMaxWorkers, facts_.name, slot->users));
  return *slot->worker;
}

void Device::open_worker(Slot& slot) {
  const engine::Options options{.counters = slot.counters,
                                .seed = inquirer_.identity().new_worker_id(),
                                .name = inquirer_.identity().name(),
                                .max_message = facts_.max_message,
                                .eager_max = settings_.eager_max,
                                .stripe_min = settings_.stripe_min,
                                .connect_timeout = std::chrono::seconds(settings_.connect_timeout),
                                .timeouts = {std::chrono::seconds(settings_.peer_timeout),
                                             std::chrono::seconds(settings_.stall_warning),
                                             rail_timeout_for(nic(0), settings_)},
                                .backstop = settings_.backstop,
                                .standing_grants = obstacle_to_standing_grants(settings_).empty(),
                                .observer = &inquirer_};
  const auto registration_lock = lock_for_registration();
  OwnedWorker worker(new Worker(domains_, gpu_, lock_of(slot), options));
  std::vector<std::string> nics;
  nics.reserve(domains_.size());
  for (const ofi::Domain& domain : domains_) nics.push_back(domain.nic.name);
  backstop_.watch(*worker);
  slot.worker = std::move(worker);
  slot.ever_opened = true;
  inquirer_.watch(*slot.worker, std::move(nics));
}

void Device::release_worker(Worker& worker) {
  std::unique_lock lock(mutex_);
  Slot& slot = *std::ranges::find(slots_, &worker, [](const Slot& s) { return s.worker.get(); });
  if (--slot.users > 0) return;
  OwnedWorker idle = std::move(slot.worker);
  lock.unlock();
  close_worker(std::move(idle));
}

void Device::close_worker(OwnedWorker worker) {
  inquirer_.forget(*worker);
  backstop_.forget(*worker);
  linger(*worker);
  if (const std::uint64_t dropped = worker->lock()->dropped(); dropped > 0) {
    log(Severity::detail,
        formatted("dropped {} stale or malformed messages on {}", dropped, facts_.name));
  }
  const auto registration_lock = lock_for_registration();
  worker.reset();
}

Registration& Device::register_memory(std::span<std::byte> bytes, const ofi::MemoryKind& kind) {
  const trace::Scope scope(
      [&] { return trace::Register{{.bytes = bytes.size(), .on_gpu = kind.on_gpu}}; });
  const std::scoped_lock lock(mutex_);
  const auto registration_lock = lock_for_registration();
  Registration& registration = registrations_.acquire(bytes, kind);
  if (registration.region && registration.region->awaited() != 0) catching_up_.request();
  return registration;
}

void Device::deregister_memory(Registration& registration) {
  const trace::Scope scope([&] {
    return trace::Deregister{
        {.bytes = registration.memory.bytes.size(), .on_gpu = registration.memory.on_gpu}};
  });
  const std::scoped_lock lock(mutex_);
  auto last = registrations_.release(registration);
  if (!last) return;
  // Every worker is told, because NCCL may have used the registration on any connection of the
  // device.
  for (Slot& slot : slots_) {
    if (slot.worker) slot.worker->lock()->withdraw(registration.memory);
  }
  const auto registration_lock = lock_for_registration();
  last = {};
  if (std::ranges::any_of(domains_, &ofi::Domain::has_deferred_deregistrations))
    catching_up_.request();
}

// Registers memory on the NICs that had failed when NCCL registered it, and that now work. The
// probe also ends the registrations that such a NIC could not end. Returns true if work is left.
bool Device::catch_up_with_nics() {
  const std::array<Fault, kMaxRails> probes = ofi::probe_nics(domains_);
  RailMask working = 0;
  for (unsigned rail = 0; rail < domains_.size(); ++rail) {
    if (!probes[rail]) working |= rail_bit(rail);
  }
  const auto awaiting = [&](RailMask rails) {
    const std::scoped_lock lock(mutex_);
    return registrations_.awaiting(rails);
  };
  for (const auto& region : awaiting(working)) extend(region);
  return !awaiting(kAnyRail).empty() ||
         std::ranges::any_of(domains_, &ofi::Domain::has_deferred_deregistrations);
}

// Holding `mutex_` keeps NCCL from deregistering and freeing the memory meanwhile.
void Device::extend(const std::weak_ptr<const ofi::Region>& region) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<const ofi::Region> earlier = region.lock();
  if (!earlier) return;
  const auto registration_lock = lock_for_registration();
  const auto extended = std::make_shared<const ofi::Region>(earlier);
  if (extended->awaited() == earlier->awaited()) return;
  std::vector<std::unique_lock<SpinLock>> worker_locks;
  for (Slot& slot : slots_) {
    if (slot.ever_opened && !one_lock()) worker_locks.emplace_back(slot.mutex);
  }
  registrations_.replace(*earlier, extended);
}

void Device::silence(unsigned rail, Duration time, Time deadline) {
  if (!lock_by(mutex_, deadline)) return;
  const std::scoped_lock lock(std::adopt_lock, mutex_);
  // The engine needs about one and a half rail timeouts to find the silence by itself.
  const Duration notice = 3 * rail_timeout_for(nic(0), settings_);
  for (Slot& slot : slots_) {
    if (!slot.worker || !lock_by(lock_of(slot), deadline)) continue;
    const std::scoped_lock workers(std::adopt_lock, lock_of(slot));
    slot.worker->silence(rail, time, notice);
  }
}

stats::Device Device::snapshot(Time deadline) {
  if (!lock_by(mutex_, deadline)) return {.totals = {.name = {facts_.name}, .stuck = 1}};
  const std::scoped_lock lock(std::adopt_lock, mutex_);
  stats::Device device{.totals = {{facts_.name}, registrations_.bytes(), registrations_.buffers()}};
  device.failover.rail_timeout = rail_timeout_for(nic(0), settings_);
  engine::WorkerCounters sum;
  for (Slot& slot : slots_) {
    if (!slot.ever_opened) continue;
    if (!lock_by(lock_of(slot), deadline)) {
      device.totals.stuck = 1;
      continue;
    }
    const std::scoped_lock workers(std::adopt_lock, lock_of(slot));
    sum.add(slot.counters);
    if (slot.worker) slot.worker->while_locked().describe(device, sum);
  }
  for (unsigned rail = 0; rail < domains_.size(); ++rail)
    device.rails.push_back({{nic(rail).name}, sum.rails[rail]});
  for (const auto& [id, row] : sum.peers) device.peers.push_back(row);
  const auto address_of = [](const stats::PeerTraffic& row) { return row.name.address(); };
  std::ranges::stable_sort(device.peers, {}, address_of);
  return device;
}

}  // namespace weft::plugin
