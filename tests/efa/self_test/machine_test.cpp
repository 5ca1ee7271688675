// Tests the emulated machine's generated topology, and the commands tests/efa/run and
// tests/efa/control.
#include <hwloc.h>

#include <filesystem>
#include <map>

#include "common/text.h"
#include "efa/self_test/processes.h"

namespace efa::test {
namespace {

struct Survey {
  std::string instance;
  // The number of NICs and of GPUs under each host bridge.
  std::vector<std::pair<int, int>> groups;
  // For each physical card, the last digit of the GUID of each NIC on the card. The key is the part
  // of the GUID that the card's NICs share.
  std::map<std::string, std::string> halves;
};

Survey survey(const Options& options) {
  const Machine machine(options);
  hwloc_topology_t topology = nullptr;
  hwloc_topology_init(&topology);
  hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_ALL);
  EXPECT_EQ(hwloc_topology_set_xml(topology, machine.environment().at("HWLOC_XMLFILE").c_str()), 0);
  EXPECT_EQ(hwloc_topology_load(topology), 0);
  Survey seen{hwloc_obj_get_info_by_name(hwloc_get_root_obj(topology), "DMIProductName")};
  hwloc_obj_t last_bridge = nullptr;
  for (hwloc_obj_t device = nullptr; (device = hwloc_get_next_pcidev(topology, device));) {
    hwloc_obj_t bridge = device;
    while (bridge->parent->type == HWLOC_OBJ_BRIDGE) bridge = bridge->parent;
    if (std::exchange(last_bridge, bridge) != bridge) seen.groups.emplace_back();
    if (device->attr->pcidev.vendor_id == 0x10de) {
      ++seen.groups.back().second;
    } else {
      ++seen.groups.back().first;
      const std::string guid = hwloc_obj_get_info_by_name(device->io_first_child, "NodeGUID");
      seen.halves[guid.substr(0, guid.size() - 2)] += guid.back();
    }
  }
  hwloc_topology_destroy(topology);
  return seen;
}

TEST(Topology, MatchesEachInstanceTypeAndScalesWithTheNicCount) {
  const auto groups = [](int count, int nics, int gpus) {
    return std::vector(count, std::pair(nics, gpus));
  };
  EXPECT_EQ(survey({"--profile", "g5"}).groups, groups(1, 1, 8));
  EXPECT_EQ(survey({"--profile", "p4d"}).groups, groups(4, 1, 2));
  EXPECT_EQ(survey({"--profile", " P5EN\r"}).groups, groups(4, 4, 2));
  EXPECT_EQ(survey({"--profile", "p6-b200"}).groups, groups(4, 2, 2));
  EXPECT_EQ(survey({"--nics", "4"}).groups, groups(1, 4, 1));
  EXPECT_EQ(survey({"--nics", "8", "--gpus", "0"}).groups, groups(2, 4, 0));
  EXPECT_EQ(survey({"--nics=1", "--instance", "<a & \"b\">"}).instance, "<a & \"b\">");

  const Survey p5 = survey({});
  EXPECT_EQ(p5.instance, "p5.48xlarge");
  EXPECT_EQ(p5.groups, groups(8, 4, 1));
  for (const auto& [card, halves] : p5.halves) EXPECT_TRUE(halves == "01" || halves == "10");
}

// NCCL finds a PCI device as /sys/class/pci_bus/BUS/../../ADDRESS, reads the files listed in this
// test, and does the same for the bridges above the device. Tests with real NCCL bind-mount only
// the emulated class/pci_bus over the real sysfs, so the links in that folder must be absolute
// paths into the emulated tree.
TEST(Topology, EveryFileThatNcclReadsIsReachableFromThePciBusClass) {
  namespace fs = std::filesystem;
  for (const auto& [profile, devices] : {std::pair{"p4d", 12}, {"p5", 96}, {"p5en", 56}}) {
    SCOPED_TRACE(profile);
    const Machine machine({"--profile", profile});
    const fs::path sys = machine.environment().at("SYSFS_PATH");
    int seen = 0;
    for (const fs::path& listed : fs::directory_iterator(sys / "bus/pci/devices")) {
      const std::string address = listed.filename();
      const fs::path bus = fs::read_symlink(sys / "class/pci_bus" / address.substr(0, 7));
      ASSERT_TRUE(bus.is_absolute()) << bus;
      const fs::path device = fs::canonical(bus / "../.." / address);
      EXPECT_EQ(device, fs::canonical(listed));
      EXPECT_TRUE(fs::exists(device / "subsystem") &&
                  fs::canonical(device / "subsystem") == fs::canonical(sys / "bus/pci"))
          << device;
      for (const char* file : {"class", "vendor", "device", "subsystem_vendor", "subsystem_device",
                               "max_link_speed", "max_link_width", "numa_node"}) {
        EXPECT_TRUE(fs::is_regular_file(device / file)) << device / file;
      }
      ++seen;
    }
    EXPECT_EQ(seen, devices);
  }
}

struct Output {
  int status;
  std::string text;
};

// Runs shell commands with tests/efa on the PATH, so that they can call `run` and `control`.
Output shell(const std::string& commands) {
  std::FILE* pipe = popen(("PATH=$EFA_SOURCE_FOLDER:$PATH; exec 2>&1; " + commands).c_str(), "r");
  if (pipe == nullptr) return {-1};
  std::string text;
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) text += static_cast<char>(c);
  return {pclose(pipe), std::string(weft::trim(text))};
}

TEST(Run, ForwardsExitStatusAndSignalsAndRemovesTheMachine) {
  const Output exited = shell("run --nics 1 -- sh -c 'echo $EFA_EMULATOR_MACHINE; exit 3'");
  EXPECT_EQ(WEXITSTATUS(exited.status), 3);
  const Output killed =
      shell("exec run --nics 1 -- sh -c 'echo $EFA_EMULATOR_MACHINE; kill $PPID; exec sleep 60'");
  EXPECT_TRUE(WIFSIGNALED(killed.status) && WTERMSIG(killed.status) == SIGTERM);
  const Output abandoned = shell(
      "exec run --nics 1 -- sh -c 'echo $EFA_EMULATOR_MACHINE; kill -9 $PPID; exec sleep 60'");
  const Machine next({"--nics=1"});
  for (const Output& output : {exited, killed, abandoned}) {
    EXPECT_TRUE(output.text.starts_with("/dev/shm/")) << output.text;
    EXPECT_FALSE(std::filesystem::exists(output.text));
  }
}

TEST(Run, AHiddenGpuIsNotListedAndHasNoDeviceFile) {
  EXPECT_EQ(shell("run --profile p4d --nics 1 --hide-gpus 0 -- printenv EFA_EMULATOR_GPUS").text,
            "0000:10:17.0");
  EXPECT_EQ(shell("run --profile p4d --nics 1 --hide-gpus 0 -- sh -c 'ls $SYSFS_PATH/../dev'").text,
            "nvidia1");
}

TEST(Commands, ABadArgumentIsNamedWithTheValuesAllowed) {
  for (const auto& [command, said] :
       {std::pair{"run --profile p7 -- true", "p5en"},
        {"run --nics 0 -- true", "from 1 to 64"},
        {"run --nics -- true", "--nics"},
        {"run --writes no -- true", "no option --writes"},
        {"run --hide-nics 3-1 -- true", "0,4-7"},
        {"run --nics 1", "give a command"},
        {"run --build / -- true", "make emulator"},
        {"run --libfabric / -- true", "libfabric.so.1"},
        {"control fail 1", "0 to 0"},
        {"control slow 0 fast", "megabits"},
        {"control stall-admin 0 30s", "in seconds"},
        {"control stall-admin 0 -1", "in seconds"},
        {"control limit --nics 2", "not a limit"},
        {"EFA_EMULATOR_MACHINE= control counters", "tests/efa/run"}}) {
    const Output output = shell(command);
    EXPECT_EQ(WEXITSTATUS(output.status), 125) << command;
    EXPECT_NE(output.text.find(said), std::string::npos) << output.text;
  }
}

TEST(Control, AppliesFaultsAndLimitsToTheRunningMachine) {
  on({"--nics=2"}, [](const Machine& machine) {
    const Mapping state = open_state(weft::environment(kMachineVariable));
    EXPECT_EQ(
        shell("control fail 0 && control slow all 5 && control cut-off " + machine.nic_name(1))
            .status,
        0);
    EXPECT_TRUE(state->nic(0).health == Health::failed && state->nic(1).health == Health::cut_off);
    EXPECT_EQ(shell("control stall-admin all 0.25 && control refuse-addresses all").status, 0);
    EXPECT_EQ(shell("control restore 1").status, 0);
    const AdminQueue &sick = state->nic(0).admin, &restored = state->nic(1).admin;
    EXPECT_TRUE(sick.current_stall != 0 && sick.timeout_ms == 250 && sick.refuses_addresses);
    EXPECT_TRUE(restored.current_stall == 0 && !restored.refuses_addresses);
    EXPECT_TRUE(state->nic(0).megabits == 5 && state->nic(1).megabits == 0);
    EXPECT_EQ(shell("control limit --memlock 64K && bash -c 'ulimit -l'").text, "64");
    state->nic(1).count(kWrites, 12);
    EXPECT_EQ(shell("control counters 1 | awk '{ print $6 }'").text, "writes\n12");
  });
}

}  // namespace
}  // namespace efa::test
