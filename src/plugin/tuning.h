// What decides the algorithm and protocol of each collective on this rank, besides NCCL's own
// model. Ranks that choose differently wait for each other for ever, so a connection is made only
// between ranks that are tuned alike.
#pragma once

#include <cstdint>
#include <string>

#include "engine/wire/handle.h"

namespace weft::plugin {

// The default value suits RMA teams, which run no collectives.
struct Tuning {
  std::uint32_t hash = 0;  // What goes into Handle::tuning.
  std::string description{};
};

// Works out this rank's tuning from the tuner that NCCL will load, that tuner's rules if it is
// Weft's, NCCL_ALGO and NCCL_PROTO.
Tuning find_tuning();

// Throws a SetupError that names both ends if the peer's tuning differs from `ours`.
void require_same_tuning(const Tuning& ours, const wire::Handle& theirs);

// Has NCCL 2.26 open this library by name if it will use the tuner here. When that release finds a
// tuner in the net plugin by itself, it closes the library twice, and fails ncclCommDestroy.
void name_tuner_for_2p26();

}  // namespace weft::plugin
