// Probes the admin queues of a device's NICs in parallel.
#include "ofi/admin_probe.h"

#include <algorithm>

#include <rdma/fi_errno.h>

#include "ofi/recovery.h"

namespace weft::ofi {

Fault probe_nic(const Domain& domain) {
  if (!domain.survives_sick_nic()) return {};
  const Fault fault = fault_of([&] {
    domain.open();
    domain.open_queue(kUnusedQueueDepth);
  });
  if (!is_unresponsive(fault)) domain.deregister_deferred();
  return fault;
}

std::array<Fault, kMaxRails> probe_nics(std::span<const Domain> domains, bool needs_one) {
  std::array<AdminThread*, kMaxRails> threads{};
  for (unsigned rail = 0; rail < domains.size(); ++rail) {
    const Domain& domain = domains[rail];
    if (!domain.survives_sick_nic()) continue;
    threads[rail] = &domain.shared->prober;
    if (threads[rail]->idle())
      threads[rail]->start([domain] {
        const Fault fault = probe_nic(domain);
        domain.shared->last_probe = fault.code;
        domain.shared->last_answer = fault ? Time{} : std::chrono::steady_clock::now();
      });
  }
  AdminThread::await(threads, kSetUpPatience);
  for (;;) {
    std::array<Fault, kMaxRails> faults{};
    AdminThread* stalled = nullptr;
    bool answered = false;
    for (unsigned rail = 0; rail < domains.size(); ++rail) {
      if (!threads[rail]) continue;
      const bool idle = threads[rail]->idle();
      if (!idle) stalled = threads[rail];
      faults[rail] = {idle ? domains[rail].shared->last_probe.load() : ETIME};
      answered |= !faults[rail];
    }
    if (answered || !stalled || !needs_one) return faults;
    stalled->wait_for(kWorkerPatience);
  }
}

bool have_just_answered(std::span<const Domain> domains) {
  const Time recently = std::chrono::steady_clock::now() - std::chrono::milliseconds(5);
  return std::ranges::all_of(
      domains, [&](const Domain& domain) { return domain.shared->last_answer.load() > recently; });
}

void leak_unresponsive(std::span<const Domain> domains) {
  const std::array<Fault, kMaxRails> faults = probe_nics(domains);
  for (unsigned rail = 0; rail < domains.size(); ++rail) {
    if (is_unresponsive(faults[rail])) leak(domains[rail].shared);
  }
}

}  // namespace weft::ofi
