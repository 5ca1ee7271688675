// Who this process is within its job: its whole name, its rank, and the job's name.
#pragma once

#include <string>

#include "common/stats/snapshot.h"

namespace weft::plugin {

// The environment is read once, since another thread may change it later. Thread-safe.
class Identity {
 public:
  Identity();

  // The rank is the launcher's, unless a communicator has more ranks than the launcher has started,
  // or there is no launcher. It is then the process's rank in its largest communicator.
  stats::Identity now() const;
  ProcessName name() const { return now().process; }
  // The name that the launcher gives the job, in printable characters. Empty without a launcher.
  const std::string& job() const { return job_; }
  // Gives "node6:4117 (rank 5) of job 77120, in communicator 0x8d46f16129437a6d", without the
  // parts that are unknown. A `communicator` of zero is unknown.
  std::string describe(std::uint64_t communicator) const;
  // Gives an id for a new worker, from which peers can tell this process's id.
  std::uint64_t new_worker_id() const;
  // The same for all processes that the launcher has started together, and zero without a
  // launcher.
  std::uint64_t launch() const { return launch_; }
  // The same for the processes that NCCL takes to be on one host.
  const std::string& host_key() const { return host_key_; }

 private:
  ProcessName name_;
  std::uint64_t launched_ranks_ = 0, launch_ = 0;
  std::string job_, host_key_;
};

}  // namespace weft::plugin
