// Closes libfabric's handles, and formats its errors.
#include "ofi/fid.h"

#include <rdma/fi_errno.h>

#include <mutex>
#include <vector>

#include "common/format.h"
#include "common/log.h"

namespace weft::ofi {

void close(fid& handle) noexcept {
  if (fi_close(&handle) != 0) {
    log(Severity::warning,
        "fi_close failed, so a libfabric resource has leaked. Remedy: look in dmesg for a NIC's "
        "failure; if there is none, run with FI_LOG_LEVEL=warn and report the output as a bug");
  }
}

// The objects stay reachable, so that a leak checker does not report them.
void leak(std::shared_ptr<const void> object) {
  static constinit std::mutex mutex;
  static auto& objects = *new std::vector<std::shared_ptr<const void>>;
  const std::scoped_lock lock(mutex);
  objects.push_back(std::move(object));
}

std::string describe(Fault fault) {
  std::string text = formatted("{}: libfabric error {}", fi_strerror(fault.code), fault.code);
  if (fault.provider_code != 0) text += formatted(", provider code {}", fault.provider_code);
  return text;
}

CallError::CallError(std::string_view call, std::string_view domain, Fault what)
    : SetupError(Blame::system, formatted("{} failed on {} ({})", call, domain, describe(what)),
                 "check that the device is up, and the limits on open files and locked memory "
                 "(ulimit -n, -l); FI_LOG_LEVEL=warn gives libfabric's reason"),
      fault(what) {}

CallError::CallError(Fault what, std::string_view cause, std::string_view remedy)
    : SetupError(Blame::system, cause, remedy), fault(what) {}

}  // namespace weft::ofi
