// What decides the algorithm and protocol of each collective on this rank, besides NCCL's own
// model. Ranks that choose differently wait for each other for ever, so a connection is made only
// between ranks that are tuned alike.
#pragma once

#include <cstdint>
#include <string>

#include "engine/wire/handle.h"

namespace weft::plugin {

// The default value agrees with any peer. It suits RMA teams, which run no collectives.
struct Tuning {
  std::uint32_t hash = 0;  // What goes into Handle::tuning.
  std::string description{};
};

// Works out this rank's tuning from the tuner that NCCL will load, that tuner's rules if it is
// Weft's, NCCL_ALGO and NCCL_PROTO.
Tuning find_tuning();

// Throws a SetupError that names both ends if the peer's tuning differs from `ours`.
void require_same_tuning(const Tuning& ours, const wire::Handle& theirs);

// Sets NCCL_TUNER_PLUGIN to this library, if NCCL would come here for a tuner anyway. NCCL 2.26 to
// 2.27.5 need that. When they close a tuner that they found in the net plugin by themselves, they
// forget the net plugin's library. Later communicators then have no tuner, or closing the library
// again fails ncclCommDestroy.
void name_own_tuner();

}  // namespace weft::plugin
