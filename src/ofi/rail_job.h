// The work on one rail that needs admin commands: opening and closing endpoints, changing the
// address vectors, and registering memory late.
//
// The worker fills in the requests, has the job run, and reads the results. While the job runs on
// an admin thread, the worker may use only what `queue_mutex` guards. The job owns all that it
// touches, so it can outlive the worker.
#pragma once

#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "ofi/rail.h"
#include "ofi/write_recvs.h"

namespace weft::ofi {

// Registered memory that belongs to a worker.
struct Allocation {
  Allocation(std::span<const Domain> domains, Pages memory)
      : pages(std::move(memory)), region(domains, pages.bytes()) {}
  Pages pages;
  Region region;
};

struct RailJob {
  explicit RailJob(Domain used) : domain(std::move(used)) {}

  // The job's first step, which opens the whole rail if it has never opened. New endpoints are
  // opened while the old ones still hold their addresses, so that none gets an old address.
  void open_endpoints() noexcept;
  // The job's second step, which closes the old endpoints and does everything else.
  void finish() noexcept;
  // Closes everything. Returns false if the NIC does not answer or keeps a queue pair, in which
  // case neither this object nor the worker's memory may ever be destroyed.
  bool shut() noexcept;
  bool nic_is_unresponsive() const;  // Whether the last run failed for that reason.

  const Domain domain;

  // True if the rail is in service, so that the worker waits for this run unless the NIC stalls.
  bool awaited = false;

  // The requests. A step that has been done is cleared, and the rest is left for the next run.
  ByRole<bool> to_close;
  ByRole<bool> to_open;
  AddressChanges addresses;
  struct LateRegistration {
    std::shared_ptr<Allocation> allocation;
    Fid<fid_mr> result;
  };
  std::vector<LateRegistration> registrations;

  // The results. The worker clears `closed` when it has taken note.
  ByRole<std::optional<engine::Closure>> closed;
  Fault fault;               // The first failure of the last run.
  std::exception_ptr error;  // The exception that gave `fault`.
  bool bad_address = false;  // True if `fault` only means that an address is unusable.
  // True once the ingress endpoint has its loopback address and its receives.
  bool ingress_ready = false;
  std::optional<WriteRecvs> write_recvs;  // Present only if incoming writes consume receives.

  // On efa-direct, libfabric does not guard a completion queue or the endpoints that are bound to
  // it. The job holds this mutex while it uses them, and a worker that is not waiting for the job
  // reads the queue only if it can take the mutex at once. It guards the two members below.
  std::mutex queue_mutex;
  std::optional<Rail> rail;
  // True once the NIC has failed to destroy a queue pair. The rail is then never used again,
  // because that queue pair goes on adding completions to the rail's queue.
  bool has_undestroyed_queue_pair = false;

 private:
  void attempt(auto step) noexcept;
  void replace_endpoints();
  void prepare_ingress();

  // True if this run does no more than change the addresses of a rail that is in service. Such runs
  // are too frequent to begin with a probe. They must therefore leave `queue_mutex` free, or a NIC
  // that stalls one would keep the rail's packets from being read.
  bool routine_ = false;
  ByRole<Endpoint> fresh_;  // Endpoints that are open, and have yet to replace the old ones.
};

}  // namespace weft::ofi
