// A NIC's libfabric fabric and domain, which all the workers of a device share.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "ofi/admin_thread.h"
#include "ofi/discovery.h"
#include "ofi/fid.h"
#include "ofi/reserved_numbers.h"

namespace weft::ofi {

// The depth of a queue that has to exist, but carries no traffic.
inline constexpr std::size_t kUnusedQueueDepth = 32;

// Adds one to a counter for the lifetime of this object. Weft counts its open domains and endpoints
// only so that an error message can give the numbers.
class Counted {
 public:
  explicit Counted(std::atomic<unsigned>& count) : count_(&count) { ++count; }

 private:
  struct Decrement {
    void operator()(std::atomic<unsigned>* count) const { --*count; }
  };
  std::unique_ptr<std::atomic<unsigned>, Decrement> count_;
};

// All copies of a Domain refer to one libfabric domain, which closes with the last of them. A job
// that a NIC may stall therefore holds a copy. Thread-safe.
struct Domain {
  explicit Domain(Nic opened);  // Throws CallError.
  struct Unopened {};
  Domain(Nic described, Unopened) : nic(std::move(described)) {}

  // Opens the domain unless it is open. The functions that follow is_open need an open domain.
  void open() const;  // Throws CallError.
  bool is_open() const { return shared->is_open; }
  fid_fabric* fabric() const { return shared->fabric.get(); }
  fid_domain* handle() const { return shared->domain.get(); }

  // These three functions throw CallError. A bare endpoint is not yet bound or enabled.
  Fid<fid_cq> open_queue(std::size_t depth) const;
  Fid<fid_av> open_address_vector() const;
  Fid<fid_ep> bare_endpoint(fi_info& info) const;
  // Returns the error for a failed step in opening an endpoint. Providers have no distinct code for
  // running out of queue pairs, so on an RDMA NIC the message always names that possibility.
  CallError endpoint_refused(const char* call, int result) const;

  // Keeps a registration that a NIC which does not answer cannot end, until deregister_deferred.
  void defer_deregistration(Fid<fid_mr> registration) const;
  bool has_deferred_deregistrations() const;
  void deregister_deferred() const;

  // Whether memory must not be registered while a progress pass runs in this domain. That is so in
  // libfabric 1.17's net provider, which does not guard its table of keys with a lock.
  bool registration_races_with_progress() const { return nic.provider == "net"; }
  // Whether the device is to go on if this NIC stalls or fails its admin commands.
  bool survives_sick_nic() const { return nic.efa() && nic.mode.can_retransmit; }

  struct Shared {
    std::mutex opening;  // Held while the next four members are set.
    std::atomic<bool> is_open = false;
    Fid<fid_fabric> fabric;
    Fid<fid_domain> domain;
    std::optional<Counted> counted;

    // The number of endpoints that this process has open in the domain.
    std::atomic<unsigned> endpoints = 0;
    // Set when the NIC first refuses a registration, so that only one refusal is logged.
    std::atomic<bool> refused_memory = false;

    ReservedNumbers reserved;
    // Held while an endpoint of efa-direct is opened or closed.
    std::mutex numbering;

    std::mutex deferred_mutex;
    std::vector<Fid<fid_mr>> deferred;

    StalledJobs stalled_jobs = std::make_shared<std::atomic<unsigned>>();
    AdminThread prober{stalled_jobs};
    std::atomic<int> last_probe = 0;  // The error code of the prober's last probe, or zero.
    std::atomic<Time> last_answer{};  // When that probe ended, or zero if it had a fault.
  };

  Nic nic;
  std::shared_ptr<Shared> shared = std::make_shared<Shared>();
};

// Returns one Domain for each NIC. If a NIC fails to open and can_skip_nic says that the device can
// go on without it, its Domain is left unopened. Throws CallError if a NIC fails that cannot be
// skipped, or if none opens.
std::vector<Domain> open_domains(std::span<const Nic> nics);

}  // namespace weft::ofi
