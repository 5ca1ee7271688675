// Tests the planning of devices, NCCL's topology file and `weft topo`, on imaginary machines.
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "bench/command.h"
#include "common/error.h"
#include "common/log.h"
#include "common/text.h"
#include "topology/gpu_affinity.h"
#include "topology/instance.h"
#include "topology/kernel_files.h"
#include "topology/machine.h"
#include "topology/nccl_hints.h"
#include "topology/nccl_topology.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using topology::DevicePlan;
using topology::NcclHints;
using Plans = std::vector<DevicePlan>;

std::string names(const Plans& plans) {
  std::vector<std::string> all;
  for (const DevicePlan& plan : plans) all.push_back(plan.facts.name);
  return joined(all, " ");
}

std::size_t occurrences(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (std::size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++count;
  return count;
}

std::string contents(const std::string& path) {
  std::string text;
  std::getline(std::ifstream(path), text, '\0');
  return text;
}

#define EXPECT_HAS(text, part) EXPECT_PRED2(occurrences, std::string(text), std::string(part))

std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const SetupError& error) {
    return error.what();
  }
  return "no refusal";
}

std::vector<std::string> warnings;

// Gives each test a folder, and an environment without NCCL's variables.
class Topology : public testing::Test {
 protected:
  Topology() {
    fs::create_directories(folder);
    forget_nccl_variables();
    warnings.clear();
    set_log_sink([](Severity severity, const char* text, const std::source_location&) {
      if (severity == Severity::warning) warnings.emplace_back(text);
    });
  }
  ~Topology() override { fs::remove_all(folder); }

  static void forget_nccl_variables() {
    for (const char* name :
         {"NCCL_BUFFSIZE", "NCCL_P2P_NET_CHUNKSIZE", "NCCL_NVLS_CHUNKSIZE", "NCCL_TOPO_FILE",
          "NCCL_NVLSTREE_MAX_CHUNKSIZE", "NCCL_NET_FORCE_FLUSH", "NCCL_NETDEVS_POLICY"}) {
      unsetenv(name);
    }
  }

  std::string write(const std::string& name, const std::string& text) const {
    fs::create_directories((folder / name).parent_path());
    std::ofstream(folder / name) << text;
    return folder / name;
  }

  bench::test::Outcome topo(const std::string& xml, const std::string& flags = "") const {
    return bench::test::weft("topo --input " + write("node.xml", xml) + flags);
  }

  const fs::path folder = formatted("tests/topology/scratch.{}", getpid());
};

TEST_F(Topology, EachInstanceTypeGetsItsDevicesBesideItsGpus) {
  struct Case {
    Machine machine;
    std::size_t devices, rails, gpus;
    int speed;
    float latency;
  };
  // Every imaginary NIC reports 100 Gbit/s. A p5en's NICs really run at 200, so its case checks
  // that the speed known for the instance type overrides the reported one.
  for (const Case& c : {Case{p5(), 8, 4, 1, 400'000, 75}, Case{p5en(), 8, 2, 1, 400'000, 35},
                        Case{p4d(), 4, 1, 2, 100'000, 75}, Case{g5(), 1, 1, 8, 100'000, 75}}) {
    SCOPED_TRACE(c.machine.host.product);
    const Plans plans = c.machine.plan();
    ASSERT_EQ(plans.size(), c.devices);
    for (std::size_t i = 0; i < plans.size(); ++i) {
      ASSERT_EQ(plans[i].rails.size(), c.rails);
      ASSERT_EQ(plans[i].gpus.size(), c.gpus);
      EXPECT_EQ(plans[i].rails[0].name, c.machine.nics[i * c.rails].name);
      EXPECT_EQ(plans[i].gpus[0], c.machine.host.gpus[i * c.gpus].address);
      EXPECT_EQ(plans[i].facts.speed, c.speed);
      EXPECT_EQ(plans[i].facts.latency, c.latency);
      EXPECT_EQ(plans[i].facts.rail_id, static_cast<int>(i));
      EXPECT_EQ(plans[i].facts.plane_id, 0);
    }
    EXPECT_EQ(distance_warning(plans), "");
  }
}

TEST_F(Topology, ANicsSpeedComesFromTheHardwareWhenLibfabricReportsNone) {
  for (const auto& [product, speed] : {std::pair{"", 200'000}, {"p6-b300.48xlarge", 800'000}}) {
    Machine machine({{2, 1}}, product);
    for (topology::Nic& nic : machine.nics) nic.speed = 0;
    EXPECT_EQ(machine.plan()[0].facts.speed, speed);
  }
}

TEST_F(Topology, UnevenNumbersOfNicsAndGpusAreGroupedAsEvenlyAsPossible) {
  EXPECT_EQ(names(Machine({{5, 2}}).plan()), "e0+e1+e2 e3+e4");
  EXPECT_EQ(names(Machine({{2, 3}}).plan()), "e0 e1");
  EXPECT_EQ(names(Machine({{10, 1}}).plan()), "e0+e1+e2+e3+e4 e5+e6+e7+e8+e9");
  EXPECT_EQ(names(Machine({{2, 0}, {2, 0, false}}).plan()), "e0+e1 e2 e3");
  EXPECT_EQ(names(Machine({{2, 1}, {2, 0}}).plan()), "e0+e1 e2+e3");
  EXPECT_EQ(names(Machine({{2, 1}, {2, 0}}, "p6e-gb200.36xlarge").plan()), "e0+e1");
  Machine unknown_to_hwloc({{2, 1}});
  unknown_to_hwloc.host.nics.clear();
  EXPECT_EQ(names(unknown_to_hwloc.plan()), "e0 e1");
}

TEST_F(Topology, SysfsGivesThePathAndEachRailsIndexOnItsCard) {
  for (const auto& [indices, order] : {std::pair{"0101", "e0+e1+e2+e3"},
                                       {"1100", "e2+e0+e3+e1"},
                                       {"1001", "e1+e0+e2+e3"},
                                       {"7301", "e0+e1+e2+e3"}}) {
    Machine machine({{4, 1}});
    fs::remove_all(folder);
    for (int i = 0; i < 4; ++i) {
      const std::string device = "devices/" + machine.nics[i].pci_address;
      write(device + "/class", "0x020000\n");
      write(formatted("class/infiniband/e{}/node_guid", i),
            formatted("0000:0000:00ab:1{}0{}\n", i / 2, indices[i]));
      fs::create_symlink("../../../" + device,
                         folder / formatted("class/infiniband/e{}/device", i));
    }
    topology::read_sysfs(machine.host, folder);
    const Plans plans = machine.plan();
    EXPECT_EQ(names(plans), order);
    EXPECT_EQ(plans[0].facts.pci_path,
              (fs::canonical(folder) / "devices" / plans[0].rails[0].pci_address).string());
  }
}

TEST_F(Topology, RandomMachinesUseEachNicOnceWhateverTheOrderOfDiscovery) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](unsigned end) { return static_cast<unsigned>(random() % end); };
    std::vector<Bus> buses(1 + below(8));
    for (Bus& bus : buses) bus = {below(10), below(4), below(3) > 0};
    ++buses[0].nics;
    Machine machine(buses);
    for (const topology::Nic& nic : machine.nics) machine.host.node_guids[nic.device] = below(2);
    std::erase_if(machine.nics,
                  [&](const auto& nic) { return nic.device != "e0" && below(4) == 0; });
    const Plans plans = machine.plan();

    std::map<std::string, int> uses;
    std::set<std::string> gpus;
    std::set<std::uint64_t> guids, rail_ids;
    for (const DevicePlan& plan : plans) {
      ASSERT_TRUE(!plan.rails.empty() && plan.rails.size() <= kMaxRails);
      const auto node = [&](const topology::Nic& rail) {
        return machine.host.find_nic(rail.pci_address, "")->numa_node();
      };
      for (const topology::Nic& rail : plan.rails) {
        ASSERT_EQ(++uses[rail.name], 1);
        ASSERT_EQ(node(rail), node(plan.rails[0]));
      }
      gpus.insert(plan.gpus.begin(), plan.gpus.end());
      ASSERT_TRUE(guids.insert(plan.facts.guid).second &&
                  rail_ids.insert(plan.facts.rail_id).second);
    }
    ASSERT_EQ(uses.size(), machine.nics.size());
    ASSERT_EQ(gpus.size(), machine.host.gpus.size());

    std::shuffle(machine.nics.begin(), machine.nics.end(), random);
    for (topology::PciDevice& gpu : machine.host.gpus) gpu.hidden = below(2) == 0;
    ASSERT_EQ(names(machine.plan()), names(plans));
  }
}

TEST_F(Topology, NamedRailsOverrideTheGroupsWithOrWithoutTheRdmSuffix) {
  Machine machine = p5();
  EXPECT_EQ(names(machine.plan({{"e5-rdm", "e0"}, {"e1"}})), "e5+e0 e1");
  EXPECT_EQ(distance_warning(machine.plan({{"e0"}})), "");

  const std::string long_name(100, 'n');
  machine.nics[0].name = long_name;
  const Plans plans = machine.plan(RailGroups(2, std::vector(8, long_name)));
  EXPECT_NE(plans[0].facts.name, plans[1].facts.name);
  EXPECT_LT(plans[1].facts.name.size(), 254U);
}

TEST_F(Topology, AContainerWithSomeGpusListsOnlyItsOwnInTheTopologyFile) {
  Machine machine = p5();
  machine.withhold_nics(12, 32);
  machine.withhold_nics(0, 8);
  // NVIDIA's driver lists two GPUs, but only the first has a device file, as in a container that
  // was given only that GPU.
  write("proc/driver/nvidia/gpus/0000:37:00.0/information", "Model: H100\nDevice Minor: \t 2\n");
  write("proc/driver/nvidia/gpus/0000:47:00.0/information", "Model: H100\nDevice Minor: \t 3\n");
  write("dev/nvidia2", "");
  topology::mark_hidden_gpus(machine.host, folder);
  machine.host.processor = {"aarch64", "A\"<b>", "25", "1"};
  const Plans plans = machine.plan();
  EXPECT_EQ(names(plans), "e8+e9+e10+e11");
  EXPECT_EQ(plans[0].facts.rail_id, 2);
  EXPECT_EQ(distance_warning(plans), "");
  EXPECT_EQ(nccl_topology(machine.host, plans), R"(<system version="1" name="Weft">
  <cpu numaid="0" arch="arm64" vendor="Ab" familyid="25" modelid="1">
    <pci busid="0000:31:00.0" class="0x060400" link_width="16">
      <pci busid="0000:33:00.0" class="0x020000" vendor="0x1d0f" device="0xefa1" link_speed="32.0 GT/s PCIe" link_width="16"/>
      <pci busid="0000:37:00.0" class="0x030200" vendor="0x10de" device="0x2330" link_width="16"/>
    </pci>
  </cpu>
  <cpu numaid="1" arch="arm64" vendor="Ab" familyid="25" modelid="1">
  </cpu>
</system>
)");
}

// From 2.28, when NCCL fuses NICs it reads the link width of every PCI device beneath their common
// parent. So the file must give a width for GPUs and switches as well as for NICs.
TEST_F(Topology, EveryGpuAndSwitchInTheTopologyFileHasItsLinkWidth) {
  Machine machine = p5en();
  const topology::PciDevice& gpu = machine.host.gpus.front();
  fs::create_directories(folder / "bus/pci/devices");
  const auto describe_link = [&](const std::string& address, const char* own, const char* ports) {
    const std::string port = "devices/above-" + address;
    write(port + "/max_link_width", ports);
    write(formatted("{}/{}/max_link_width", port, address), own);
    fs::create_symlink(fs::absolute(folder / port / address), folder / "bus/pci/devices" / address);
  };
  describe_link(gpu.address, "16\n", "8\n");
  describe_link(gpu.switches().front(), "4\n", "32\n");
  topology::read_sysfs(machine.host, folder);
  const std::string file = nccl_topology(machine.host, machine.plan());
  EXPECT_EQ(occurrences(file, "link_width="), occurrences(file, "<pci "));
  EXPECT_HAS(file,
             gpu.address + R"(" class="0x030200" vendor="0x10de" device="0x2330" link_width="8")");
  EXPECT_HAS(file, gpu.switches().front() + R"(" class="0x060400" link_width="4")");
}

TEST_F(Topology, AContainerWithSomeNicsGetsFewerDevicesRatherThanFewerRails) {
  Machine machine({{4, 2}});
  machine.withhold_nics(1, 3);
  EXPECT_EQ(names(machine.plan()), "e0+e3");
}

// No other test may construct NcclHints for a distant GPU, because a process is warned only once.
TEST_F(Topology, AGpuWithNoNicBesideItUsesTheNearestAndWarnsOnce) {
  Machine machine(std::vector<Bus>(4, {2, 1}));
  machine.withhold_nics(6, 8);
  const Plans plans = machine.plan();
  EXPECT_EQ(names(plans), "e0+e1 e2+e3 e4+e5");
  EXPECT_EQ(joined(plans[2].gpus, " "), "0000:35:00.0 0000:45:00.0");
  for (int init = 0; init < 2; ++init) const NcclHints hints(machine.host, plans);
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_HAS(warnings[0], "beside GPU 0000:45:00.0, so the nearest");
}

TEST_F(Topology, AGpuIsWarnedOfOnlyIfTheMachineShouldHaveANicNearerToIt) {
  for (const Machine& whole : {Machine({{1, 4, false}, {0, 4, false}}, "g6.48xlarge"),
                               Machine({{1, 4, false}, {0, 4, false}}, "p3dn.24xlarge"),
                               Machine({{4, 0, false}, {0, 8, false}}, "g6e.48xlarge")}) {
    EXPECT_EQ(distance_warning(whole.plan()), "") << whole.host.product;
  }
  const Machine launched_with_half({{4, 1}, {0, 1}}, "p5.48xlarge");
  EXPECT_HAS(distance_warning(launched_with_half.plan()), "beside GPU 0000:23:00.0,");
}

TEST_F(Topology, TheTopologyFileShowsWhatTheHypervisorConcealsAndIsOmittedIfNotNeeded) {
  const auto file_for = [](const Machine& machine) {
    return nccl_topology(machine.host, machine.plan());
  };
  EXPECT_EQ(occurrences(file_for(p4d()), "0x060400"), 4U);
  EXPECT_HAS(file_for(p4d()), R"(class="0x060400" link_speed="8.0 GT/s PCIe" link_width="16">
      <pci busid="0000:20:00.0" class="0x020000" vendor="0x1d0f" device="0xefa1"/>
      <pci busid="0000:20:01.0" class="0x030200")");
  const std::string spread = file_for(g5());
  const std::string second_node = spread.substr(spread.find(R"(numaid="1")"));
  EXPECT_EQ(occurrences(spread, "0x030200"), 8U);
  EXPECT_EQ(occurrences(second_node, "0x030200"), 4U);
  EXPECT_HAS(second_node, "0xefa1");
  EXPECT_EQ(file_for(Machine(std::vector<Bus>(4, {1, 2, false}))), "");
  EXPECT_EQ(file_for(Machine({{2, 2}})), "");
}

TEST_F(Topology, TheTopologyFileSurvivesForkButNotExecAndIsRemovedAfterwards) {
  const Machine machine = p5();
  const std::string expected = nccl_topology(machine.host, machine.plan());
  std::string path;
  {
    const NcclHints hints(machine.host, machine.plan());
    path = environment("NCCL_TOPO_FILE");
    EXPECT_EQ(contents(path), expected);
    const pid_t child = fork();
    if (child == 0) {
      if (contents(path) == expected) execlp("test", "test", "!", "-e", path.c_str(), nullptr);
      _exit(2);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  EXPECT_EQ(getenv("NCCL_TOPO_FILE"), nullptr);
  EXPECT_FALSE(fs::exists(path));

  // A program that is started with exec inherits the path of a topology file that no longer exists.
  // Weft must replace such a stale path.
  setenv("NCCL_TOPO_FILE", (path + "7").c_str(), 1);
  const NcclHints hints(machine.host, machine.plan());
  EXPECT_EQ(contents(environment("NCCL_TOPO_FILE")), expected);
}

TEST_F(Topology, TheUsersFileAndNcclSettingsOverrideWeftsHints) {
  const Machine machine = p5();
  setenv("NCCL_TOPO_FILE", "/proc/self/fd/9", 1);
  setenv("NCCL_BUFFSIZE", "1048576", 1);
  {
    const NcclHints hints(machine.host, machine.plan());
  }
  EXPECT_EQ(environment("NCCL_TOPO_FILE"), "/proc/self/fd/9");
  EXPECT_EQ(environment("NCCL_BUFFSIZE"), "1048576");
  EXPECT_EQ(environment("NCCL_P2P_NET_CHUNKSIZE"), "524288");
}

TEST_F(Topology, TcpOnAKnownInstanceTypeChangesNothingInNccl) {
  Machine machine = p4d();
  machine.host.rdma_nics.clear();
  for (topology::Nic& nic : machine.nics) {
    nic.provider = "tcp";
    nic.over_ip = true;
  }
  const NcclHints hints(machine.host, machine.plan());
  EXPECT_EQ(environment("NCCL_TOPO_FILE") + environment("NCCL_BUFFSIZE"), "");
}

TEST_F(Topology, NcclDefaultsGoByInstanceFamilyEvenForTypesThatAreNewerThanWeft) {
  const std::string a = "NCCL_BUFFSIZE=8388608 NCCL_P2P_NET_CHUNKSIZE=524288";
  const std::string ab =
      a + " NCCL_NVLS_CHUNKSIZE=524288 NCCL_NVLSTREE_MAX_CHUNKSIZE=524288 NCCL_NET_FORCE_FLUSH=0";
  const std::string abc = ab + " NCCL_NETDEVS_POLICY=max:1";
  for (const auto& [type, defaults, latency] :
       std::vector<std::tuple<std::string, std::string, int>>{{"p3dn.24xlarge", "", 150},
                                                              {"p4de.24xlarge", a, 75},
                                                              {"p5.4xlarge", "", 75},
                                                              {"p5e.48xlarge", ab, 75},
                                                              {"p5.metal", ab, 75},
                                                              {"p5en.48xlarge", abc, 35},
                                                              {"p6-b200.48xlarge", abc, 35},
                                                              {"p6-b200.metal", abc, 35},
                                                              {"p6-b300.48xlarge", ab, 35},
                                                              {"p6e-gb300.36xlarge", ab, 35},
                                                              {"P7.48xlarge", ab, 35},
                                                              {"p10.96xlarge", ab, 35},
                                                              {"g5.48xlarge", "", 75},
                                                              {"g6e.48xlarge", "", 75},
                                                              {"g7e.4xlarge", "", 75},
                                                              {"g7e.8xlarge", a, 35},
                                                              {"g7e.24xlarge", a, 35},
                                                              {"P620 Workstation", "", 75},
                                                              {"", "", 75}}) {
    forget_nccl_variables();
    const topology::Instance instance = topology::instance_of(type);
    EXPECT_EQ(joined(apply_nccl_defaults(instance), " "), defaults) << type;
    EXPECT_EQ(instance.latency, latency) << type;
    EXPECT_EQ(instance.exempt_from_ordering_flag, type == "p5en.48xlarge") << type;
  }
}

TEST_F(Topology, AnNvlsTreesChunkFitsWhicheverSizeTheUserSet) {
  const auto other = [](const char* set, const char* value, const char* read) {
    forget_nccl_variables();
    setenv(set, value, 1);
    apply_nccl_defaults(topology::instance_of("p5.48xlarge"));
    return environment(read);
  };
  const char* const chunk = "NCCL_NVLS_CHUNKSIZE";
  const char* const tree = "NCCL_NVLSTREE_MAX_CHUNKSIZE";
  EXPECT_EQ(other(chunk, "0x10000", tree), "65536");
  EXPECT_EQ(other(chunk, "1048576", tree), "524288");
  EXPECT_EQ(other(tree, "1048576", chunk), "1048576");
  EXPECT_EQ(other(tree, "65536", chunk), "524288");
}

TEST_F(Topology, FusingDevicesJoinsTheirRailsAndRefusesImpossibleGroups) {
  const Machine machine = p5();
  const Plans plans = machine.plan();
  const auto fuse = [&](const std::vector<int>& members) {
    return fuse_devices(plans, members, machine.host);
  };
  EXPECT_EQ(fuse({1, 0}).facts.name, "e4+e5+e6+e7+e0+e1+e2+e3");
  EXPECT_EQ(fuse({1, 0}).facts.speed, 800'000);
  // A device that is fused from only one device must keep that device's name, because NCCL 2.26
  // replaces the original with the fused device only if their names are the same.
  EXPECT_EQ(fuse({0}).facts.name, plans[0].facts.name);
  EXPECT_HAS(refusal([&] { fuse({0, 1, 2}); }), "12 rails");
  EXPECT_HAS(refusal([&] { fuse({3, 4}); }), "different NUMA nodes");
  for (const std::vector<int>& members : {std::vector<int>{}, {0, 0}, {-1}, {0, 8}}) {
    EXPECT_HAS(refusal([&] { fuse(members); }), "numbers below 8");
  }
}

Machine recovering(const std::vector<Bus>& buses) {
  Machine machine(buses, "p6-b200.48xlarge");
  for (topology::Nic& nic : machine.nics) nic.mode.can_retransmit = true;
  return machine;
}

std::string standbys(const Plans& plans) {
  std::vector<std::string> all;
  for (const DevicePlan& plan : plans) all.push_back(plan.standby ? plan.standby->device : "-");
  return joined(all, " ");
}

TEST_F(Topology, ASingleRailDeviceGetsTheNearestNicAsStandbyAndNoNicServesTwo) {
  EXPECT_EQ(standbys(recovering(std::vector<Bus>(4, {2, 2})).plan()), "e1 e0 e3 e2 e5 e4 e7 e6");
  EXPECT_EQ(standbys(recovering(std::vector<Bus>(8, {1, 1})).plan()), "e1 e2 e3 e0 e5 e6 e7 e4");
  EXPECT_EQ(standbys(recovering({{1, 1}, {2, 1}}).plan()), "e1 -");
}

TEST_F(Topology, ThereIsNoStandbyWithoutRecoveryOrANeighbourOrWithNamedRails) {
  EXPECT_EQ(standbys(p4d().plan()), "- - - -");
  EXPECT_EQ(standbys(recovering({{1, 1}}).plan()), "-");
  Machine machine = recovering({{2, 2}});
  EXPECT_EQ(standbys(machine.plan({{"e0"}, {"e1"}})), "- -");
  for (topology::Nic& nic : machine.nics) nic.provider = "tcp";
  EXPECT_EQ(standbys(machine.plan()), "- -");
}

TEST_F(Topology, AStandbyChangesNothingThatNcclSees) {
  const std::vector<Bus> buses(4, {2, 2});
  const Machine machine = recovering(buses);
  const Plans with = machine.plan(), without = Machine(buses, machine.host.product).plan();
  EXPECT_EQ(names(with), names(without));
  EXPECT_EQ(nccl_topology(machine.host, with), nccl_topology(machine.host, without));
  for (std::size_t i = 0; i < with.size(); ++i) {
    EXPECT_EQ(with[i].facts.speed, without[i].facts.speed);
    EXPECT_EQ(with[i].gpus, without[i].gpus);
  }
  const DevicePlan pair = fuse_devices(with, std::vector{0, 1}, machine.host);
  EXPECT_EQ(pair.facts.name, "e0+e1");
  EXPECT_EQ(standbys({pair, fuse_devices(with, std::vector{2}, machine.host)}), "- e3");
}

TEST_F(Topology, WeftTopoShowsAStandby) {
  const std::string xml = Machine({{2, 2}}).xml;
  EXPECT_HAS(topo(xml).out, "2 rails in 2 devices");
  EXPECT_HAS(topo(xml).out, "`-- standby: e1 at 0000:14:00.0");
  EXPECT_HAS(topo(xml, " --json").out, R"("standby": "e0")");
}

TEST_F(Topology, WeftTopoDrawsAnXmlFileEvenWithWindowsLineEndsAndAByteOrderMark) {
  const std::string xml = Machine({{2, 1}, {0, 1, false}}, "box").xml;
  std::string from_windows = "\xEF\xBB\xBF";
  for (const char c : xml) from_windows += c == '\n' ? "<!-- A note. -->\r\n" : std::string(1, c);
  for (const std::string& text : {xml, from_windows}) {
    const std::string drawing = topo(text).out;
    EXPECT_EQ(drawing, R"(box: 2 GPUs, 2 rails in 1 device
|-- NUMA node 0
|   `-- root bus 0000:10
|       `-- switch 0000:11:00.0
|           |-- GPU 0000:15:00.0 -> device 0
|           `-- device 0: efa, 2 rails, 200 Gbit/s
|               |-- e0 at 0000:13:00.0
|               `-- e1 at 0000:14:00.0
`-- NUMA node 1
    `-- root bus 0000:20
        `-- GPU 0000:20:00.0 -> device 0 (distant)
)");
  }
}

TEST_F(Topology, WeftTopoPrintsJsonOrNcclsTopologyFile) {
  std::string xml = Machine({{4, 2}}, "a&quot;~").xml;
  std::ranges::replace(xml, '~', '\xFF');
  // The product's name holds the byte 0xFF, to check that invalid UTF-8 does not break the JSON.
  // libxml would refuse that byte, so hwloc is told to use its own parser.
  setenv("HWLOC_LIBXML", "0", 1);
  std::string json = topo(xml, " --json").out;
  unsetenv("HWLOC_LIBXML");
  std::erase_if(json, [](char c) { return c == ' ' || c == '\n'; });
  EXPECT_HAS(json, R"({"product":"a\")");
  EXPECT_HAS(json, R"("devices":[{"name":"e0+e1","provider":"efa","rails":["e0","e1"],)");
  EXPECT_HAS(json, R"("gpus":["0000:18:00.0"])");
  const Machine nameless(std::vector<Bus>(4, {1, 2, false}));
  EXPECT_HAS(topo(nameless.xml, " --nccl --instance-type P4D.24xlarge").out, "0x060400");
  EXPECT_HAS(topo(nameless.xml, " --instance-type p4").err, "such as p4d.24xlarge");
}

TEST_F(Topology, WeftTopoSaysWhatIsWrongWithAnInputFile) {
  const std::string xml = p5().xml;
  const std::map<std::string, std::string> cases = {
      {"", "is empty"},
      {"Machine (2048GB total)\n", "is not hwloc's XML"},
      {"<system version=\"1\"/>", "NCCL's format"},
      {std::string("\xFF\xFE<\0", 4), "UTF-16"},
      {xml.substr(0, xml.size() / 2), "cut short"},
      {"<topology version=\"2.0\"><nonsense/></topology>", "hwloc cannot read"},
      {"<topology version=\"3.0\"></topology>", "--export-xml-flags v2"},
      {Machine({{0, 1}}).xml, "lists no NIC"}};
  for (const auto& [text, cause] : cases) {
    const auto outcome = topo(text);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_HAS(outcome.err, cause);
    EXPECT_HAS(outcome.err, "node.xml");
  }
  EXPECT_HAS(bench::test::weft("topo --input absent.xml").err, "No such file");
}

TEST_F(Topology, WeftTopoNeverCrashesWhateverTheXmlLacksOrHoweverDeepItNests) {
  const std::string xml = Machine({{1, 1}}).xml;
  std::vector<std::string> damaged;
  std::mt19937 random(1);
  for (const char* attribute :
       {" type=", " os_index=", " cpuset=", " complete_cpuset=", " nodeset=", " complete_nodeset=",
        " pci_busid=", " bridge_type=", " name="}) {
    std::string some = xml, none = xml;
    const auto remove = [&](std::string& text, std::size_t at) {
      text.erase(at, text.find('"', text.find('"', at) + 1) + 1 - at);
    };
    for (std::size_t at = 0; (at = none.find(attribute)) != std::string::npos;) remove(none, at);
    std::size_t at = some.find(attribute, random() % some.size());
    remove(some, at == std::string::npos ? some.find(attribute) : at);
    damaged.insert(damaged.end(), {some, none});
  }
  std::string opening, closing;
  for (int depth = 0; depth < 200'000; ++depth) {
    opening += R"(<object type="Misc">)";
    closing += "</object>";
  }
  damaged.push_back(std::string(xml).insert(xml.rfind("</object>"), opening + closing));
  // hwloc's own parser has no limit on depth, whereas libxml has.
  setenv("HWLOC_LIBXML", "0", 1);
  std::size_t crashes_of_hwloc = 0;
  for (const std::string& text : damaged) {
    const auto outcome = topo(text);
    ASSERT_THAT(outcome.status, testing::AnyOf(0, 1)) << text.substr(0, 4000);
    EXPECT_EQ(occurrences(outcome.err, "node.xml"), outcome.status == 1 ? 1U : 0U) << outcome.err;
    crashes_of_hwloc += occurrences(outcome.err, "is nested too deeply");
  }
  unsetenv("HWLOC_LIBXML");
  EXPECT_GT(crashes_of_hwloc, 0U);
}

TEST_F(Topology, WeftTopoSurveysThisMachineThroughHwloc) {
  fs::create_directories(folder / "sys");
  write("proc/driver/nvidia/gpus/0000:37:00.0/information", "Device Minor: 2\n");
  write("dev/nvidia2", "");
  const auto outcome = bench::test::weft("topo", {{"HWLOC_XMLFILE", write("node.xml", p5().xml)},
                                                  {"SYSFS_PATH", folder / "sys"},
                                                  {"WEFT_RAILS", "lo,lo"}});
  EXPECT_HAS(outcome.out, "p5.48xlarge: 1 GPU, 2 rails in 1 device");
}

}  // namespace
}  // namespace weft::test
