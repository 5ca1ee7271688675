// Identifies the release of NCCL, and lists the known departures of each release.
#include "plugin/nccl_release.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>

namespace weft::plugin {
namespace {

std::atomic<NcclRelease> identified;

// Returns ncclGetVersion's result from the library that holds `logger`. Returns 0 if NCCL is linked
// into a program or library that does not export its functions.
int version_of_library_with(abi::Logger logger) {
  Dl_info place{};
  if (dladdr(reinterpret_cast<void*>(logger), &place) == 0) return 0;
  // RTLD_NODELETE also keeps NCCL's library loaded. Before ABI v11, the connections that an abort
  // has dropped stay open, and the backstop thread may log about them after the program has closed
  // NCCL.
  void* library = dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  if (!library) return 0;
  int version = 0;
  if (void* get_version = dlsym(library, "ncclGetVersion"))
    reinterpret_cast<abi::Result (*)(int*)>(get_version)(&version);
  dlclose(library);
  return version;
}

NcclReleases possible_releases(int abi_version, int version) {
  // NCCL writes release 2.22.3 as 22203.
  const auto release = static_cast<std::uint8_t>(version / 100 % 100);
  if (version != 0) return {release, release};
  if (abi_version == 6) return {13, 18};
  if (abi_version == 7) return {19, 19};
  return abi_version == 8 ? NcclReleases{20, 23} : NcclReleases{};
}

// The newest release in each series whose source has been checked for what standing grants rely on:
// - irecv is marked as needing no completion only for LL and LL128.
// - Such a message goes from a slot of the sender's ring to the same slot of the receiver's.
// - A ring is one registration of eight slots, and carries no other message.
// - irecvConsumed is called once for each irecv, in order, after the GPU has read its slot.
// - Four messages that land before their irecv do no harm: see OfferedRings::kMostEarly.
// - A ring is deregistered before it is freed.
// To add a release, check these in its src/transport/net.cc and src/device/prims_ll*.h.
constexpr int kCheckedForStandingGrants[] = {22403, 22501, 22606, 22707, 22809, 22907, 23007};

bool is_checked_for_standing_grants(int abi_version, int version) {
  // NCCL hides the mark from older tables.
  if (abi_version < 9) return false;
  // Only NCCL 2.24 to 2.29 choose ABI versions 9 to 11, whereas any later release may choose 12.
  if (version == 0) return abi_version <= 11;
  return std::ranges::any_of(kCheckedForStandingGrants, [&](int newest) {
    return version / 100 == newest / 100 && version <= newest;
  });
}

}  // namespace

NcclRelease NcclRelease::of(int abi_version, int version) {
  constexpr int kFirstWithOneContextForSharedSplits = 22807;
  NcclRelease release;
  release.possible = possible_releases(abi_version, version);
  // Only NCCL 2.26 and 2.27 choose ABI version 10, and only 2.19 to 2.25 choose versions 7 to 9.
  if (abi_version == 10 || version / 100 == 218) {
    release.on_transfer_error = OnTransferError::discards;
  } else if (abi_version >= 7 && abi_version <= 9) {
    release.on_transfer_error = OnTransferError::reports_and_retries;
  }
  release.uses_finalized_contexts =
      abi_version == 11 && version < kFirstWithOneContextForSharedSplits;
  release.fuses_for_every_communicator = version == 22803;
  release.suits_standing_grants = is_checked_for_standing_grants(abi_version, version);
  release.has_faulty_nvls_on_efa = version >= 21700 && version < 21805;
  release.needs_profiler_named = abi_version == 10;
  return release;
}

void NcclRelease::identify(int abi_version, abi::Logger logger) noexcept {
  identified = of(abi_version, version_of_library_with(logger));
}

NcclRelease NcclRelease::current() { return identified; }

}  // namespace weft::plugin
