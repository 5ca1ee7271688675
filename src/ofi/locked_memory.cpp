// Estimates how much memory a worker locks, and compares that with RLIMIT_MEMLOCK.
#include "ofi/locked_memory.h"

#include <sys/resource.h>

#include "common/format.h"
#include "common/pages.h"
#include "ofi/region.h"

namespace weft::ofi {
namespace {

constexpr std::size_t kMiB = 1 << 20;

std::size_t needed_by_worker(const Nic& nic, unsigned rails) {
  // A worker has 2 MiB for incoming packets on each rail, and 2 MiB for sending. All of them are
  // registered on every rail, and each registration counts against the limit.
  const std::size_t buffers = (2 * rails + 2) * kMiB;
  // The provider locks memory of its own on each rail. The efa fabric locks far more than the
  // others, because it has bounce buffers for each of the rail's three endpoints.
  const std::size_t provider = nic.efa() && !nic.mode.direct ? 60 * kMiB : 2 * kMiB;
  return rails * (buffers + provider);
}

// Whether the process can register more than `limit` bytes. CAP_IPC_LOCK lifts the limit, but only
// in the host's own user namespace, so the reliable test is to try a registration.
bool can_exceed(const Domain& domain, std::size_t limit) {
  const Pages pages(limit + 1);
  try {
    const Region trial({&domain, 1}, pages.bytes());
    return true;
  } catch (const CallError&) {
    return false;
  }
}

}  // namespace

void require_locked_memory(const Domain& domain, unsigned rails, unsigned workers) {
  const std::size_t needed = workers * needed_by_worker(domain.nic, rails);
  rlimit limit{};
  if (domain.nic.over_ip || getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur >= needed ||
      can_exceed(domain, limit.rlim_cur)) {
    return;
  }
  throw SetupError(Blame::system,
                   formatted("the locked-memory limit is {} KiB, and Weft needs at least {} KiB "
                             "on {}, besides NCCL's buffers",
                             limit.rlim_cur >> 10, needed >> 10, domain.nic.name),
                   kRaiseLockedMemory);
}

}  // namespace weft::ofi
