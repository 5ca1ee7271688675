// Owning pointers for libfabric's handles, and the exception for a failed libfabric call.
#pragma once

#include <cerrno>
#include <memory>
#include <string>
#include <string_view>

#include "common/blocked_signals.h"
#include "common/error.h"
#include "ofi/compat.h"

namespace weft::ofi {

void close(fid& handle) noexcept;

struct FidCloser {
  template <class T>
  void operator()(T* handle) const noexcept {
    close(handle->fid);
  }
};
template <class T>
using Fid = std::unique_ptr<T, FidCloser>;

// Closes a handle, if there is one. Returns false if libfabric refuses, and the handle then leaks.
template <class T>
bool try_close(Fid<T> handle) noexcept {
  return !handle || fi_close(&handle.release()->fid) == 0;
}

// Keeps an object until the process ends, because a NIC that does not answer may still use it.
void leak(std::shared_ptr<const void> object);

struct InfoFreer {
  void operator()(fi_info* info) const noexcept { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, InfoFreer>;

std::string describe(Fault fault);

class CallError : public SetupError {
 public:
  CallError(std::string_view call, std::string_view domain, Fault what);
  CallError(Fault what, std::string_view cause, std::string_view remedy);
  const Fault fault;
};

inline void check(int result, const char* call, std::string_view domain) {
  if (result != 0) throw CallError(call, domain, {-result});
}

// Runs `work`, and returns the fault of the CallError or std::bad_alloc that it throws, if any.
Fault fault_of(auto work) {
  try {
    work();
    return {};
  } catch (const CallError& error) {
    return error.fault;
  } catch (const std::bad_alloc&) {
    return {ENOMEM};
  }
}

// Runs a libfabric call and returns its result, or -errno if errno shows that the NIC has failed.
// The efa provider returns ENOMEM for any domain that it cannot open and EINVAL for any such
// completion queue, so only errno tells a failed NIC, which failover can skip, from a shortage.
int with_nic_errno(auto call) {
  errno = 0;
  const int result = call();
  const bool vague = result == -ENOMEM || result == -EINVAL;
  return vague && (errno == EIO || errno == ENODEV || errno == ETIME) ? -errno : result;
}

// Runs `call`, which opens a handle through its one output parameter, and returns an owner of that
// handle. Throws a CallError that names the function `name` and the domain.
template <class T, class Call>
Fid<T> open(const char* name, std::string_view domain, Call call) {
  const BlockedSignals inherited;  // Any thread that the provider starts inherits this signal mask.
  T* handle = nullptr;
  check(with_nic_errno([&] { return call(&handle); }), name, domain);
  return Fid<T>(handle);
}

}  // namespace weft::ofi
