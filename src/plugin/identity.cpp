// Reads the rank and the job from the variables that launchers set.
#include "plugin/identity.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <random>
#include <utility>

#include "common/format.h"
#include "common/quantity.h"
#include "common/text.h"
#include "diagnosis/communicators.h"
#include "engine/wire/frames.h"
#include "topology/host.h"

namespace weft::plugin {
namespace {

std::atomic<std::uint64_t> next_worker_number;

// The id outlasts a finalize, so that peers keep one row of counters for the process. The caller
// holds the lock under which runtimes start.
ProcessId own_id() {
  static pid_t owner = 0;
  static ProcessId id;
  if (std::exchange(owner, getpid()) != getpid()) {
    std::random_device entropy;
    next_worker_number = std::uniform_int_distribution<std::uint64_t>()(entropy);
    id = wire::process_of(wire::WorkerId{next_worker_number.load()});
  }
  return id;
}

std::string job_name() {
  for (const char* variable :
       {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE"}) {
    // torchrun calls a run that has no name "none".
    if (std::string value = environment(variable); !value.empty() && value != "none") return value;
  }
  const std::string master = environment("MASTER_ADDR");
  return master.empty() ? "" : formatted("{}:{}", master, environment("MASTER_PORT"));
}

// Gives a name that is printable and fits a stats::Name. A name that had to change ends in a hash
// of the original, so that two jobs never come to share one.
std::string showable(const std::string& name) {
  constexpr std::size_t kLongest = sizeof(stats::Name::letters);
  if (name.size() <= kLongest && name == printable(name)) return name;
  const std::string hash = formatted("~{:08x}", stable_hash(name));
  return printable(name).substr(0, kLongest - hash.size()) + hash;
}

}  // namespace

Identity::Identity()
    : name_{own_id(), {topology::host_name()}, static_cast<std::uint32_t>(getpid())},
      job_(showable(job_name())),
      host_key_(topology::host_name() + environment("NCCL_HOSTID")) {
  // One launcher may start another, so the innermost comes first.
  constexpr std::pair<const char*, const char*> kLaunchers[] = {
      {"RANK", "WORLD_SIZE"},
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
      {"PMI_RANK", "PMI_SIZE"},
      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
  for (const auto& [rank_variable, size_variable] : kLaunchers) {
    const auto rank = parse_count(environment(rank_variable));
    const auto size = parse_count(environment(size_variable));
    if (!rank || !size || *rank >= *size || *size > INT32_MAX) continue;
    name_.rank = static_cast<std::int32_t>(*rank);
    launched_ranks_ = *size;
    break;
  }
  if (job_.empty()) return;
  launch_ = stable_hash(formatted("{} {} {} {}", job_, environment("SLURM_STEP_ID"),
                                  environment("MASTER_PORT"), environment("PMIX_NAMESPACE")));
}

stats::Identity Identity::now() const {
  stats::Identity identity{name_, {job_}, {PACKAGE_VERSION}, launch_};
  const std::vector<stats::Communicator> all = diagnosis::Communicators::own().list();
  const auto largest = std::ranges::max_element(all, {}, &stats::Communicator::ranks);
  if (largest == all.end()) return identity;
  if (name_.rank < 0 || std::cmp_greater(largest->ranks, launched_ranks_))
    identity.process.rank = largest->rank;
  if (job_.empty()) identity.job = {formatted("{:#x}", largest->id)};
  return identity;
}

std::string Identity::describe(std::uint64_t communicator) const {
  return name().text() + (job_.empty() ? "" : " of job " + stats::Name(job_).text()) +
         (communicator == 0 ? "" : formatted(", in communicator {:#x}", communicator));
}

std::uint64_t Identity::new_worker_id() const {
  return static_cast<std::uint64_t>(name_.id) | (next_worker_number++ & wire::kBitsWithinProcess);
}

}  // namespace weft::plugin
