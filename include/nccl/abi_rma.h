// NCCL's ABIs for one-sided plugins: GIN versions 11 to 13, and RMA versions 13 to 16.
#pragma once

#include "nccl/abi.h"

namespace weft::abi {

inline constexpr int kOldestGin = 11;
inline constexpr int kOldestRma = 13;
inline constexpr int kNewestRma = 16;
inline constexpr int kNetDeviceGinProxy = 2;
inline constexpr std::uint64_t kMemoryForceStrongOrder = 1;
inline constexpr std::uint32_t kSignalIncrement = 1;
inline constexpr std::uint32_t kSignalAdd = 2;

struct GinConfigV13 {
  int nSignals, nCounters, nContexts, queueDepth, trafficClass;
};

template <class T>
concept StartsLikeGinConfigV13 =
    WEFT_MEMBER_AT(nSignals, 0, 4) && WEFT_MEMBER_AT(nCounters, 4, 4) &&
    WEFT_MEMBER_AT(nContexts, 8, 4) && WEFT_MEMBER_AT(queueDepth, 12, 4) &&
    WEFT_MEMBER_AT(trafficClass, 16, 4);
static_assert(sizeof(GinConfigV13) == 20 && StartsLikeGinConfigV13<GinConfigV13>);

struct RmaConfigV14 {
  int nContexts, trafficClass, rankStride;
};

template <class T>
concept StartsLikeRmaConfigV14 =
    WEFT_MEMBER_AT(nContexts, 0, 4) && WEFT_MEMBER_AT(trafficClass, 4, 4) &&
    WEFT_MEMBER_AT(rankStride, 8, 4);
static_assert(sizeof(RmaConfigV14) == 12 && StartsLikeRmaConfigV14<RmaConfigV14>);

struct RmaPropertiesV16 {
  bool flushesAllPutsOnAnySignal;
};

template <class T>
concept StartsLikeRmaPropertiesV16 = WEFT_MEMBER_AT(flushesAllPutsOnAnySignal, 0, 1);
static_assert(sizeof(RmaPropertiesV16) == 1 && StartsLikeRmaPropertiesV16<RmaPropertiesV16>);

// The types of the entry points that several ABI versions share. `Extra` stands for the parameters
// that later versions add.
using RmaInit = Result (*)(void** context, std::uint64_t comm_id, Logger log);
using RmaListen = Result (*)(void* context, int device, void* handle, void** listener);
template <class... Extra>
using RmaConnect = Result (*)(void* context, void** handles, int ranks, int rank, Extra...,
                              void* listener, void** group);
template <class... Extra>
using RegMrSym = Result (*)(void* group, void* data, std::size_t size, int type,
                            std::uint64_t flags, void** window, Extra...);
template <class... Extra>
using RegMrSymDmaBuf = Result (*)(void* group, void* data, std::size_t size, int type,
                                  std::uint64_t offset, int fd, std::uint64_t flags, void** window,
                                  Extra...);
template <class... Extra>
using IputV11 = Result (*)(void* group, std::uint64_t from_offset, void* from, std::size_t size,
                           std::uint64_t to_offset, void* to, std::uint32_t rank, Extra...,
                           void** request);
template <class... Extra>
using IputV13 = Result (*)(void* group, int context_index, std::uint64_t from_offset, void* from,
                           std::size_t size, std::uint64_t to_offset, void* to, std::uint32_t rank,
                           Extra..., void** request);
// The type of iputSignal: a put whose extra parameters start with the signal's offset, window,
// value and operation.
template <template <class...> class Put, class... Extra>
using WithSignal = Put<std::uint64_t, void*, std::uint64_t, std::uint32_t, Extra...>;
using RmaIflush = Result (*)(void* group, int context_index, void* window, std::uint32_t rank,
                             void** request);
using RmaTest = Result (*)(void* group, void* request, int* done);
using QueryLastError = Result (*)(void* group, bool* failed);

// The table of GIN versions 11 and 12. `PerContext` is empty in version 11. In version 12 it is one
// int: the number of contexts in createContext, and the index of a context in a put.
template <class Connect, class... PerContext>
struct GinWithoutGets {
  const char* name;
  RmaInit init;
  Devices devices;
  Result (*getProperties)(int device, PropertiesV11* properties);
  RmaListen listen;
  Connect connect;
  Result (*createContext)(void* group, int signals, int counters, PerContext..., void** context,
                          DeviceHandle** offload);
  RegMrSym<void**> regMrSym;
  RegMrSymDmaBuf<void**> regMrSymDmaBuf;
  DeregMr deregMrSym;
  Close destroyContext, closeColl, closeListen;
  IputV11<PerContext...> iput;
  WithSignal<IputV11, PerContext...> iputSignal;
  RmaTest test;
  Close ginProgress;
  QueryLastError queryLastError;
  Close finalize;
};
using GinV11 = GinWithoutGets<RmaConnect<>>;
using GinV12 = GinWithoutGets<RmaConnect<int, int>, int>;

template <class T>
concept StartsLikeGinV11 =
    WEFT_MEMBER_AT(name, 0, 8) && WEFT_MEMBER_AT(init, 8, 8) && WEFT_MEMBER_AT(devices, 16, 8) &&
    WEFT_MEMBER_AT(getProperties, 24, 8) && WEFT_MEMBER_AT(listen, 32, 8) &&
    WEFT_MEMBER_AT(connect, 40, 8) && WEFT_MEMBER_AT(createContext, 48, 8) &&
    WEFT_MEMBER_AT(regMrSym, 56, 8) && WEFT_MEMBER_AT(regMrSymDmaBuf, 64, 8) &&
    WEFT_MEMBER_AT(deregMrSym, 72, 8) && WEFT_MEMBER_AT(destroyContext, 80, 8) &&
    WEFT_MEMBER_AT(closeColl, 88, 8) && WEFT_MEMBER_AT(closeListen, 96, 8) &&
    WEFT_MEMBER_AT(iput, 104, 8) && WEFT_MEMBER_AT(iputSignal, 112, 8) &&
    WEFT_MEMBER_AT(test, 120, 8) && WEFT_MEMBER_AT(ginProgress, 128, 8) &&
    WEFT_MEMBER_AT(queryLastError, 136, 8) && WEFT_MEMBER_AT(finalize, 144, 8);
static_assert(sizeof(GinV11) == 152 && StartsLikeGinV11<GinV11>);
static_assert(sizeof(GinV12) == 152 && StartsLikeGinV11<GinV12>);

struct GinV13 {
  const char* name;
  RmaInit init;
  Devices devices;
  Result (*getProperties)(int device, PropertiesV12* properties);
  RmaListen listen;
  RmaConnect<> connect;
  Result (*createContext)(void* group, GinConfigV13* config, void** context,
                          DeviceHandle** offload);
  RegMrSym<void**> regMrSym;
  RegMrSymDmaBuf<void**> regMrSymDmaBuf;
  DeregMr deregMrSym;
  Close destroyContext, closeColl, closeListen;
  IputV13<> iput;
  WithSignal<IputV13> iputSignal;
  IputV13<> iget;
  RmaIflush iflush;
  RmaTest test;
  Close ginProgress;
  QueryLastError queryLastError;
  Close finalize;
};
using RmaV13 = GinV13;

template <class T>
concept StartsLikeGinV13 =
    WEFT_MEMBER_AT(name, 0, 8) && WEFT_MEMBER_AT(init, 8, 8) && WEFT_MEMBER_AT(devices, 16, 8) &&
    WEFT_MEMBER_AT(getProperties, 24, 8) && WEFT_MEMBER_AT(listen, 32, 8) &&
    WEFT_MEMBER_AT(connect, 40, 8) && WEFT_MEMBER_AT(createContext, 48, 8) &&
    WEFT_MEMBER_AT(regMrSym, 56, 8) && WEFT_MEMBER_AT(regMrSymDmaBuf, 64, 8) &&
    WEFT_MEMBER_AT(deregMrSym, 72, 8) && WEFT_MEMBER_AT(destroyContext, 80, 8) &&
    WEFT_MEMBER_AT(closeColl, 88, 8) && WEFT_MEMBER_AT(closeListen, 96, 8) &&
    WEFT_MEMBER_AT(iput, 104, 8) && WEFT_MEMBER_AT(iputSignal, 112, 8) &&
    WEFT_MEMBER_AT(iget, 120, 8) && WEFT_MEMBER_AT(iflush, 128, 8) &&
    WEFT_MEMBER_AT(test, 136, 8) && WEFT_MEMBER_AT(ginProgress, 144, 8) &&
    WEFT_MEMBER_AT(queryLastError, 152, 8) && WEFT_MEMBER_AT(finalize, 160, 8);
static_assert(sizeof(GinV13) == 168 && StartsLikeGinV13<GinV13>);
static_assert(sizeof(RmaV13) == 168 && StartsLikeGinV13<RmaV13>);

template <class... Hints>
struct RmaWithWeakSignals {
  const char* name;
  RmaInit init;
  Devices devices;
  Result (*getProperties)(int device, PropertiesV12* properties);
  RmaListen listen;
  RmaConnect<> connect;
  Result (*createContext)(void* group, RmaConfigV14* config, void** context);
  RegMrSym<> regMrSym;
  RegMrSymDmaBuf<> regMrSymDmaBuf;
  DeregMr deregMrSym;
  Close destroyContext, closeColl, closeListen;
  IputV13<Hints...> iput;
  WithSignal<IputV13, bool, Hints...> iputSignal;
  IputV13<Hints...> iget;
  RmaIflush iflush;
  RmaTest test;
  Close rmaProgress;
  QueryLastError queryLastError;
  Close finalize;
};
using RmaV14 = RmaWithWeakSignals<>;
using RmaV15 = RmaWithWeakSignals<std::uint32_t>;

template <class T>
concept StartsLikeRmaV14 =
    WEFT_MEMBER_AT(name, 0, 8) && WEFT_MEMBER_AT(init, 8, 8) && WEFT_MEMBER_AT(devices, 16, 8) &&
    WEFT_MEMBER_AT(getProperties, 24, 8) && WEFT_MEMBER_AT(listen, 32, 8) &&
    WEFT_MEMBER_AT(connect, 40, 8) && WEFT_MEMBER_AT(createContext, 48, 8) &&
    WEFT_MEMBER_AT(regMrSym, 56, 8) && WEFT_MEMBER_AT(regMrSymDmaBuf, 64, 8) &&
    WEFT_MEMBER_AT(deregMrSym, 72, 8) && WEFT_MEMBER_AT(destroyContext, 80, 8) &&
    WEFT_MEMBER_AT(closeColl, 88, 8) && WEFT_MEMBER_AT(closeListen, 96, 8) &&
    WEFT_MEMBER_AT(iput, 104, 8) && WEFT_MEMBER_AT(iputSignal, 112, 8) &&
    WEFT_MEMBER_AT(iget, 120, 8) && WEFT_MEMBER_AT(iflush, 128, 8) &&
    WEFT_MEMBER_AT(test, 136, 8) && WEFT_MEMBER_AT(rmaProgress, 144, 8) &&
    WEFT_MEMBER_AT(queryLastError, 152, 8) && WEFT_MEMBER_AT(finalize, 160, 8);
static_assert(sizeof(RmaV14) == 168 && StartsLikeRmaV14<RmaV14>);
static_assert(sizeof(RmaV15) == 168 && StartsLikeRmaV14<RmaV15>);

struct RmaV16 {
  const char* name;
  RmaInit init;
  Devices devices;
  Result (*getRmaProperties)(void* group, RmaPropertiesV16* properties);
  Result (*getProperties)(int device, PropertiesV12* properties);
  RmaListen listen;
  RmaConnect<> connect;
  Result (*createContext)(void* group, RmaConfigV14* config, void** context);
  RegMrSym<> regMrSym;
  RegMrSymDmaBuf<> regMrSymDmaBuf;
  DeregMr deregMrSym;
  Close destroyContext, closeColl, closeListen;
  IputV13<std::uint32_t> iput;
  WithSignal<IputV13, bool, std::uint32_t> iputSignal;
  IputV13<std::uint32_t> iget;
  RmaIflush iflush;
  RmaTest test;
  Close rmaProgress;
  QueryLastError queryLastError;
  Close finalize;
};

template <class T>
concept StartsLikeRmaV16 =
    WEFT_MEMBER_AT(name, 0, 8) && WEFT_MEMBER_AT(init, 8, 8) && WEFT_MEMBER_AT(devices, 16, 8) &&
    WEFT_MEMBER_AT(getRmaProperties, 24, 8) && WEFT_MEMBER_AT(getProperties, 32, 8) &&
    WEFT_MEMBER_AT(listen, 40, 8) && WEFT_MEMBER_AT(connect, 48, 8) &&
    WEFT_MEMBER_AT(createContext, 56, 8) && WEFT_MEMBER_AT(regMrSym, 64, 8) &&
    WEFT_MEMBER_AT(regMrSymDmaBuf, 72, 8) && WEFT_MEMBER_AT(deregMrSym, 80, 8) &&
    WEFT_MEMBER_AT(destroyContext, 88, 8) && WEFT_MEMBER_AT(closeColl, 96, 8) &&
    WEFT_MEMBER_AT(closeListen, 104, 8) && WEFT_MEMBER_AT(iput, 112, 8) &&
    WEFT_MEMBER_AT(iputSignal, 120, 8) && WEFT_MEMBER_AT(iget, 128, 8) &&
    WEFT_MEMBER_AT(iflush, 136, 8) && WEFT_MEMBER_AT(test, 144, 8) &&
    WEFT_MEMBER_AT(rmaProgress, 152, 8) && WEFT_MEMBER_AT(queryLastError, 160, 8) &&
    WEFT_MEMBER_AT(finalize, 168, 8);
static_assert(sizeof(RmaV16) == 176 && StartsLikeRmaV16<RmaV16>);

}  // namespace weft::abi
