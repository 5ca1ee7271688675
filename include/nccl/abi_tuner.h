// NCCL's tuner plugin ABI, versions 2 to 6. Members keep NCCL's names.
#pragma once

#include <cstddef>
#include <cstdint>

#include "nccl/abi.h"

namespace weft::abi {

inline constexpr unsigned long kLogTuning = 0x40;

// The collectives that NCCL asks a tuner about. NCCL's own enum has further values.
enum class Collective : int { broadcast, reduce, all_gather, reduce_scatter, all_reduce };
enum class Algorithm : int { tree, ring, collnet_direct, collnet_chain, nvls, nvls_tree, pat };
enum class Protocol : int { ll, ll128, simple };

// NCCL's description of its NVLink domains, and the constants of its cost model. Both types are
// left incomplete, because the tuner neither reads nor edits them.
struct NvlDomains;
struct ModelConstants;

using TunerInitV2 = Result (*)(std::size_t ranks, std::size_t nodes, Logger log, void** context);
using TunerInitV5 = Result (*)(void** context, std::uint64_t comm_id, std::size_t ranks,
                               std::size_t nodes, Logger log, NvlDomains* domains,
                               ModelConstants* constants);
// The type of getCollInfo from version 4 on. Although `costs` is declared as float**, it points at
// one flat array, float[algorithms][protocols].
using GetCollInfoV4 = Result (*)(void* context, Collective collective, std::size_t bytes,
                                 int pipelined, float** costs, int algorithms, int protocols,
                                 int registered, int* channels);

struct TunerV2 {
  const char* name;
  TunerInitV2 init;
  Result (*getCollInfo)(void* context, Collective collective, std::size_t bytes, int has_collnet,
                        int has_nvls, int pipelined, int* algorithm, int* protocol, int* channels);
  Close destroy;
};

template <class T>
concept StartsLikeTunerV2 = WEFT_MEMBER_AT(name, 0, 8) && WEFT_MEMBER_AT(init, 8, 8) &&
                            WEFT_MEMBER_AT(getCollInfo, 16, 8) && WEFT_MEMBER_AT(destroy, 24, 8);
static_assert(sizeof(TunerV2) == 32 && StartsLikeTunerV2<TunerV2>);

struct TunerV3 {
  const char* name;
  TunerInitV2 init;
  Result (*getCollInfo)(void* context, Collective collective, std::size_t bytes, int pipelined,
                        float** costs, int algorithms, int protocols, int* channels);
  Close destroy;
};
static_assert(sizeof(TunerV3) == 32 && StartsLikeTunerV2<TunerV3>);

struct TunerV4 {
  const char* name;
  TunerInitV2 init;
  GetCollInfoV4 getCollInfo;
  Close destroy;
};
static_assert(sizeof(TunerV4) == 32 && StartsLikeTunerV2<TunerV4>);

struct TunerV5 {
  const char* name;
  TunerInitV5 init;
  GetCollInfoV4 getCollInfo;
  Close finalize;
};

template <class T>
concept StartsLikeTunerV5 = WEFT_MEMBER_AT(name, 0, 8) && WEFT_MEMBER_AT(init, 8, 8) &&
                            WEFT_MEMBER_AT(getCollInfo, 16, 8) && WEFT_MEMBER_AT(finalize, 24, 8);
static_assert(sizeof(TunerV5) == 32 && StartsLikeTunerV5<TunerV5>);

struct TunerV6 {
  const char* name;
  TunerInitV5 init;
  GetCollInfoV4 getCollInfo;
  Close finalize;
  Result (*getChunkSize)(void* context, Collective collective, std::size_t bytes, int algorithm,
                         int protocol, int channels, std::size_t* chunk);
};

template <class T>
concept StartsLikeTunerV6 = StartsLikeTunerV5<T> && WEFT_MEMBER_AT(getChunkSize, 32, 8);
static_assert(sizeof(TunerV6) == 40 && StartsLikeTunerV6<TunerV6>);

}  // namespace weft::abi
