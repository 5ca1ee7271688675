// One of NCCL's devices: its rails, its registrations and its workers. Thread-safe.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "common/lock.h"
#include "common/settings/settings.h"
#include "engine/peer/worker_counters.h"
#include "plugin/backstop.h"
#include "plugin/registration_cache.h"
#include "topology/device_plan.h"

namespace weft::plugin {

// Each has workers of its own, since NCCL polls a one-sided group without pause.
enum class Use : std::uint8_t { two_sided, one_sided };

std::string process_name();  // As host:pid.

class Device {
 public:
  Device(const topology::DevicePlan& plan, const Settings& settings, const ofi::GpuAccess& gpu,
         Backstop& backstop);
  ~Device();

  const Settings& settings() const { return settings_; }
  const topology::DeviceFacts& facts() const { return facts_; }
  const ofi::Nic& nic(unsigned rail) const { return domains_[rail].nic; }
  bool reaches_gpu() const { return gpu_.reaches(nic(0)); }
  bool takes_dma_buf() const { return gpu_.takes_dma_buf(nic(0)); }

  // The least used worker, opened if need be. The last release closes it.
  Worker& acquire_worker(Use use);
  void release_worker(Worker& worker);

  Registration& register_memory(std::span<std::byte> bytes, const ofi::MemoryKind& kind);
  void deregister_memory(Registration& registration);

  // Gives up on a lock that a stuck call holds.
  stats::Device snapshot(Time deadline);

 private:
  struct Slot {
    alignas(64) SpinLock mutex;     // Each worker may have its own thread.
    engine::WorkerCounters ledger;  // Under the worker's lock.
    std::unique_ptr<Worker> worker;
    unsigned users = 0;
    bool ever_opened = false;
  };

  // Where the provider needs it, all workers share one lock and registration takes that too.
  bool one_lock() const { return domains_.front().registration_races_with_progress(); }
  std::unique_lock<SpinLock> lock_for_registration();
  SpinLock& lock_of(Slot& slot) { return (one_lock() ? slots_.front() : slot).mutex; }
  Slot& least_used(Use use, bool must_be_open);
  void open_worker(Slot& slot);
  void close_worker(std::unique_ptr<Worker> worker);

  const Settings& settings_;
  const ofi::GpuAccess& gpu_;
  Backstop& backstop_;
  const std::vector<ofi::Domain> domains_;
  const topology::DeviceFacts facts_;

  std::mutex mutex_;  // For all below. Taken before a worker's.
  RegistrationCache registrations_;
  std::array<Slot, 2 * kMaxWorkers> slots_;  // By use.
};

}  // namespace weft::plugin
