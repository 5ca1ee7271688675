// The part of NCCL's profiler plugin ABI that reports collectives, in versions 3 to 5. Members keep
// NCCL's names. Each descriptor is a prefix of NCCL's, which goes on with a union of event types.
#pragma once

#include <cstddef>
#include <cstdint>

#include "nccl/abi.h"

namespace weft::abi {

// The bits of the activation mask, which are also the types of events.
inline constexpr int kProfileColl = 1 << 1;     // The launch of a collective.
inline constexpr int kProfileP2p = 1 << 2;      // The launch of a send or a receive.
inline constexpr int kProfileCollApi = 1 << 9;  // The application's call, from version 5.
inline constexpr int kProfileP2pApi = 1 << 10;  // Likewise for a send or a receive.

struct CollLaunch {
  std::uint64_t seqNumber;
  const char* func;
  const void* sendBuff;
  void* recvBuff;
  std::size_t count;
  int root;
  const char* datatype;
};

struct EventDescrV3 {
  std::uint8_t type;
  void* parentObj;
  int rank;
  const char* name;
  std::uint64_t commHash;
  CollLaunch coll;
};

struct EventDescrV4 {
  std::uint8_t type;
  void* parentObj;
  int rank;
  CollLaunch coll;
};

struct EventDescrV5 {
  std::uint64_t type;
  void* parentObj;
  int rank;
  const char* func;
  std::size_t count;
  const char* datatype;
  int root;
};

static_assert(offsetof(EventDescrV3, coll) == 40 && offsetof(EventDescrV4, coll) == 24 &&
              offsetof(EventDescrV5, func) == 24);

template <class Init, class Descr>
struct ProfilerTable {
  const char* name;
  Init* init;
  Result (*startEvent)(void* context, void** event, Descr* descr);
  Result (*stopEvent)(void* event);
  Result (*recordEventState)(void* event, int state, void* arguments);
  Close finalize;
};

using ProfilerV3 = ProfilerTable<Result(void** context, int* mask), EventDescrV3>;
using ProfilerV4 =
    ProfilerTable<Result(void** context, int* mask, const char* name, std::uint64_t id, int nodes,
                         int ranks, int rank, Logger log),
                  EventDescrV4>;
using ProfilerV5 =
    ProfilerTable<Result(void** context, std::uint64_t id, int* mask, const char* name, int nodes,
                         int ranks, int rank, Logger log),
                  EventDescrV5>;

}  // namespace weft::abi
