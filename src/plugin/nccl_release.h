// Describes how the release of NCCL that has loaded Weft departs from the plugin contract.
#pragma once

#include <cstdint>

#include "nccl/abi.h"

namespace weft::plugin {

// What NCCL's proxy thread does when isend, irecv or test returns an error.
enum class OnTransferError : std::uint8_t {
  // The thread passes the error to ncclCommGetAsyncError, and stops.
  reports,
  // The thread passes the error on, and repeats the call without pause. In NCCL 2.19 to 2.22 an
  // abort ends the repetition. In 2.23 to 2.25 nothing does, and ncclCommAbort waits for the thread
  // for ever.
  reports_and_retries,
  // The thread tells nobody, and leaves the GPU kernel waiting. NCCL 2.18, 2.26 and 2.27 do this.
  discards,
};

// An inclusive range of NCCL releases, each given as the N of 2.N.
struct NcclReleases {
  std::uint8_t oldest = 24, newest = UINT8_MAX;

  bool may_be_between(int first, int last) const { return oldest <= last && newest >= first; }
  // Whether the newest of these releases tells a plugin which receives are for LL and LL128.
  bool marks_ll_receives() const { return newest >= 24; }
};

// The struct is aligned so that std::atomic can hold it without a lock.
struct alignas(8) NcclRelease {
  // The releases that the caller may be. This is a single release, unless only its ABI version is
  // known.
  NcclReleases possible;
  OnTransferError on_transfer_error = OnTransferError::reports;
  // True for NCCL 2.28.3, and for any unidentified release that chooses ABI version 11. In 2.28.3,
  // a communicator that was split with shared resources has a context of its own, but makes and
  // uses its connections in its parent's context, even after the parent's finalize.
  bool uses_finalized_contexts = false;
  // True for NCCL 2.28.3, which counts the devices after every init, treats them all as physical,
  // and fuses them anew.
  bool fuses_for_every_communicator = false;
  // True if the release is known to treat its LL and LL128 buffers as standing grants need.
  bool suits_standing_grants = false;
  // True for NCCL 2.17 to 2.18.3, whose NVLS algorithms aws-ofi-nccl turns off on EFA for a bug.
  bool has_faulty_nvls_on_efa = false;
  // True for NCCL 2.26 and 2.27, which take Weft's profiler only if NCCL_PROFILER_PLUGIN names it.
  bool needs_profiler_named = false;

  // Describes a release. `version` is what ncclGetVersion returns, or 0 if that is unknown.
  static NcclRelease of(int abi_version, int version);

  // Identifies the NCCL that is calling init, from the ABI version that it chose and from the
  // library that holds its logger, and stores the result for `current`. That library then stays
  // loaded for good.
  static void identify(int abi_version, abi::Logger logger) noexcept;
  static NcclRelease current();
};

}  // namespace weft::plugin
