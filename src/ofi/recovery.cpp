// Decides, from the provider and its error codes, when failover is possible and when a NIC can be
// skipped.
#include "ofi/recovery.h"

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <algorithm>
#include <cerrno>

#include "common/format.h"
#include "ofi/efa/errors.h"
#include "ofi/startup.h"

namespace weft::ofi {
namespace {

// The codes that mean that the path to a peer was lost. The TCP providers pass on the socket's
// errno. They give ENOTCONN for the end of a stream, and ECANCELED for everything that was queued
// on it.
constexpr int kLostPath[] = {ECONNRESET, ECONNREFUSED, ECONNABORTED, ENOTCONN,      ESHUTDOWN,
                             EPIPE,      ECANCELED,    ETIMEDOUT,    EHOSTDOWN,     EHOSTUNREACH,
                             ENETDOWN,   ENETUNREACH,  ENETRESET,    EADDRNOTAVAIL, EIO,
                             ENODEV,     ETIME};

// The further codes that mean a lost path on TCP. There a post may call connect(), which gives
// these codes for a black-hole route, a prohibited route or a firewall.
constexpr int kBlockedRoute[] = {EINVAL, EACCES, EPERM};

// The codes that mean that a NIC has failed, so that a device with failover may go on without it.
// The codes for a shortage, such as ENOMEM, are left out because the user must be told of one. On
// TCP, EADDRNOTAVAIL means that the interface has lost its address.
constexpr int kFailedNic[] = {EIO, ENODEV, ETIME, ENXIO, ENETDOWN, EADDRNOTAVAIL};

}  // namespace

std::string obstacle_to_recovery(const Nic& nic, const Settings& settings) {
  if (!settings.failover) return "WEFT_FAILOVER is off";
  if (nic.mode.tagged) return "the tagged protocol has none";
  if (is_tcp(nic.provider)) return {};
  if (!nic.efa()) return formatted("the provider {} has none", nic.provider);
  // Failover closes endpoints and then drains their completion queues. Before libfabric 2.3,
  // closing an EFA endpoint leaves entries in its completion queue that cannot be read.
  if (fi_version() < FI_VERSION(2, 3)) {
    return formatted("libfabric is {} and must be 2.3", library_version());
  }
  return nic.mode.direct ? "" : "the efa fabric has none";
}

bool is_retryable(const Nic& nic, Fault fault) {
  // On EFA, only the provider's code tells a wrong key from a lost peer. On TCP the provider's code
  // is useless, because it is whatever errno last held.
  if (nic.efa() && fault.provider_code != 0) return efa_blames_path(fault);
  return std::ranges::count(kLostPath, fault.code) > 0 ||
         (is_tcp(nic.provider) && std::ranges::count(kBlockedRoute, fault.code) > 0);
}

bool is_nic_failure(Fault refusal) { return std::ranges::count(kFailedNic, refusal.code) > 0; }

bool is_unresponsive(Fault refusal) { return refusal.code == ETIME || refusal.code == ENODEV; }

bool can_skip_nic(const Nic& nic, Fault refusal) {
  return nic.standby || (nic.mode.can_retransmit && is_nic_failure(refusal));
}

}  // namespace weft::ofi
