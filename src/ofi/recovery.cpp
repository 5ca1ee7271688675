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

// The TCP providers pass on the socket's errno. They give ENOTCONN for the end of a stream, and
// ECANCELED for all that was queued on it.
constexpr int kLostPath[] = {ECONNRESET, ECONNREFUSED,  ECONNABORTED, ENOTCONN,
                             ESHUTDOWN,  EPIPE,         ECANCELED,    ETIMEDOUT,
                             EHOSTDOWN,  EHOSTUNREACH,  ENETDOWN,     ENETUNREACH,
                             ENETRESET,  EADDRNOTAVAIL, EIO,          ENODEV};

// A post may call connect(), which says this of a black-hole route, a prohibited one or a firewall.
constexpr int kBarredRoute[] = {EINVAL, EACCES, EPERM};

// As against a shortage, which the user should hear of. On TCP, the interface has lost its address.
constexpr int kFailedNic[] = {EIO, ENODEV, ENXIO, ENETDOWN, EADDRNOTAVAIL};

}  // namespace

std::string obstacle_to_recovery(const Nic& nic, const Settings& settings) {
  if (!settings.failover) return "WEFT_FAILOVER is off";
  if (nic.mode.tagged) return "the tagged protocol has none";
  if (is_tcp(nic.provider)) return {};
  if (!nic.efa()) return formatted("the provider {} has none", nic.provider);
  // Until then, closing an endpoint leaves entries in its completion queue that cannot be read.
  if (fi_version() < FI_VERSION(2, 3)) {
    return formatted("libfabric is {} and must be 2.3", library_version());
  }
  return nic.mode.direct ? "" : "the efa fabric has none";
}

bool is_retryable(const Nic& nic, Fault fault) {
  // Only EFA's own code tells a wrong key from a lost peer. TCP's is whatever errno last held.
  if (nic.efa() && fault.provider_code != 0) return efa_blames_path(fault);
  return std::ranges::count(kLostPath, fault.code) > 0 ||
         (is_tcp(nic.provider) && std::ranges::count(kBarredRoute, fault.code) > 0);
}

bool dispensable(const Nic& nic, Fault refusal) {
  return nic.standby || (nic.mode.recovers && std::ranges::count(kFailedNic, refusal.code) > 0);
}

}  // namespace weft::ofi
