// How the release of NCCL that has loaded Weft departs from the plugin contract.
#pragma once

#include <cstdint>

#include "nccl/abi.h"

namespace weft::plugin {

// What NCCL's proxy thread does when isend, irecv or test returns an error.
enum class OnTransferError : std::uint8_t {
  // Passes it to ncclCommGetAsyncError and stops.
  reports,
  // Passes it on, and repeats the call without pause. In 2.19 to 2.22 an abort ends that. In 2.23
  // to 2.25 nothing does, and ncclCommAbort waits for that thread for ever.
  reports_and_retries,
  // Tells nobody, and leaves the kernel waiting: 2.18, 2.26 and 2.27.
  discards,
};

// A range of releases, each given as the second number of 2.N.
struct NcclReleases {
  std::uint8_t oldest = 24, newest = UINT8_MAX;

  bool may_be_between(int first, int last) const { return oldest <= last && newest >= first; }
};

struct alignas(8) NcclRelease {  // Aligned so that it can be atomic without a lock.
  NcclReleases possible;         // Just one, unless only the version of its table is known.
  OnTransferError on_transfer_error = OnTransferError::reports;
  // In 2.28.3, a communicator that was split with shared resources has a context of its own, but
  // makes and uses its connections in its parent's, even after the parent's finalize.
  bool uses_finalized_contexts = false;
  // 2.28.3 counts the devices after every init, takes them all for physical, and fuses them anew.
  bool fuses_for_every_communicator = false;

  // `version` is what ncclGetVersion gives, or 0 if that is unknown.
  static NcclRelease of(int abi_version, int version);

  // Identifies the caller of init, from the table that it chose and the library that holds its
  // logger. That library then stays loaded for good.
  static void identify(int abi_version, abi::Logger logger) noexcept;
  static NcclRelease current();
};

}  // namespace weft::plugin
