// Finds out whether a NIC answers admin commands, before a call that it could hold for 30 s. The
// probe is a command that touches nothing in use: it opens and closes a small completion queue.
#pragma once

#include <array>
#include <span>

#include "common/limits.h"
#include "ofi/domain.h"

namespace weft::ofi {

// Probes a NIC on the calling thread, which may therefore stall. Returns the NIC's refusal, if any.
Fault probe_nic(const Domain& domain);

// Probes the NICs of a device on their admin threads, and returns each one's refusal, which is
// ETIME for a stalled NIC. It does not wait for a NIC that is known to be stalled. If `needs_one`
// is set, it does wait while none has answered, because the NICs may only be busy.
std::array<Fault, kMaxRails> probe_nics(std::span<const Domain> domains, bool needs_one = false);

// True if every one of these NICs has answered a probe within the last few milliseconds. A burst of
// calls, such as an abort's deregistrations, then need not pay for a probe each.
bool have_just_answered(std::span<const Domain> domains);

// Keeps the domains of the NICs that do not answer from ever being closed.
void leak_unresponsive(std::span<const Domain> domains);

}  // namespace weft::ofi
