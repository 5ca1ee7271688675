// Opens, shares and closes a device's workers, and registers its memory.
#include "plugin/device.h"

#include <unistd.h>

#include <algorithm>
#include <random>

#include "common/format.h"
#include "common/log.h"
#include "common/spin_wait.h"
#include "common/text.h"
#include "ofi/locked_memory.h"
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

// Gives a closing worker's last control frames, such as its close frames, up to kLinger to be sent.
// It never waits for a peer's answer.
void linger(Worker& worker) {
  const Time end = std::chrono::steady_clock::now() + kLinger;
  while (!worker.lock()->control_settled() && std::chrono::steady_clock::now() < end) {
    if (!worker.lock()->progress()) std::this_thread::yield();
  }
}

}  // namespace

std::string process_name() {
  constexpr std::size_t kRoomForHost = sizeof(wire::Name) - sizeof(":4194304") + 1;
  const std::string host = topology::host_name();
  return formatted("{}:{}", split(host, '.').front().substr(0, kRoomForHost), getpid());
}

Device::Device(const topology::DevicePlan& plan, const Settings& settings,
               const ofi::GpuAccess& gpu, Backstop& backstop)
    : settings_(settings),
      gpu_(gpu),
      backstop_(backstop),
      domains_(ofi::open_domains(nics_of(plan))),
      facts_(plan.facts),
      registrations_(*this, domains_, gpu) {
  const auto open = std::ranges::find_if(domains_, [](auto& domain) { return !domain.fault; });
  ofi::require_locked_memory(*open, static_cast<unsigned>(domains_.size()));
}

Device::~Device() = default;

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
  return *slot->worker;
}

void Device::open_worker(Slot& slot) {
  std::random_device entropy;
  const engine::Options options{.counters = slot.counters,
                                .seed = std::uniform_int_distribution<std::uint64_t>()(entropy),
                                .name = process_name(),
                                .max_message = facts_.max_message,
                                .eager_max = settings_.eager_max,
                                .stripe_min = settings_.stripe_min,
                                .connect_timeout = std::chrono::seconds(settings_.connect_timeout),
                                .timeouts = {std::chrono::seconds(settings_.peer_timeout),
                                             std::chrono::seconds(settings_.stall_warning),
                                             std::chrono::milliseconds(settings_.rail_timeout)},
                                .backstop = settings_.backstop};
  const auto registration_lock = lock_for_registration();
  auto worker = std::make_unique<Worker>(domains_, lock_of(slot), options);
  backstop_.watch(*worker);
  slot.worker = std::move(worker);
  slot.ever_opened = true;
}

void Device::release_worker(Worker& worker) {
  std::unique_lock lock(mutex_);
  Slot& slot = *std::ranges::find(slots_, &worker, [](const Slot& s) { return s.worker.get(); });
  if (--slot.users > 0) return;
  std::unique_ptr<Worker> idle = std::move(slot.worker);
  lock.unlock();
  close_worker(std::move(idle));
}

void Device::close_worker(std::unique_ptr<Worker> worker) {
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
  return registrations_.acquire(bytes, kind);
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
}

stats::Device Device::snapshot(Time deadline) {
  if (!lock_by(mutex_, deadline)) return {.totals = {.name = {facts_.name}, .stuck = 1}};
  const std::scoped_lock lock(std::adopt_lock, mutex_);
  stats::Device device{.totals = {{facts_.name}, registrations_.bytes(), registrations_.buffers()}};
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
  for (const auto& [name, traffic] : sum.peers) device.peers.push_back({{name}, traffic});
  return device;
}

}  // namespace weft::plugin
