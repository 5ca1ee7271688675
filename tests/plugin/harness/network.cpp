// Builds a job's network from namespaces and veth pairs, or from an emulated EFA machine, and
// injects faults into it.
#include "plugin/harness/network.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <system_error>

#include "plugin/harness/process.h"

namespace weft::test {
namespace {

std::optional<std::string> isolation_failure = "Network::prepare was not called";

void require(bool ok, const char* call) {
  if (!ok) throw std::system_error(errno, std::generic_category(), call);
}

// Runs shell commands that configure the network, and stops at the first that fails. The sbin
// folders are added to PATH because ip and tc may be there, and ordinary users often lack them.
Output administer(const std::string& commands) {
  return shell("set -e; PATH=$PATH:/usr/sbin:/sbin; " + commands);
}

void move_to_new_namespace() {
  require(unshare(CLONE_NEWNET) == 0, "unshare(CLONE_NEWNET)");
  const int control = socket(AF_INET, SOCK_DGRAM, 0);
  ifreq request{};
  std::strcpy(request.ifr_name, "lo");
  request.ifr_flags = IFF_UP;
  require(control >= 0 && ioctl(control, SIOCSIFFLAGS, &request) == 0, "raising lo");
  close(control);
}

void configure(int network_namespace, const std::string& commands) {
  require(setns(network_namespace, CLONE_NEWNET) == 0, "setns");
  const Output output = administer(commands);
  if (!output.ok) throw std::runtime_error(commands + " failed: " + output.text);
}

// Tries `commands` on a veth pair in a namespace that is thrown away, and returns why they failed,
// if they did.
std::optional<std::string> why_refused(const std::string& commands) {
  move_to_new_namespace();
  const Output output = administer("ip link add near type veth peer name far; " + commands);
  if (output.ok) return std::nullopt;
  return "veth rails need iproute2 and the kernel's veth and tbf: " + output.text;
}

std::string shaping(const std::string& interface, int megabits) {
  return "tc qdisc replace dev " + interface + " root tbf burst 128k latency 50ms rate " +
         std::to_string(megabits) + "mbit;";
}

std::string address(int rail, int side) {
  return "10.77." + std::to_string(rail) + "." + std::to_string(side + 1);
}

// Returns a command that sends one side's Ethernet frames to a wrong MAC address, so that the far
// end drops them silently. Dropping them in the sender's queue would not be silent, because the
// kernel reports such drops to TCP.
std::string misdirection(const Host& host, int rail, int from_side) {
  return "ip neighbour replace " + address(rail, 1 - from_side) + " dev " + host.rails.at(rail) +
         " lladdr 02:00:00:00:00:00 nud permanent;";
}

void configure_side(const Host& host, int side, const std::string& commands) {
  if (host.namespaces[0] == host.namespaces[1]) throw std::logic_error("loopback has no faults");
  configure(host.namespaces.at(side), commands);
  require(setns(host.namespaces.at(host.side), CLONE_NEWNET) == 0, "setns");
}

}  // namespace

std::string Host::device(int count, int first) const {
  std::string names;
  for (int i = 0; i < count; ++i) names += (i > 0 ? "," : "") + rails.at(first + i);
  return names;
}

std::uint64_t Host::bytes_carried(int rail) const {
  if (machine != nullptr) {
    const efa::Counters counters = machine->counters(first_nic + rail);
    return counters.bytes_sent + counters.bytes_received;
  }
  std::ifstream table("/proc/self/net/dev");
  for (std::string line; std::getline(table, line);) {
    std::istringstream fields(line);
    std::string name;
    std::getline(fields >> std::ws, name, ':');
    if (name != rails.at(rail)) continue;
    std::uint64_t columns[9] = {};
    for (std::uint64_t& column : columns) fields >> column;
    return columns[0] + columns[8];
  }
  throw std::runtime_error("no counters for " + rails.at(rail));
}

std::int64_t Host::endpoints() const {
  if (machine == nullptr) return usage().descriptors;
  std::uint64_t total = 0;
  for (int i = 0; i < std::ssize(rails); ++i) total += machine->counters(first_nic + i).queue_pairs;
  return static_cast<std::int64_t>(total);
}

void Host::inflict(Outage outage, int rail) const {
  if (machine != nullptr) {
    outage == Outage::down ? machine->fail(first_nic + rail) : machine->cut_off(first_nic + rail);
  } else if (outage == Outage::down) {
    configure_side(*this, side, "ip link set " + rails.at(rail) + " down");
  } else {
    for (const int from : {side, 1 - side}) {
      if (outage == (from == side ? Outage::inward_black_hole : Outage::outward_black_hole))
        continue;
      configure_side(*this, from, misdirection(*this, rail, from));
    }
  }
}

void Host::slow(int rail, int to_megabits) const {
  if (machine != nullptr) return machine->slow(first_nic + rail, to_megabits);
  for (const int end : {0, 1}) configure_side(*this, end, shaping(rails.at(rail), to_megabits));
}

void Host::drop_large_frames(int rail) const {
  // tbf drops any frame that is larger than its bucket.
  configure_side(
      *this, side,
      "tc qdisc replace dev " + rails.at(rail) + " root tbf burst 1400 latency 50ms rate 100mbit");
}

void Host::restore(int rail) const {
  if (machine != nullptr) {
    machine->restore(first_nic + rail);
    return machine->slow(first_nic + rail, megabits);
  }
  const std::string& name = rails.at(rail);
  const std::string commands =
      "ip link set " + name + " up; ip neighbour flush nud all dev " + name + ";" +
      (megabits > 0 ? shaping(name, megabits) : "tc qdisc delete dev " + name + " root || true");
  for (const int end : {side, 1 - side}) configure_side(*this, end, commands);
}

void Host::shorten_retries() const {
  if (machine != nullptr) return machine->limit({"--timeout-ms=50"});
  configure_side(*this, side, "echo 1 >/proc/sys/net/ipv4/tcp_retries2");
}

void Network::prepare() {
  // A caller that has made a network namespace sets ALREADY_ISOLATED, and the tests stay in it.
  // Nsight Systems needs that, since it reaches its agent through the namespace that it started in.
  if (std::getenv("ALREADY_ISOLATED")) {
    isolation_failure = "the caller has made the network namespace";
    return;
  }
  const uid_t user = geteuid();
  const gid_t group = getegid();
  // Root needs no user namespace, so only a failure to make the network namespace counts.
  if (unshare(CLONE_NEWUSER) == 0) {
    std::ofstream("/proc/self/setgroups") << "deny";
    std::ofstream("/proc/self/uid_map") << "0 " << user << " 1";
    std::ofstream("/proc/self/gid_map") << "0 " << group << " 1";
  }
  if (unshare(CLONE_NEWNET) == 0) {
    isolation_failure.reset();
  } else {
    isolation_failure = std::string("cannot make a network namespace: ") + std::strerror(errno);
  }
}

std::optional<std::string> Network::why_not_isolated() { return isolation_failure; }

std::optional<std::string> Network::why_unavailable(const Layout& layout,
                                                    const efa::Options& machine) {
  const bool emulated = efa::Machine::is_present();
  if (!machine.empty() && !emulated) return "it needs the emulated EFA device: use tests/efa/run";
  if (layout.wiring == Wiring::loopback) return std::nullopt;
  if (isolation_failure || emulated) return isolation_failure;
  static const auto plain = why_refused("");
  static const auto shaped = why_refused(shaping("near", 1));
  return layout.megabits > 0 ? shaped : plain;
}

Network::Network(const Layout& layout, const efa::Options& machine)
    : hosts_(layout.wiring == Wiring::veth ? 2 : 1) {
  for (Host& host : hosts_) {
    host.megabits = layout.megabits;
    for (int rail = 0; rail < layout.rails; ++rail) {
      host.rails.push_back(layout.wiring == Wiring::veth ? "rail" + std::to_string(rail) : "lo");
    }
    if (isolation_failure) continue;
    move_to_new_namespace();
    namespaces_.push_back(open("/proc/self/ns/net", O_RDONLY));
    require(namespaces_.back() >= 0, "opening a namespace");
  }
  if (efa::Machine::is_present()) {
    emulate(layout, machine);
  } else if (layout.wiring == Wiring::veth) {
    add_veth_pairs(layout);
  }
}

void Network::emulate(const Layout& layout, const efa::Options& machine) {
  efa::Options options = machine.empty() ? efa::Machine().options() : efa::Options{};
  options.push_back("--nics=" + std::to_string(layout.rails * hosts_.size()));
  options.insert(options.end(), machine.begin(), machine.end());
  machine_.emplace(options);
  int nic = 0;
  for (Host& host : hosts_) {
    host.machine = &*machine_;
    host.first_nic = nic;
    for (std::string& rail : host.rails) {
      if (layout.megabits > 0) machine_->slow(nic, layout.megabits);
      rail = machine_->nic_name(nic++);
    }
  }
}

Network::~Network() {
  for (const int descriptor : namespaces_) close(descriptor);
}

void Network::add_veth_pairs(const Layout& layout) {
  for (int side = 0; side < 2; ++side) {
    hosts_[side].side = side;
    hosts_[side].namespaces = {namespaces_[0], namespaces_[1]};
    std::ostringstream commands;
    for (int rail = 0; rail < layout.rails; ++rail) {
      const std::string& name = hosts_[side].rails[rail];
      if (side == 0) {
        // The two ends of the veth pair get different interface indexes, because otherwise the
        // kernel notices the carrier up to a second late.
        commands << "ip link add " << name << " index " << 100 + rail << " type veth peer name "
                 << name << " index " << 200 + rail << " netns /proc/self/fd/" << namespaces_[1]
                 << ";";
      }
      commands << "ip address add " << address(rail, side) << "/24 dev " << name << ";"
               << "ip link set " << name << " up;";
      if (layout.megabits > 0) commands << shaping(name, layout.megabits);
    }
    configure(namespaces_[side], commands.str());
  }
  // This loop waits until every veth interface is up, because libfabric does not offer an interface
  // until the kernel has noticed its carrier.
  for (const int network_namespace : namespaces_) {
    configure(network_namespace,
              "for try in $(seq 500); do ip -o link show type veth | grep -qv 'state UP' || exit 0;"
              " sleep 0.01; done; exit 1");
  }
}

const Host& Network::enter(int rank) const {
  const std::size_t index = rank % hosts_.size();
  if (!namespaces_.empty()) require(setns(namespaces_[index], CLONE_NEWNET) == 0, "setns");
  if (hosts_.size() > 1) {
    const std::string name = "host" + std::to_string(index);
    require(unshare(CLONE_NEWUTS) == 0 && sethostname(name.data(), name.size()) == 0,
            "naming a host");
  }
  if (machine_) {
    for (const auto& [name, value] : machine_->environment()) {
      setenv(name.c_str(), value.c_str(), 1);
    }
  }
  const Host& host = hosts_[index];
  setenv("WEFT_RAILS", host.device(static_cast<int>(host.rails.size())).c_str(), 1);
  return host;
}

}  // namespace weft::test
