// Chooses libfabric's threading and progress models, which decide what locks a provider takes.
// "Threads" in docs/internals/architecture.md says how Weft keeps its side of each model.
#pragma once

#include "ofi/compat.h"
#include "ofi/discovery.h"

namespace weft::ofi {

// The last release of libfabric whose efa-direct is known to give up, under
// FI_PROGRESS_CONTROL_UNIFIED, only the locks of completion queues and of the lists of endpoints.
// The manual would let a provider drop the domain's lock too, which Weft needs: a device's workers
// share a domain, and any thread registers memory in it. Before raising this version, read how the
// new release uses `control_progress` and `ofi_progress_lock_type`.
inline constexpr std::uint32_t kLastWithLockedDomain = FI_VERSION(2, 6);

// Fills in the models in hints for fi_getinfo. On efa-direct, FI_THREAD_COMPLETION removes the lock
// from each post, and the unified progress model removes it from each read of a completion queue.
// The efa fabric and the TCP providers would keep a lock on every transfer in these models too.
inline void request_threading(const NicMode& mode, fi_domain_attr& hints) {
  hints.threading = mode.direct ? FI_THREAD_COMPLETION : FI_THREAD_SAFE;
  if (mode.direct && fi_version() <= kLastWithLockedDomain) hints.data_progress = kControlUnified;
}

// Completes a result of fi_getinfo. The provider goes by `control_progress`, into which libfabric
// copies the requested model only from 2.3 on.
inline void complete_threading(fi_domain_attr& offered) {
  if (offered.data_progress == kControlUnified) offered.control_progress = kControlUnified;
}

}  // namespace weft::ofi
