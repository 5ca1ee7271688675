// One network device as NCCL sees it, with its rails, its memory registrations and its workers.
// Thread-safe.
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
#include "plugin/retry_thread.h"
#include "topology/device_plan.h"

namespace weft::plugin {

// What a worker is used for. RMA has workers of its own, because NCCL polls an RMA team without
// pause and would keep a shared worker's lock busy.
enum class Use : std::uint8_t { two_sided, one_sided };

class Inquirer;

class Device {
 public:
  Device(const topology::DevicePlan& plan, const Settings& settings, const ofi::GpuAccess& gpu,
         Backstop& backstop, Inquirer& inquirer);
  ~Device();

  const Settings& settings() const { return settings_; }
  Inquirer& inquirer() const { return inquirer_; }
  const topology::DeviceFacts& facts() const { return facts_; }
  const ofi::Nic& nic(unsigned rail) const { return domains_[rail].nic; }
  bool reaches_gpu() const { return gpu_.reaches(nic(0)); }
  bool takes_dma_buf() const { return gpu_.takes_dma_buf(nic(0)); }

  // Returns the least used worker for `use`, and opens it if necessary. Each call must be matched
  // by release_worker, and the last release closes the worker.
  Worker& acquire_worker(Use use);
  void release_worker(Worker& worker);

  Registration& register_memory(std::span<std::byte> bytes, const ofi::MemoryKind& kind);
  void deregister_memory(Registration& registration);

  // Collects the device's statistics. If a stuck call still holds a lock at `deadline`, the result
  // is incomplete and is marked as stuck.
  stats::Device snapshot(Time deadline);
  // Silences a rail of every open worker for `time`, as a drill. A worker whose lock a stuck call
  // still holds at `deadline` is left out.
  void silence(unsigned rail, Duration time, Time deadline);

 private:
  struct WorkerCloser {
    void operator()(Worker* worker) const;
  };
  using OwnedWorker = std::unique_ptr<Worker, WorkerCloser>;

  // The place of one worker. Its lock and its counters outlive the worker.
  struct Slot {
    // The lock has a cache line to itself, because each worker may be driven by a different thread.
    alignas(64) SpinLock mutex;
    engine::WorkerCounters counters;  // Guarded by the worker's lock.
    OwnedWorker worker;
    unsigned users = 0;
    bool ever_opened = false;
  };

  // Whether all workers share the first slot's lock, which registration then takes too. This is
  // needed where the provider's registration races with its progress.
  bool one_lock() const { return domains_.front().registration_races_with_progress(); }
  std::unique_lock<SpinLock> lock_for_registration();
  SpinLock& lock_of(Slot& slot) { return (one_lock() ? slots_.front() : slot).mutex; }
  Slot& least_used(Use use, bool must_be_open);
  void open_worker(Slot& slot);
  void close_worker(OwnedWorker worker);
  bool catch_up_with_nics();
  void extend(const std::weak_ptr<const ofi::Region>& region);

  const Settings& settings_;
  const ofi::GpuAccess& gpu_;
  Backstop& backstop_;
  Inquirer& inquirer_;
  const std::vector<ofi::Domain> domains_;
  const topology::DeviceFacts facts_;

  std::mutex mutex_;  // Guards the members below. Always taken before a worker's lock.
  RegistrationCache registrations_;
  // kMaxWorkers slots for each Use, in the order of that enum.
  std::array<Slot, 2 * kMaxWorkers> slots_;

  // Runs catch_up_with_nics while some NIC lacks a registration, or has one that it should not.
  RetryThread catching_up_{"weft-register", [this] { return catch_up_with_nics(); }};
};

}  // namespace weft::plugin
