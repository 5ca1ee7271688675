// Compares Weft's declaration of the ABI with layouts that were measured from NCCL's headers.
#include <gtest/gtest.h>

#include <cstdlib>

#include "nccl/abi_rma.h"
#include "plugin/abi/reference.h"
#include "plugin/abi/shape.h"

namespace weft::test {
namespace {

// Returns the layout of each member of T whose name is used by any of NCCL's ABI structs. Callers
// compare the whole list with NCCL's, so they notice a member that either declaration lacks.
template <class T>
Members members_of() {
  Members members;
#define MEMBER(m)                                                                         \
  if constexpr (requires { &T::m; }) {                                                    \
    members[#m] = describe_member(offsetof(T, m), sizeof(T::m), shape<decltype(T::m)>()); \
  }
  // clang-format off
  MEMBER(trafficClass) MEMBER(ndevs) MEMBER(devs)

  MEMBER(name) MEMBER(pciPath) MEMBER(guid) MEMBER(ptrSupport) MEMBER(regIsGlobal)
  MEMBER(forceFlush) MEMBER(speed) MEMBER(port) MEMBER(latency) MEMBER(maxComms) MEMBER(maxRecvs)
  MEMBER(netDeviceType) MEMBER(netDeviceVersion) MEMBER(vProps) MEMBER(maxP2pBytes)
  MEMBER(maxCollBytes) MEMBER(maxMultiRequestSize) MEMBER(railId) MEMBER(planeId)

  MEMBER(init) MEMBER(devices) MEMBER(getProperties) MEMBER(listen) MEMBER(connect) MEMBER(accept)
  MEMBER(regMr) MEMBER(regMrDmaBuf) MEMBER(deregMr) MEMBER(isend) MEMBER(irecv) MEMBER(iflush)
  MEMBER(test) MEMBER(closeSend) MEMBER(closeRecv) MEMBER(closeListen) MEMBER(getDeviceMr)
  MEMBER(irecvConsumed) MEMBER(makeVDevice) MEMBER(finalize) MEMBER(setNetAttr)

  MEMBER(nSignals) MEMBER(nCounters) MEMBER(nContexts) MEMBER(queueDepth) MEMBER(rankStride)
  MEMBER(flushesAllPutsOnAnySignal) MEMBER(getRmaProperties) MEMBER(createContext) MEMBER(regMrSym)
  MEMBER(regMrSymDmaBuf) MEMBER(deregMrSym) MEMBER(destroyContext) MEMBER(closeColl) MEMBER(iput)
  MEMBER(iputSignal) MEMBER(iget) MEMBER(ginProgress) MEMBER(rmaProgress) MEMBER(queryLastError)
#undef MEMBER
  return members;
  // clang-format on
}

class Abi : public AgainstNccl {
 protected:
  template <class T>
  void expect_layout(const std::string& type) {
    SCOPED_TRACE(type);
    EXPECT_EQ(sizeof(T), nccl_->size_of(type));
    Members ours = members_of<T>(), theirs = nccl_->members_of(type);
    EXPECT_EQ(ours.size(), theirs.size());
    for (const auto& [name, layout] : theirs) EXPECT_EQ(ours[name], layout) << name;
  }

  template <class Net, class Properties>
  void expect_version(int version) {
    const std::string v = std::to_string(version);
    expect_layout<Net>(nccl_->type_of_symbol("ncclNetPlugin_v" + v));
    expect_layout<Properties>("ncclNetProperties_v" + v + "_t");
    if constexpr (requires { &Properties::vProps; }) {
      expect_layout<decltype(Properties::vProps)>("ncclNetVDeviceProps_v" + v + "_t");
    }
    if (version >= 10) expect_layout<abi::CommConfig>("ncclNetCommConfig_v" + v + "_t");
  }

  template <class T>
  void expect_values(std::initializer_list<std::pair<const char*, T>> values) {
    for (const auto& [name, ours] : values) {
      EXPECT_EQ(static_cast<long long>(ours), nccl_->value_of(name)) << name;
    }
  }
};

TEST_F(Abi, V6MatchesNccl) { expect_version<abi::NetV6, abi::PropertiesV6>(6); }
TEST_F(Abi, V7MatchesNccl) { expect_version<abi::NetV7, abi::PropertiesV7>(7); }
TEST_F(Abi, V8MatchesNccl) { expect_version<abi::NetV8, abi::PropertiesV8>(8); }
TEST_F(Abi, V9MatchesNccl) { expect_version<abi::NetV9, abi::PropertiesV9>(9); }
TEST_F(Abi, V10MatchesNccl) { expect_version<abi::NetV10, abi::PropertiesV10>(10); }
TEST_F(Abi, V11MatchesNccl) { expect_version<abi::NetV11, abi::PropertiesV11>(11); }
TEST_F(Abi, V12MatchesNccl) { expect_version<abi::NetV12, abi::PropertiesV12>(12); }

TEST_F(Abi, GinAndRmaMatchNccl) {
  expect_layout<abi::GinV11>("ncclGin_v11_t");
  expect_layout<abi::GinV12>("ncclGin_v12_t");
  expect_layout<abi::GinV13>("ncclGin_v13_t");
  expect_layout<abi::RmaV14>("ncclRma_v14_t");
  expect_layout<abi::RmaV15>("ncclRma_v15_t");
  expect_layout<abi::RmaV16>("ncclRma_v16_t");
  expect_layout<abi::GinConfigV13>("ncclGinConfig_v13_t");
  expect_layout<abi::RmaConfigV14>("ncclRmaConfig_v14_t");
  expect_layout<abi::RmaPropertiesV16>("ncclRmaProperties_v16_t");
  expect_values<std::uint64_t>({{"NCCL_NET_DEVICE_GIN_PROXY", abi::kNetDeviceGinProxy},
                                {"NCCL_NET_MR_FLAG_FORCE_SO", abi::kMemoryForceStrongOrder},
                                {"NCCL_NET_SIGNAL_OP_INC", abi::kSignalIncrement},
                                {"NCCL_NET_SIGNAL_OP_ADD", abi::kSignalAdd}});
}

TEST_F(Abi, ResultsMatchNccl) {
  using enum abi::Result;
  expect_values<abi::Result>({{"ncclSuccess", success},
                              {"ncclUnhandledCudaError", unhandled_cuda_error},
                              {"ncclSystemError", system_error},
                              {"ncclInternalError", internal_error},
                              {"ncclInvalidArgument", invalid_argument},
                              {"ncclInvalidUsage", invalid_usage},
                              {"ncclRemoteError", remote_error},
                              {"ncclInProgress", in_progress}});
}

TEST_F(Abi, LogLevelsAndFlagsMatchNccl) {
  using abi::LogLevel;
  expect_values<LogLevel>({{"NCCL_LOG_NONE", LogLevel::none},
                           {"NCCL_LOG_VERSION", LogLevel::version},
                           {"NCCL_LOG_WARN", LogLevel::warn},
                           {"NCCL_LOG_INFO", LogLevel::info},
                           {"NCCL_LOG_ABORT", LogLevel::abort},
                           {"NCCL_LOG_TRACE", LogLevel::trace}});
  expect_values<unsigned long>(
      {{"NCCL_INIT", abi::kLogInit}, {"NCCL_NET", abi::kLogNet}, {"NCCL_ALL", abi::kLogAll}});
}

TEST_F(Abi, ConstantsMatchNccl) {
  expect_values<long long>({{"NCCL_NET_HANDLE_MAXSIZE", abi::kHandleSize},
                            {"NCCL_NET_MAX_REQUESTS", abi::kMaxRequests},
                            {"NCCL_PTR_HOST", abi::kPtrHost},
                            {"NCCL_PTR_CUDA", abi::kPtrCuda},
                            {"NCCL_PTR_DMABUF", abi::kPtrDmaBuf},
                            {"NCCL_NET_DEVICE_HOST", abi::kNetDeviceHost},
                            {"NCCL_NET_ID_UNDEF", abi::kUndefinedId},
                            {"NCCL_NET_TRAFFIC_CLASS_UNDEF", abi::kUndefinedTrafficClass},
                            {"NCCL_NET_OPTIONAL_RECV_COMPLETION", abi::kOptionalRecvCompletion}});
}

}  // namespace
}  // namespace weft::test
