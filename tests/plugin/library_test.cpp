// Tests of what the built library exports and needs, and of what it says about its devices.
// Labels of every test here: start-up
#include <filesystem>
#include <set>
#include <sstream>

#include "nccl/abi_rma.h"
#include "plugin/harness/log.h"
#include "plugin/harness/session.h"

namespace weft::test {
namespace {

std::set<std::string> words_from(const std::string& command) {
  const Output output = shell(command);
  EXPECT_TRUE(output.ok) << output.text;
  std::istringstream words(output.text);
  return {std::istream_iterator<std::string>(words), {}};
}

// Labels: no-network
TEST(Library, ExportsNcclsTablesAndNothingElse) {
  std::set<std::string> tables;
  for (int version = abi::kOldestNet; version <= abi::kNewestNet; ++version) {
    tables.insert("ncclNetPlugin_v" + std::to_string(version));
  }
  for (int version = abi::kOldestGin; version <= abi::kNewestRma; ++version) {
    if (version <= abi::kOldestRma) tables.insert("ncclGinPlugin_v" + std::to_string(version));
    if (version >= abi::kOldestRma) tables.insert("ncclRmaPlugin_v" + std::to_string(version));
  }
  for (int version = 2; version <= 6; ++version)
    tables.insert("ncclTunerPlugin_v" + std::to_string(version));
  for (int version = 3; version <= 5; ++version)
    tables.insert("ncclProfiler_v" + std::to_string(version));
  auto exported = words_from(std::string("nm -D --defined-only ") + kLibrary + " | cut -d' ' -f3");
  if (kSanitized) std::erase_if(exported, [](const auto& name) { return contains(name, "asan"); });
  EXPECT_EQ(exported, tables);
}

// Labels: no-network
TEST(Library, NeedsOnlyLibfabricHwlocAndTheRuntime) {
  auto needed = words_from(std::string("readelf -d ") + kLibrary +
                           R"( | sed -n 's/.*(NEEDED).*\[\(.*\)\.so.*/\1/p')");
  EXPECT_EQ(needed.erase("libfabric"), 1U);
  for (const char* name : {"libhwloc", "libstdc++", "libgcc_s", "libc", "libm", "libdl", "librt",
                           "libpthread", "ld-linux-x86-64", "ld-linux-aarch64"}) {
    needed.erase(name);
  }
  if (kSanitized) std::erase_if(needed, [](const auto& name) { return name.ends_with("san"); });
  EXPECT_EQ(needed, std::set<std::string>{});
}

#define EXPECT_NULL_IF_PRESENT(member)      \
  if constexpr (requires { net.member; }) { \
    EXPECT_EQ(net.member, nullptr);         \
  }

template <class Table>
void expect_entry_points(int version) {
  SCOPED_TRACE(version);
  const auto& net = raw_table<Table>(version);
  EXPECT_STREQ(net.name, "Weft");
  EXPECT_TRUE(net.init && net.devices && net.getProperties && net.listen && net.connect &&
              net.accept && net.regMr && net.deregMr && net.isend && net.irecv && net.iflush &&
              net.test && net.closeSend && net.closeRecv && net.closeListen);
  EXPECT_NE(net.regMrDmaBuf, nullptr);
  if constexpr (requires { net.makeVDevice; }) {
    EXPECT_EQ(net.makeVDevice != nullptr, version >= 10);
  }
  if constexpr (requires { net.irecvConsumed; }) {
    EXPECT_EQ(net.irecvConsumed != nullptr, version >= 9);
  }
  EXPECT_NULL_IF_PRESENT(getDeviceMr)
  EXPECT_NULL_IF_PRESENT(setNetAttr)
}

// Labels: no-network
TEST(Library, FillsRequiredEntryPointsAndLeavesOptionalOnesNull) {
  run_alone({}, [](Rank&) {
    const auto plugin = Plugin::load(kLibrary);
    expect_entry_points<abi::NetV6>(6);
    expect_entry_points<abi::NetV7>(7);
    expect_entry_points<abi::NetV8>(8);
    expect_entry_points<abi::NetV9>(9);
    expect_entry_points<abi::NetV10>(10);
    expect_entry_points<abi::NetV11>(11);
    expect_entry_points<abi::NetV12>(12);
  });
}

template <class Table, class Properties>
void expect_properties(int version) {
  run_alone({}, [&](Rank& rank) {
    SCOPED_TRACE(version);
    const Session session(version);
    // The struct is not zeroed, because NCCL passes an uninitialised one. The Buffer's guard bytes
    // show if the plugin writes a later version's larger struct.
    const Buffer buffer(sizeof(Properties));
    auto& p = *reinterpret_cast<Properties*>(buffer.bytes().data());
    EXPECT_OK(raw_table<Table>(version).getProperties(0, &p));

    EXPECT_EQ(p.name, rank.host.rails[0]);
    if (on_efa()) {
      ASSERT_NE(p.pciPath, nullptr);
      EXPECT_TRUE(
          std::filesystem::exists(std::filesystem::path(p.pciPath) / "infiniband" / p.name));
    } else {
      EXPECT_TRUE(p.pciPath == nullptr || std::string_view(p.pciPath).starts_with("/sys/"));
    }
    EXPECT_NE(p.guid, 0xA5A5'A5A5'A5A5'A5A5);
    EXPECT_EQ(p.ptrSupport, abi::kPtrHost);
    EXPECT_GT(p.speed, 0);
    EXPECT_GE(p.port, 0);
    EXPECT_GE(p.latency, 0.0F);
    EXPECT_GE(p.maxComms, 4096);
    EXPECT_EQ(p.maxRecvs, 8);
    if constexpr (requires { p.netDeviceType; }) {
      EXPECT_EQ(p.netDeviceType, abi::kNetDeviceHost);
      EXPECT_EQ(p.netDeviceVersion, 0);
    }
    if constexpr (requires { p.regIsGlobal; }) {
      EXPECT_EQ(p.regIsGlobal, version == 8 ? 0 : 1);
    }
    if constexpr (requires { p.vProps; }) {
      EXPECT_EQ(p.forceFlush, 0);
      EXPECT_TRUE(p.vProps.ndevs == 0 || (p.vProps.ndevs == 1 && p.vProps.devs[0] == 0));
      EXPECT_EQ(p.maxP2pBytes, GiB);
      EXPECT_LE(p.maxCollBytes, GiB);
    }
    if constexpr (requires { p.maxMultiRequestSize; }) {
      EXPECT_EQ(p.maxMultiRequestSize, 1);
    }
    if constexpr (requires { p.railId; }) {
      EXPECT_EQ(p.railId, abi::kUndefinedId);  // A device that WEFT_RAILS chose has no rail id.
      EXPECT_EQ(p.planeId, on_efa() ? 0 : abi::kUndefinedId);
    }
  });
}

TEST(Library, WritesEveryPropertyOfEveryVersion) {
  expect_properties<abi::NetV6, abi::PropertiesV6>(6);
  expect_properties<abi::NetV7, abi::PropertiesV7>(7);
  expect_properties<abi::NetV8, abi::PropertiesV8>(8);
  expect_properties<abi::NetV9, abi::PropertiesV9>(9);
  expect_properties<abi::NetV10, abi::PropertiesV10>(10);
  expect_properties<abi::NetV11, abi::PropertiesV11>(11);
  expect_properties<abi::NetV12, abi::PropertiesV12>(12);
}

}  // namespace
}  // namespace weft::test
