// Tests of which devices the plugin offers, and when it offers none.
// Labels of every test here: start-up
#include <sys/mman.h>
#include <unistd.h>

#include <set>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

constexpr const char* kRdmaNic = R"(
  <object type="PCIDev" pci_busid="0000:00:01.0" pci_type="0207 [15b3:1017] [15b3:0007] 00">
    <object type="OSDev" name="mlx5_0" osdev_type="3"/>
  </object>)";

constexpr const char* kNitro = R"(<info name="DMISysVendor" value="Amazon EC2"/>)";
constexpr const char* kXenOnEc2 = R"(<info name="DMIBIOSVersion" value="4.11.amazon"/>)";
constexpr const char* kOtherVendor = R"(<info name="DMISysVendor" value="Xen"/>)";

// Makes hwloc report a host whose I/O devices are the XML in `hardware`, and whose DMI facts are
// the XML in `dmi`. It also unsets WEFT_RAILS and FI_PROVIDER, so that the plugin chooses its
// devices by itself.
void describe_host(const std::string& hardware, const std::string& dmi = "") {
  const std::string sets =
      R"(os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1")";
  const std::string xml =
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n"
      "<topology version=\"2.0\"><object type=\"Machine\" " +
      sets + ">" + dmi + "<object type=\"NUMANode\" " + sets + "/><object type=\"PU\" " + sets +
      "/>" + hardware + "</object></topology>\n";
  const int file = memfd_create("topology", 0);
  ASSERT_EQ(write(file, xml.data(), xml.size()), std::ssize(xml));
  setenv("HWLOC_XMLFILE", ("/proc/self/fd/" + std::to_string(file)).c_str(), 1);
  unsetenv("WEFT_RAILS");
  unsetenv("FI_PROVIDER");
}

using Names = std::multiset<std::string>;

Names device_names() {
  const Session session;
  Names names;
  for (const abi::PropertiesV12& device : session.devices()) names.insert(device.name);
  return names;
}

// A fixture that skips the test on EFA, or if the ranks have no network namespace of their own.
// These tests unset WEFT_RAILS, so the plugin would otherwise find the machine's real interfaces.
class Discovery : public testing::Test {
  void SetUp() override {
    SKIP_ON_EFA("this is about IP interfaces");
    if (const auto reason = Network::why_not_isolated()) GTEST_SKIP() << *reason;
  }
};

// Labels: needs-tcp
TEST_F(Discovery, FollowsNcclSocketIfname) {
  run_alone({.network = {Wiring::veth, 11}}, [](Rank& rank) {
    describe_host("");
    const auto resident = Plugin::load(kLibrary);
    const Names all(rank.host.rails.begin(), rank.host.rails.end());
    const auto all_but = [&](const Names& some) {
      Names rest = all;
      for (const std::string& name : some) rest.erase(name);
      return rest;
    };
    EXPECT_EQ(device_names(), all);
    for (const auto& [filter, names] :
         std::vector<std::pair<const char*, Names>>{{"rail", all},
                                                    {"rail1", {"rail1", "rail10"}},
                                                    {"=rail1", {"rail1"}},
                                                    {"=rail3,rail2", {"rail2", "rail3"}},
                                                    {"absent,rail4", {"rail4"}},
                                                    {"^rail1", all_but({"rail1", "rail10"})},
                                                    {"^=rail1,rail2", all_but({"rail1", "rail2"})},
                                                    {"lo", {"lo"}},
                                                    {"lo,rail5", {"lo", "rail5"}},
                                                    {"^rail", {"lo"}}}) {
      setenv("NCCL_SOCKET_IFNAME", filter, 1);
      EXPECT_EQ(device_names(), names) << "with " << filter;
    }
  });
}

// Labels: needs-tcp
TEST_F(Discovery, UsesFourFlowsBetweenEc2HostsAndOneWithAnyOtherHost) {
  for (const char* second_host : {kXenOnEc2, kOtherVendor}) {
    run_pair({.network = {Wiring::veth, 1}}, [&](Rank& rank) {
      const char* dmi = rank.index == 0 ? kNitro : second_host;
      describe_host("", dmi);
      Session session;
      const std::string line = take_info(abi::kLogInit | abi::kLogNet).at(0);
      EXPECT_PRED2(contains, line, dmi == kOtherVendor ? ", 1 rail," : ", 4 rails on 1 NIC,");
      EXPECT_EQ(contains(line, "not for a lost NIC"), dmi != kOtherVendor && has_failover());
      rank.peer.tell(session.devices().at(0).speed);
      EXPECT_EQ(rank.peer.hear<int>(), session.devices().at(0).speed);

      for (const bool sending : {rank.index == 0, rank.index == 1}) {
        Connection connection = session.open(rank.peer, sending);
        // Four messages reach every rail even on the tagged protocol, which does not stripe.
        stream(connection, plan_of(std::vector<std::size_t>(4, MiB)));
        // A receiver does not know the rails of stripes that the sender's close confirms.
        rank.peer.meet();
        connection.close();
        const Totals totals = take_totals();
        EXPECT_EQ(totals.rails.size(), second_host == kOtherVendor ? 1U : 4U);
        for (const Totals::Rail& rail : totals.rails) EXPECT_GT(rail.bytes, 0U);
      }
      rank.peer.meet();
    });
  }
}

// Labels: needs-tcp
TEST_F(Discovery, TakesLoopbackWhenItIsAlone) {
  run_alone({}, [](Rank&) {
    describe_host("");
    EXPECT_EQ(device_names(), Names{"lo"});
  });
}

// Labels: needs-tcp
TEST_F(Discovery, FailsWithNoUsableDeviceAndRecovers) {
  run_alone({}, [](Rank&) {
    describe_host("");
    const auto resident = Plugin::load(kLibrary);
    setenv("NCCL_SOCKET_IFNAME", "absent", 1);
    for (int attempt = 0; attempt < 2; ++attempt) {
      EXPECT_EQ(init_failure(), Result::system_error);
      expect_one_warning({"NCCL_SOCKET_IFNAME"});
    }
    EXPECT_EQ(backstop_threads(), 0);
    unsetenv("NCCL_SOCKET_IFNAME");
    EXPECT_EQ(device_names(), Names{"lo"});
  });
}

// Labels: needs-tcp
TEST_F(Discovery, LeavesAHostWithRdmaNicsToAFasterTransport) {
  run_alone({}, [](Rank&) {
    describe_host(kRdmaNic);
    EXPECT_EQ(init_failure(), Result::system_error);
    expect_one_warning({"RDMA", "FI_PROVIDER"});
  });
}

// Labels: needs-tcp
TEST_F(Discovery, TakesTcpBesideRdmaNicsWhenAsked) {
  for (const auto& request : {std::pair{"FI_PROVIDER", "tcp"}, {"WEFT_RAILS", "lo"}}) {
    run_alone({}, [&](Rank&) {
      describe_host(kRdmaNic);
      setenv(request.first, request.second, 1);
      EXPECT_EQ(device_names(), Names{"lo"});
    });
  }
}

TEST(Devices, ARailThatDoesNotExistFailsInitByName) {
  run_alone({}, [](Rank& rank) {
    setenv("WEFT_RAILS", (rank.host.device(1) + ",absent0").c_str(), 1);
    init_failure();
    expect_one_warning({"WEFT_RAILS", "absent0"});
  });
}

TEST(Devices, AreNamedAfterTheirRailsAndLoggedAtInit) {
  run_alone({.network = {Wiring::veth, 4}}, [](Rank& rank) {
    const std::vector<std::string>& rail = rank.host.rails;
    setenv("WEFT_RAILS", (rail[2] + "," + rail[0] + "," + rail[3] + ";" + rail[1]).c_str(), 1);
    const Session session;
    const auto devices = session.devices();
    ASSERT_EQ(devices.size(), 2U);
    EXPECT_EQ(devices[0].name, rail[2] + "+" + rail[0] + "+" + rail[3]);
    EXPECT_EQ(devices[1].name, rail[1]);
    EXPECT_EQ(devices[0].speed, 3 * devices[1].speed);

    Lines lines = take_info(abi::kLogInit | abi::kLogNet);
    // On EFA, the devices' lines are followed by lines that say what NCCL was told.
    if (on_efa()) std::erase_if(lines, [](auto& line) { return !contains(line, " device "); });
    ASSERT_EQ(lines.size(), 2U) << testing::PrintToString(lines);
    for (const std::string& line : lines) EXPECT_TRUE(line.starts_with("NET/Weft ")) << line;
    for (const int i : {0, 2, 3}) EXPECT_PRED2(contains, lines[0], rail[i]);
    EXPECT_PRED2(contains, lines[1], rail[1]);
  });
}

// The names must differ because NCCL would merge devices that have the same name.
TEST(Devices, OnTheSameRailsStillHaveDifferentNames) {
  run_alone({}, [](Rank& rank) {
    const std::string rail = rank.host.rails[0];
    setenv("WEFT_RAILS", (rail + ";" + rail + ";" + rail).c_str(), 1);
    const Names names = device_names();
    EXPECT_EQ(std::set(names.begin(), names.end()).size(), 3U);
    for (const std::string& name : names) EXPECT_TRUE(name.starts_with(rail)) << name;
  });
}

TEST(Devices, HaveGuidsThatDifferWithinAndBetweenHosts) {
  run_pair({.network = {Wiring::veth, 2}}, [](Rank& rank) {
    setenv("WEFT_RAILS", (rank.host.device(1) + ";" + rank.host.device(1, 1)).c_str(), 1);
    const Session session;
    std::set<std::uint64_t> guids;
    for (const abi::PropertiesV12& device : session.devices()) {
      rank.peer.tell(device.guid);
      guids.insert({device.guid, rank.peer.hear<std::uint64_t>()});
    }
    EXPECT_EQ(guids.size(), 4U);
  });
}

}  // namespace
}  // namespace weft::test
