// Tests of NCCL's fusion of devices: which requests the plugin accepts, and how long a fused device
// lasts.
// Labels of every test here: needs-tcp
#include <fstream>

#include "common/text.h"
#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

constexpr int kRefused = -1;

int fuse(abi::VDeviceProps<8> members) {
  int device = kRefused;
  raw_table<abi::NetV12>(12).makeVDevice(&device, &members);
  return device;
}

std::string name_of(const Session& session, int device) {
  abi::PropertiesV12 properties{};
  EXPECT_OK(session.plugin().properties(device, properties));
  return properties.name;
}

Job three_devices() {
  return {.environment = {{"NCCL_NET_MERGE_LEVEL", "PIX"}, {"WEFT_RAILS", "lo;lo;lo"}}};
}

// NCCL 2.26 and 2.27 use version 10 of the ABI, and go on using the fused devices' numbers even
// after they have unloaded the plugin. Those numbers must therefore still work after the next init.
TEST(Fusion, DevicesKeepTheirNumbersForAnNcclThatRemembersThem) {
  SKIP_ON_EFA("it names TCP interfaces");
  for (const int version : {10, abi::kNewestNet}) {
    run_alone(three_devices(), [&](Rank&) {
      std::vector<std::string> names;
      {
        const Session session(version);
        ASSERT_EQ(fuse({1, {2}}), 3);
        ASSERT_EQ(fuse({2, {0, 1}}), 4);
        names = {name_of(session, 3), name_of(session, 4)};
      }
      for (int communicator = 0; communicator < 2; ++communicator) {
        Session session(version);
        EXPECT_EQ((std::vector{name_of(session, 3), name_of(session, 4)}), names);
        EXPECT_EQ(session.devices().size(), 5U);
        Ends ends = session.connect_to_self(4, 4);
        stream(ends.sender, ends.receiver, plan_of({MiB}));
      }
    });
  }
}

TEST(Fusion, StartsAfreshForAnNcclThatHasForgottenTheFusedDevices) {
  SKIP_ON_EFA("it names TCP interfaces");
  run_alone(three_devices(), [](Rank&) {
    {
      const Session session;
      ASSERT_EQ(fuse({2, {0, 1}}), 3);
      ASSERT_EQ(fuse({1, {2}}), 4);
    }
    {
      const Session session;
      EXPECT_EQ(session.devices().size(), 3U);
      EXPECT_EQ(fuse({3, {0, 1, 2}}), 3);
    }
    const Session session;
    EXPECT_EQ(name_of(session, 3), "lo+lo+lo");
    EXPECT_EQ(session.devices().size(), 4U);
  });
}

TEST(Fusion, InterfacesWithoutAPciAddressGetOneWhenTheUserAsksToFuse) {
  SKIP_ON_EFA("its NICs have PCI addresses");
  for (const auto& request :
       {std::pair{"NCCL_NET_MERGE_LEVEL", "PORT"}, {"NCCL_NET_FORCE_MERGE", "lo,lo#2"}}) {
    run_alone({.environment = {request, {"WEFT_RAILS", "lo;lo"}}}, [](Rank&) {
      const Session session;
      std::string topology;
      std::getline(std::ifstream(environment("NCCL_TOPO_FILE")), topology, '\0');
      for (const char* part : {R"(<pci busid="feed:ff:00.0")", R"(<pci busid="feed:ff:00.1")",
                               R"(><nic><net name="lo"/></nic></pci>)", R"(<net name="lo#2"/>)"}) {
        EXPECT_PRED2(contains, topology, part);
      }
      EXPECT_EQ(fuse({2, {0, 1}}), 2);
    });
  }
}

TEST(Fusion, InterfacesWithoutAPciAddressAreNotFusedUnlessWeftCanGiveThemOne) {
  SKIP_ON_EFA("its NICs have PCI addresses");
  for (Environment variables : {Environment{},
                                {{"NCCL_NET_MERGE_LEVEL", "loc"}},
                                {{"NCCL_NET_MERGE_LEVEL", "SYS"}, {"NCCL_TOPO_FILE", ""}},
                                {{"NCCL_NET_FORCE_MERGE", "lo,lo#2"}, {"NCCL_TOPO_FILE", ""}}}) {
    variables.emplace("WEFT_RAILS", "lo;lo");
    run_alone({.environment = variables}, [&](Rank&) {
      const Session session;
      EXPECT_EQ(environment("NCCL_TOPO_FILE"), "");
      EXPECT_EQ(fuse({2, {0, 1}}), kRefused);
      if (variables.contains("NCCL_NET_FORCE_MERGE"))
        expect_one_warning({"no PCI address", "WEFT_RAILS"});
    });
  }
}

}  // namespace
}  // namespace weft::test
