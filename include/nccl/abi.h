// NCCL's network plugin ABI, versions 6 to 12. NCCL installs no header for it.
// Members keep NCCL's names. A version that changed nothing in a type is an alias.
#pragma once

#include <cstddef>
#include <cstdint>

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

// Only ever passed through: Weft is driven by the host and takes no hints.
struct DeviceHandle;
struct NetAttr;

struct CommConfig {
  int trafficClass;
};

template <int Capacity>
struct VDeviceProps {
  int ndevs;
  int devs[Capacity];
};

struct PropertiesV6 {
  const char* name;
  const char* pciPath;
  std::uint64_t guid;
  int ptrSupport, speed, port;
  float latency;
  int maxComms, maxRecvs;
};

struct PropertiesV7 {
  const char* name;
  const char* pciPath;
  std::uint64_t guid;
  int ptrSupport, speed, port;
  float latency;
  int maxComms, maxRecvs, netDeviceType, netDeviceVersion;
};

struct PropertiesV8 {
  const char* name;
  const char* pciPath;
  std::uint64_t guid;
  int ptrSupport, regIsGlobal, speed, port;
  float latency;
  int maxComms, maxRecvs, netDeviceType, netDeviceVersion;
};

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

// Entry points whose form is shared by several versions.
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

}  // namespace weft::abi
