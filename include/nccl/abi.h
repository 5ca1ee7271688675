// NCCL's network plugin ABI, versions 6 to 12, which Weft declares itself because NCCL installs no
// header for it. Members keep NCCL's names. Where a version changed nothing in a type, that
// version's type is an alias of the one before.
#pragma once

#include <cstddef>
#include <cstdint>

#include "nccl/abi_layout.h"

namespace weft::abi {

enum class Result : int {
  success = 0,
  unhandled_cuda_error = 1,
  system_error = 2,
  internal_error = 3,
  invalid_argument = 4,
  invalid_usage = 5,
  remote_error = 6,
  in_progress = 7,
};

enum class LogLevel : int { none = 0, version = 1, warn = 2, info = 3, abort = 4, trace = 5 };

inline constexpr unsigned long kLogInit = 0x1;
inline constexpr unsigned long kLogNet = 0x10;
inline constexpr unsigned long kLogAll = ~0UL;

inline constexpr int kOldestNet = 6;
inline constexpr int kNewestNet = 12;
inline constexpr std::size_t kHandleSize = 128;
inline constexpr int kMaxRequests = 32;
inline constexpr int kPtrHost = 1;
inline constexpr int kPtrCuda = 2;
inline constexpr int kPtrDmaBuf = 4;
inline constexpr int kNetDeviceHost = 0;
inline constexpr int kUndefinedId = -1;
inline constexpr int kUndefinedTrafficClass = -1;
inline constexpr std::uintptr_t kOptionalRecvCompletion = 1;

using Logger = void (*)(LogLevel level, unsigned long flags, const char* file, int line,
                        const char* format, ...);
using ProfilerCallback = Result (*)(void** event, int action, void* parent, std::int64_t id,
                                    void* data);

// NCCL's handle for work that a plugin offloads to the GPU, and its hints about coming traffic.
// Both types are left incomplete, because Weft offloads nothing and ignores the hints.
struct DeviceHandle;
struct NetAttr;

struct CommConfig {
  int trafficClass;
};

template <class T>
concept StartsLikeCommConfig = WEFT_MEMBER_AT(trafficClass, 0, 4);
static_assert(sizeof(CommConfig) == 4 && StartsLikeCommConfig<CommConfig>);

template <int Capacity>
struct VDeviceProps {
  int ndevs;
  int devs[Capacity];
};

template <class T>
concept StartsLikeVDevicePropsOf4 = WEFT_MEMBER_AT(ndevs, 0, 4) && WEFT_MEMBER_AT(devs, 4, 16);
static_assert(sizeof(VDeviceProps<4>) == 20 && StartsLikeVDevicePropsOf4<VDeviceProps<4>>);

template <class T>
concept StartsLikeVDevicePropsOf8 = WEFT_MEMBER_AT(ndevs, 0, 4) && WEFT_MEMBER_AT(devs, 4, 32);
static_assert(sizeof(VDeviceProps<8>) == 36 && StartsLikeVDevicePropsOf8<VDeviceProps<8>>);

struct PropertiesV6 {
  const char* name;
  const char* pciPath;
  std::uint64_t guid;
  int ptrSupport, speed, port;
  float latency;
  int maxComms, maxRecvs;
};

template <class T>
concept StartsLikePropertiesV6 =
    WEFT_MEMBER_AT(name, 0, 8) && WEFT_MEMBER_AT(pciPath, 8, 8) && WEFT_MEMBER_AT(guid, 16, 8) &&
    WEFT_MEMBER_AT(ptrSupport, 24, 4) && WEFT_MEMBER_AT(speed, 28, 4) &&
    WEFT_MEMBER_AT(port, 32, 4) && WEFT_MEMBER_AT(latency, 36, 4) &&
    WEFT_MEMBER_AT(maxComms, 40, 4) && WEFT_MEMBER_AT(maxRecvs, 44, 4);
static_assert(sizeof(PropertiesV6) == 48 && StartsLikePropertiesV6<PropertiesV6>);

struct PropertiesV7 {
  const char* name;
  const char* pciPath;
  std::uint64_t guid;
  int ptrSupport, speed, port;
  float latency;
  int maxComms, maxRecvs, netDeviceType, netDeviceVersion;
};

template <class T>
concept StartsLikePropertiesV7 =
    StartsLikePropertiesV6<T> && WEFT_MEMBER_AT(netDeviceType, 48, 4) &&
    WEFT_MEMBER_AT(netDeviceVersion, 52, 4);
static_assert(sizeof(PropertiesV7) == 56 && StartsLikePropertiesV7<PropertiesV7>);

struct PropertiesV8 {
  const char* name;
  const char* pciPath;
  std::uint64_t guid;
  int ptrSupport, regIsGlobal, speed, port;
  float latency;
  int maxComms, maxRecvs, netDeviceType, netDeviceVersion;
};

template <class T>
concept StartsLikePropertiesV8 =
    WEFT_MEMBER_AT(name, 0, 8) && WEFT_MEMBER_AT(pciPath, 8, 8) && WEFT_MEMBER_AT(guid, 16, 8) &&
    WEFT_MEMBER_AT(ptrSupport, 24, 4) && WEFT_MEMBER_AT(regIsGlobal, 28, 4) &&
    WEFT_MEMBER_AT(speed, 32, 4) && WEFT_MEMBER_AT(port, 36, 4) && WEFT_MEMBER_AT(latency, 40, 4) &&
    WEFT_MEMBER_AT(maxComms, 44, 4) && WEFT_MEMBER_AT(maxRecvs, 48, 4) &&
    WEFT_MEMBER_AT(netDeviceType, 52, 4) && WEFT_MEMBER_AT(netDeviceVersion, 56, 4);
static_assert(sizeof(PropertiesV8) == 64 && StartsLikePropertiesV8<PropertiesV8>);

struct PropertiesV9 {
  const char* name;
  const char* pciPath;
  std::uint64_t guid;
  int ptrSupport, regIsGlobal, forceFlush, speed, port;
  float latency;
  int maxComms, maxRecvs, netDeviceType, netDeviceVersion;
  VDeviceProps<4> vProps;
  std::size_t maxP2pBytes, maxCollBytes;
};
using PropertiesV10 = PropertiesV9;

template <class T>
concept StartsLikePropertiesV9 =
    WEFT_MEMBER_AT(name, 0, 8) && WEFT_MEMBER_AT(pciPath, 8, 8) && WEFT_MEMBER_AT(guid, 16, 8) &&
    WEFT_MEMBER_AT(ptrSupport, 24, 4) && WEFT_MEMBER_AT(regIsGlobal, 28, 4) &&
    WEFT_MEMBER_AT(forceFlush, 32, 4) && WEFT_MEMBER_AT(speed, 36, 4) &&
    WEFT_MEMBER_AT(port, 40, 4) && WEFT_MEMBER_AT(latency, 44, 4) &&
    WEFT_MEMBER_AT(maxComms, 48, 4) && WEFT_MEMBER_AT(maxRecvs, 52, 4) &&
    WEFT_MEMBER_AT(netDeviceType, 56, 4) && WEFT_MEMBER_AT(netDeviceVersion, 60, 4) &&
    WEFT_MEMBER_AT(vProps, 64, 20) && WEFT_MEMBER_AT(maxP2pBytes, 88, 8) &&
    WEFT_MEMBER_AT(maxCollBytes, 96, 8);
static_assert(sizeof(PropertiesV9) == 104 && StartsLikePropertiesV9<PropertiesV9>);
static_assert(sizeof(PropertiesV10) == 104 && StartsLikePropertiesV9<PropertiesV10>);

struct PropertiesV11 {
  const char* name;
  const char* pciPath;
  std::uint64_t guid;
  int ptrSupport, regIsGlobal, forceFlush, speed, port;
  float latency;
  int maxComms, maxRecvs, netDeviceType, netDeviceVersion;
  VDeviceProps<4> vProps;
  std::size_t maxP2pBytes, maxCollBytes;
  int maxMultiRequestSize;
};

template <class T>
concept StartsLikePropertiesV11 =
    StartsLikePropertiesV9<T> && WEFT_MEMBER_AT(maxMultiRequestSize, 104, 4);
static_assert(sizeof(PropertiesV11) == 112 && StartsLikePropertiesV11<PropertiesV11>);

struct PropertiesV12 {
  const char* name;
  const char* pciPath;
  std::uint64_t guid;
  int ptrSupport, regIsGlobal, forceFlush, speed, port;
  float latency;
  int maxComms, maxRecvs, netDeviceType, netDeviceVersion;
  VDeviceProps<8> vProps;
  std::size_t maxP2pBytes, maxCollBytes;
  int maxMultiRequestSize;
  std::int16_t railId, planeId;
};

template <class T>
concept StartsLikePropertiesV12 =
    WEFT_MEMBER_AT(name, 0, 8) && WEFT_MEMBER_AT(pciPath, 8, 8) && WEFT_MEMBER_AT(guid, 16, 8) &&
    WEFT_MEMBER_AT(ptrSupport, 24, 4) && WEFT_MEMBER_AT(regIsGlobal, 28, 4) &&
    WEFT_MEMBER_AT(forceFlush, 32, 4) && WEFT_MEMBER_AT(speed, 36, 4) &&
    WEFT_MEMBER_AT(port, 40, 4) && WEFT_MEMBER_AT(latency, 44, 4) &&
    WEFT_MEMBER_AT(maxComms, 48, 4) && WEFT_MEMBER_AT(maxRecvs, 52, 4) &&
    WEFT_MEMBER_AT(netDeviceType, 56, 4) && WEFT_MEMBER_AT(netDeviceVersion, 60, 4) &&
    WEFT_MEMBER_AT(vProps, 64, 36) && WEFT_MEMBER_AT(maxP2pBytes, 104, 8) &&
    WEFT_MEMBER_AT(maxCollBytes, 112, 8) && WEFT_MEMBER_AT(maxMultiRequestSize, 120, 4) &&
    WEFT_MEMBER_AT(railId, 124, 2) && WEFT_MEMBER_AT(planeId, 126, 2);
static_assert(sizeof(PropertiesV12) == 128 && StartsLikePropertiesV12<PropertiesV12>);

// The types of the entry points that several ABI versions share. A suffix names the first version
// that has that signature.
using InitV6 = Result (*)(Logger log);
using Devices = Result (*)(int* count);
using ListenV6 = Result (*)(int device, void* handle, void** listener);
using ConnectV7 = Result (*)(int device, void* handle, void** comm, DeviceHandle** offload);
using AcceptV7 = Result (*)(void* listener, void** comm, DeviceHandle** offload);
template <class Size>
using RegMr = Result (*)(void* comm, void* data, Size size, int type, void** memory);
using RegMrDmaBuf = Result (*)(void* comm, void* data, std::size_t size, int type,
                               std::uint64_t offset, int fd, void** memory);
using DeregMr = Result (*)(void* comm, void* memory);
template <class Size>
using IsendV6 = Result (*)(void* comm, void* data, Size size, int tag, void* memory,
                           void** request);
template <class Size>
using IrecvV6 = Result (*)(void* comm, int count, void** data, Size* sizes, int* tags,
                           void** memories, void** request);
using IsendV10 = Result (*)(void* comm, void* data, std::size_t size, int tag, void* memory,
                            void* profile, void** request);
using IrecvV10 = Result (*)(void* comm, int count, void** data, std::size_t* sizes, int* tags,
                            void** memories, void** profiles, void** request);
using Iflush = Result (*)(void* comm, int count, void** data, int* sizes, void** memories,
                          void** request);
using Test = Result (*)(void* request, int* done, int* sizes);
using Close = Result (*)(void* object);
using GetDeviceMr = Result (*)(void* comm, void* memory, void** device_memory);
using IrecvConsumed = Result (*)(void* comm, int count, void* request);

struct NetV6 {
  const char* name;
  InitV6 init;
  Devices devices;
  Result (*getProperties)(int device, PropertiesV6* properties);
  ListenV6 listen;
  Result (*connect)(int device, void* handle, void** comm);
  Result (*accept)(void* listener, void** comm);
  RegMr<int> regMr;
  RegMrDmaBuf regMrDmaBuf;
  DeregMr deregMr;
  IsendV6<int> isend;
  IrecvV6<int> irecv;
  Iflush iflush;
  Test test;
  Close closeSend, closeRecv, closeListen;
};

template <class T>
concept StartsLikeNetV6 =
    WEFT_MEMBER_AT(name, 0, 8) && WEFT_MEMBER_AT(init, 8, 8) && WEFT_MEMBER_AT(devices, 16, 8) &&
    WEFT_MEMBER_AT(getProperties, 24, 8) && WEFT_MEMBER_AT(listen, 32, 8) &&
    WEFT_MEMBER_AT(connect, 40, 8) && WEFT_MEMBER_AT(accept, 48, 8) &&
    WEFT_MEMBER_AT(regMr, 56, 8) && WEFT_MEMBER_AT(regMrDmaBuf, 64, 8) &&
    WEFT_MEMBER_AT(deregMr, 72, 8) && WEFT_MEMBER_AT(isend, 80, 8) &&
    WEFT_MEMBER_AT(irecv, 88, 8) && WEFT_MEMBER_AT(iflush, 96, 8) && WEFT_MEMBER_AT(test, 104, 8) &&
    WEFT_MEMBER_AT(closeSend, 112, 8) && WEFT_MEMBER_AT(closeRecv, 120, 8) &&
    WEFT_MEMBER_AT(closeListen, 128, 8);
static_assert(sizeof(NetV6) == 136 && StartsLikeNetV6<NetV6>);

template <class Properties, class RegistrationSize>
struct NetWithDeviceHandles {
  const char* name;
  InitV6 init;
  Devices devices;
  Result (*getProperties)(int device, Properties* properties);
  ListenV6 listen;
  ConnectV7 connect;
  AcceptV7 accept;
  RegMr<RegistrationSize> regMr;
  RegMrDmaBuf regMrDmaBuf;
  DeregMr deregMr;
  IsendV6<int> isend;
  IrecvV6<int> irecv;
  Iflush iflush;
  Test test;
  Close closeSend, closeRecv, closeListen;
  GetDeviceMr getDeviceMr;
  IrecvConsumed irecvConsumed;
};
using NetV7 = NetWithDeviceHandles<PropertiesV7, int>;
using NetV8 = NetWithDeviceHandles<PropertiesV8, std::size_t>;

template <class T>
concept StartsLikeNetV7 = StartsLikeNetV6<T> && WEFT_MEMBER_AT(getDeviceMr, 136, 8) &&
                          WEFT_MEMBER_AT(irecvConsumed, 144, 8);
static_assert(sizeof(NetV7) == 152 && StartsLikeNetV7<NetV7>);
static_assert(sizeof(NetV8) == 152 && StartsLikeNetV7<NetV8>);

struct NetV9 {
  const char* name;
  InitV6 init;
  Devices devices;
  Result (*getProperties)(int device, PropertiesV9* properties);
  ListenV6 listen;
  ConnectV7 connect;
  AcceptV7 accept;
  RegMr<std::size_t> regMr;
  RegMrDmaBuf regMrDmaBuf;
  DeregMr deregMr;
  IsendV6<std::size_t> isend;
  IrecvV6<std::size_t> irecv;
  Iflush iflush;
  Test test;
  Close closeSend, closeRecv, closeListen;
  GetDeviceMr getDeviceMr;
  IrecvConsumed irecvConsumed;
  Result (*makeVDevice)(int* device, VDeviceProps<4>* members);
};

template <class T>
concept StartsLikeNetV9 = StartsLikeNetV7<T> && WEFT_MEMBER_AT(makeVDevice, 152, 8);
static_assert(sizeof(NetV9) == 160 && StartsLikeNetV9<NetV9>);

struct NetV10 {
  const char* name;
  Result (*init)(Logger log, ProfilerCallback profiler);
  Devices devices;
  Result (*getProperties)(int device, PropertiesV10* properties);
  ListenV6 listen;
  Result (*connect)(int device, CommConfig* config, void* handle, void** comm,
                    DeviceHandle** offload);
  AcceptV7 accept;
  RegMr<std::size_t> regMr;
  RegMrDmaBuf regMrDmaBuf;
  DeregMr deregMr;
  IsendV10 isend;
  IrecvV10 irecv;
  Iflush iflush;
  Test test;
  Close closeSend, closeRecv, closeListen;
  GetDeviceMr getDeviceMr;
  IrecvConsumed irecvConsumed;
  Result (*makeVDevice)(int* device, VDeviceProps<4>* members);
};
static_assert(sizeof(NetV10) == 160 && StartsLikeNetV9<NetV10>);

template <class Properties>
struct NetWithContexts {
  const char* name;
  Result (*init)(void** context, std::uint64_t comm_id, CommConfig* config, Logger log,
                 ProfilerCallback profiler);
  Devices devices;
  Result (*getProperties)(int device, Properties* properties);
  Result (*listen)(void* context, int device, void* handle, void** listener);
  Result (*connect)(void* context, int device, void* handle, void** comm, DeviceHandle** offload);
  AcceptV7 accept;
  RegMr<std::size_t> regMr;
  RegMrDmaBuf regMrDmaBuf;
  DeregMr deregMr;
  IsendV10 isend;
  IrecvV10 irecv;
  Iflush iflush;
  Test test;
  Close closeSend, closeRecv, closeListen;
  GetDeviceMr getDeviceMr;
  IrecvConsumed irecvConsumed;
  Result (*makeVDevice)(int* device, decltype(Properties::vProps)* members);
  Close finalize;
  Result (*setNetAttr)(void* context, NetAttr* hints);
};
using NetV11 = NetWithContexts<PropertiesV11>;
using NetV12 = NetWithContexts<PropertiesV12>;

template <class T>
concept StartsLikeNetV11 =
    StartsLikeNetV9<T> && WEFT_MEMBER_AT(finalize, 160, 8) && WEFT_MEMBER_AT(setNetAttr, 168, 8);
static_assert(sizeof(NetV11) == 176 && StartsLikeNetV11<NetV11>);
static_assert(sizeof(NetV12) == 176 && StartsLikeNetV11<NetV12>);

}  // namespace weft::abi
