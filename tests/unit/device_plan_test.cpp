// Tests the choice of TCP interfaces, and the parsing of libfabric's and NCCL's variables.
#include "topology/device_plan.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>

#include "common/error.h"
#include "ofi/startup.h"
#include "plugin/protocol_routes.h"
#include "topology/interfaces.h"

namespace weft::topology {
namespace {

using plugin::enabled_protocols;
using plugin::EnabledProtocols;
using plugin::NcclRelease;
using plugin::NcclReleases;
using plugin::open_routes;
using plugin::Ordering;
using plugin::ProtocolRoute;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

struct Machine {
  explicit Machine(std::initializer_list<std::string> interfaces) {
    for (const std::string& name : interfaces) {
      found.nics.push_back({.name = name,
                            .provider = "tcp",
                            .family = name == "six0" ? "tcp6" : "tcp4",
                            .over_ip = true,
                            .loopback = name == "lo",
                            .host_only = name == "docker0"});
    }
  }

  std::vector<std::string> devices(std::string_view filter = "",
                                   const RailGroups& groups = {}) const {
    std::vector<std::string> names;
    for (const DevicePlan& plan : plan_devices(found, host, groups, filter)) {
      names.push_back(plan.facts.name);
    }
    return names;
  }

  Discovery found;
  topology::Host host;
};

TEST(DevicePlan, LoopbackIsUsedOnlyWhenNamedOrAlone) {
  const Machine machine{"eth0", "eth1", "lo"};
  EXPECT_THAT(machine.devices(), ElementsAre("eth0", "eth1"));
  EXPECT_THAT(machine.devices("^eth0"), ElementsAre("eth1"));
  EXPECT_THAT(machine.devices("lo,eth1"), ElementsAre("eth1", "lo"));
  EXPECT_THAT(machine.devices("^eth"), ElementsAre("lo"));
  EXPECT_THAT(Machine{"lo"}.devices(), ElementsAre("lo"));
}

TEST(DevicePlan, NcclSocketIfnameSelectsInterfacesAsItDoesInNccl) {
  const Machine machine{"docker0", "eth1", "eth10", "ib0"};
  EXPECT_THAT(machine.devices(), ElementsAre("eth1", "eth10", "ib0"));
  EXPECT_THAT(machine.devices("eth1"), ElementsAre("eth1", "eth10"));
  EXPECT_THAT(machine.devices("=eth1, ib0:5000,"), ElementsAre("eth1", "ib0"));
  EXPECT_THAT(machine.devices("^ib"), ElementsAre("eth1", "eth10"));
  EXPECT_THAT(machine.devices("docker"), ElementsAre("docker0"));
  EXPECT_THAT(machine.devices("^=eth1,docker0"), ElementsAre("eth10", "ib0"));
  EXPECT_THAT([&] { machine.devices("ens"); },
              ThrowsMessage<SetupError>(HasSubstr("docker0, eth1, eth10, ib0")));
}

TEST(Interfaces, ThoseThatLeadOnlyIntoThisHostAreToldFromThoseThatLeadOut) {
  const std::vector<Interface> node{{"ens5", 1, "", 0, false, true, true},
                                    {"ens6", 2},
                                    {"ens7", 3, "", 4},
                                    {"br0", 4, "bridge"},
                                    {"bond0", 5, "bond"},
                                    {"ens6.100", 6, "vlan"},
                                    {"br-1f2e", 7, "bridge"},
                                    {"veth12", 8, "veth", 7},
                                    {"ipvs0", 9, "dummy"},
                                    {"tailscale0", 10, "tun"},
                                    {"ens8", 11, "", 0, false, false}};
  EXPECT_THAT(host_only_interfaces(node),
              ElementsAre("br-1f2e", "ens8", "ipvs0", "tailscale0", "veth12"));
  const std::vector<Interface> pod{
      {"lo", 1, "", 0, true}, {"eth0", 2, "veth"}, {"net1", 3, "macvlan"}, {"cni0", 4, "veth"}};
  EXPECT_THAT(host_only_interfaces(pod), ElementsAre("cni0"));
}

TEST(DevicePlan, TcpIsUsedOnAHostWithRdmaNicsOnlyWhenAskedFor) {
  Machine machine{"eth0"};
  machine.host.rdma_nics = {"mlx5_0"};
  EXPECT_THAT([&] { machine.devices("eth0"); }, ThrowsMessage<SetupError>(HasSubstr("mlx5_0")));
  EXPECT_THAT(machine.devices("", {{"eth0"}}), ElementsAre("eth0"));
  machine.found.provider_named = true;
  EXPECT_THAT(machine.devices(), ElementsAre("eth0"));
}

TEST(DevicePlan, DevicesFromWeftRailsGetDistinctNamesAndBadGroupsAreRefused) {
  const Machine machine{"a", "b", "six0"};
  EXPECT_THAT(machine.devices("b", {{"a", "b"}, {"a"}, {"a"}}), ElementsAre("a+b", "a", "a#2"));
  EXPECT_THAT([&] { machine.devices("", {{"c"}}); }, ThrowsMessage<SetupError>(HasSubstr("\"c\"")));
  EXPECT_THAT(([&] { machine.devices("", {{"a", "six0"}}); }),
              ThrowsMessage<SetupError>(HasSubstr("tcp6")));
}

std::string rails_of(const DevicePlan& plan) {
  std::string names;
  for (const Nic& rail : plan.rails) names += rail.name;
  return names;
}

TEST(DevicePlan, AnInterfaceOnEc2HasFourRailsButKeepsItsNameAndSpeed) {
  Machine machine{"a", "lo"};
  const DevicePlan elsewhere = plan_devices(machine.found, machine.host, {}, "").at(0);
  EXPECT_EQ(rails_of(elsewhere), "a");
  machine.host.on_ec2 = true;
  const std::vector<DevicePlan> plans = plan_devices(machine.found, machine.host, {}, "a,lo");
  EXPECT_EQ(rails_of(plans.at(0)), "aaaa");
  EXPECT_EQ(describe_rails(plans[0]), "4 rails on 1 NIC");
  EXPECT_EQ(plans[0].facts.name, "a");
  EXPECT_EQ(plans[0].facts.speed, elsewhere.facts.speed);
  EXPECT_EQ(rails_of(plans.at(1)), "lo");
}

TEST(DevicePlan, WeftRailsChoosesTheNumberOfFlowsOnEc2) {
  Machine machine{"a", "b"};
  machine.host.on_ec2 = true;
  const auto plans = plan_devices(machine.found, machine.host, {{"a"}, {"b", "b"}}, "");
  EXPECT_EQ(rails_of(plans.at(0)), "a");
  EXPECT_EQ(rails_of(plans.at(1)), "bb");
  EXPECT_EQ(plans[1].facts.speed, plans[0].facts.speed);
  EXPECT_EQ(rails_of(fuse_devices(plans, std::array{0, 1}, machine.host)), "abb");
}

TEST(DevicePlan, InterfacesThatAreFusedOnEc2TakeTurnsOnAtMostEightRails) {
  Machine machine{"a", "b", "c"};
  machine.host.on_ec2 = true;
  const std::vector<DevicePlan> plans = plan_devices(machine.found, machine.host, {}, "");
  EXPECT_EQ(rails_of(fuse_devices(plans, std::array{1}, machine.host)), "bbbb");
  EXPECT_EQ(rails_of(fuse_devices(plans, std::array{0, 1}, machine.host)), "abababab");
  const DevicePlan all = fuse_devices(plans, std::array{0, 1, 2}, machine.host);
  EXPECT_EQ(rails_of(all), "abcabc");
  EXPECT_EQ(all.facts.name, "a+b+c");
  EXPECT_EQ(all.facts.speed, 3 * plans[0].facts.speed);
}

TEST(ProviderFilter, EitherNameOfTcpMeansBoth) {
  for (const char* text : {"tcp", "NET", "efa, tcp", "tcp;ofi_rxm"}) {
    const ofi::ProviderFilter filter(text);
    EXPECT_TRUE(filter.names("tcp") && filter.names("net")) << text;
    EXPECT_FALSE(filter.allows("verbs")) << text;
  }
}

TEST(ProviderFilter, ExcludingOthersIsNotAskingForTcp) {
  const ofi::ProviderFilter filter("^efa");
  EXPECT_TRUE(filter.allows("tcp"));
  EXPECT_FALSE(filter.allows("efa") || filter.names_any());
  EXPECT_EQ(ofi::ProviderFilter("^tcp").for_libfabric(), "^tcp,net");
}

TEST(NcclProto, IsParsedAsEachReleaseOfNcclParsesIt) {
  constexpr EnabledProtocols kNone, kSimple{.simple = true}, kLl128{.ll128_forced = true};
  constexpr EnabledProtocols kDefault{.ll = true, .ll128_by_default = true, .simple = true};
  constexpr EnabledProtocols kAll{.ll = true, .ll128_forced = true, .simple = true};
  constexpr EnabledProtocols kAllButLl{.ll128_forced = true, .simple = true};
  struct Case {
    std::optional<std::string> text;
    EnabledProtocols up_to_2p23, from_2p24;
  };
  for (const Case& one : {Case{std::nullopt, kDefault, kDefault},
                          {"", kNone, kDefault},
                          {"sImple,", kSimple, kSimple},
                          {"^", kAll, kAll},
                          {"^LL", kAllButLl, kAllButLl},
                          {"^LL, LL128", kAllButLl, kAllButLl},
                          {"^ll,ll128", kSimple, kSimple},
                          {"allreduce:Simple", kNone, kDefault},
                          {"Simple;allreduce:^LL,LL128", kLl128, kSimple},
                          {"^LL,LL128;reduce:Simple", kAllButLl, kSimple},
                          {"Simple;reduce:LL;Reduce:Simple;", kNone, kSimple},
                          {"broadcast:Simple;reduce:Simple;allgather:Simple;reducescatter:Simple;"
                           "allreduce:Simple",
                           kNone, kSimple}}) {
    SCOPED_TRACE(one.text.value_or("unset"));
    EXPECT_EQ(enabled_protocols(one.text, {20, 23}), one.up_to_2p23);
    EXPECT_EQ(enabled_protocols(one.text, {24, 30}), one.from_2p24);
  }
}

TEST(NcclAlgo, LeavingOutRingAllowsLl128OnlyInReleasesThatMayFallBackToRings) {
  setenv("NCCL_ALGO", "Tree", 1);
  const auto is_route = [](int net_version, int version) {
    const NcclReleases nccl = NcclRelease::of(net_version, version).possible;
    return std::ranges::count(open_routes(nccl), Ordering::lines, &ProtocolRoute::needs) > 0;
  };
  EXPECT_FALSE(is_route(6, 0));
  EXPECT_TRUE(is_route(7, 0));
  EXPECT_TRUE(is_route(8, 0));
  EXPECT_TRUE(is_route(8, 22105));
  EXPECT_FALSE(is_route(8, 22203));
  EXPECT_FALSE(is_route(9, 0));
  unsetenv("NCCL_ALGO");
}

TEST(NcclRelease, SuitsStandingGrantsOnlyIfItIsKnownToHaveBeenChecked) {
  const auto suits = [](int net_version, int version) {
    return NcclRelease::of(net_version, version).suits_standing_grants;
  };
  for (int net_version = 6; net_version <= 12; ++net_version)
    EXPECT_EQ(suits(net_version, 0), net_version >= 9 && net_version <= 11) << net_version;
  EXPECT_TRUE(suits(9, 22403));
  EXPECT_TRUE(suits(10, 22703));
  EXPECT_TRUE(suits(12, 23007));
  EXPECT_FALSE(suits(8, 22304));
  EXPECT_FALSE(suits(8, 23007));
  EXPECT_FALSE(suits(11, 22908));
  EXPECT_FALSE(suits(12, 23008));
  EXPECT_FALSE(suits(11, 23100));
  EXPECT_FALSE(suits(12, 32403));
}

TEST(StartupEnvironment, RestoresLibfabricsVariablesWhenDestroyed) {
  setenv("FI_PROVIDER", "tcp", 1);
  unsetenv("FI_TCP_STAGING_SBUF_SIZE");
  unsetenv("FI_EFA_USE_HUGE_PAGE");
  {
    const ofi::StartupEnvironment prepared(ofi::ProviderFilter("tcp"));
    EXPECT_STREQ(getenv("FI_PROVIDER"), "tcp,net");
    EXPECT_STREQ(getenv("FI_TCP_STAGING_SBUF_SIZE"), "0");
    EXPECT_STREQ(getenv("FI_EFA_USE_HUGE_PAGE"), "0");
  }
  EXPECT_STREQ(getenv("FI_PROVIDER"), "tcp");
  EXPECT_EQ(getenv("FI_TCP_STAGING_SBUF_SIZE"), nullptr);
}

TEST(DevicePlan, WarnsWhenAnInstanceTypeWithEfaHasOnlyTcp) {
  unsetenv("FI_PROVIDER");
  std::vector<DevicePlan> plans{{.rails = {{.over_ip = true}}}};
  EXPECT_THAT(missing_efa_warning(plans, {.product = "p5.48xlarge"}), testing::HasSubstr("no EFA"));
  EXPECT_EQ(missing_efa_warning(plans, {.product = "t3.micro"}), "");
  EXPECT_EQ(missing_efa_warning(plans, {.product = "g6.xlarge"}), "");
  EXPECT_THAT(missing_efa_warning(plans, {.product = "p7.48xlarge"}), testing::HasSubstr("no EFA"));
  plans.front().chosen_by_user = true;
  EXPECT_EQ(missing_efa_warning(plans, {.product = "p5.48xlarge"}), "");
}

}  // namespace
}  // namespace weft::topology
