// Builds the network on which a test's ranks run, and injects faults into it. Tests use the same
// calls whether a rail is a loopback interface, a veth pair or an emulated EFA NIC.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "efa/machine.h"

namespace weft::test {

// How a job's hosts are connected. Under tests/efa/run, each job gets a fresh emulated machine with
// the same options as the suite's, and its rails are that machine's NICs.
enum class Wiring {
  loopback,  // One host, whose rails are all its loopback interface.
  veth,      // Two hosts, joined by one veth pair and one subnet for each rail.
};

struct Layout {
  Wiring wiring = Wiring::loopback;
  int rails = 1;
  // A limit in Mb/s on the rate of each veth pair or emulated NIC, so that a test can act while a
  // transfer is part-way. 0 means no limit.
  int megabits = 0;
};

// The ways in which a rail can fail. An outward black hole drops only what this host sends, and an
// inward one only what is sent to it. An emulated NIC cannot be silent in one direction, so on the
// emulator every black hole drops both directions.
enum class Outage {
  down,        // This host is told of the failure, and its peer finds the rail silent.
  black_hole,  // Nothing passes, and neither end is told.
  outward_black_hole,
  inward_black_hole,
};

// One host of a job, as a rank on that host sees it.
struct Host {
  std::vector<std::string> rails;
  // The emulated machine, with its controls and counters. It is null on TCP.
  const efa::Machine* machine = nullptr;
  int first_nic = 0;                // On the emulator, rail i is NIC first_nic + i.
  int side = 0;                     // Which end of the veth pairs this host has, 0 or 1.
  std::array<int, 2> namespaces{};  // Descriptors of both hosts' network namespaces, by side.
  int megabits = 0;

  // Returns the WEFT_RAILS text for one device that has `count` rails, starting at `first`.
  std::string device(int count, int first = 0) const;
  // Returns how many bytes the rail has sent and received, as counted by the kernel or the emulator
  // and not by the plugin. Call this function from a rank on this host.
  std::uint64_t bytes_carried(int rail) const;
  // Returns a number that rises with each open endpoint: this process's descriptors on TCP, or the
  // host's queue pairs on the emulator.
  std::int64_t endpoints() const;

  // The functions that make and undo faults need Wiring::veth. Call them from a rank on this host.
  void inflict(Outage outage, int rail) const;
  void slow(int rail, int to_megabits) const;  // The limit applies in both directions.
  // Drops this host's full-sized frames and lets smaller ones pass, as a path with too low an MTU
  // does. It works only on TCP.
  void drop_large_frames(int rail) const;
  void restore(int rail) const;  // Undoes all three.
  // Makes TCP or the emulated NIC give up on an unreachable peer, and report an error, within a
  // second. By default TCP keeps retrying for 15 minutes.
  void shorten_retries() const;
};

class Network {
 public:
  // Moves the process to a new user namespace, in which it may make network namespaces, and to a
  // new network namespace. Call this function before a second thread starts, because the kernel
  // refuses a new user namespace after that.
  static void prepare();
  // Returns the reason why ranks see the machine's own interfaces, or nothing if they are isolated.
  static std::optional<std::string> why_not_isolated();
  // Returns the reason why this network cannot be made here, or nothing if it can.
  static std::optional<std::string> why_unavailable(const Layout& layout,
                                                    const efa::Options& machine);

  Network(const Layout& layout, const efa::Options& machine);  // Throws std::runtime_error.
  Network(const Network&) = delete;
  ~Network();

  // Moves the calling process to the rank's host and points the plugin at all its rails.
  const Host& enter(int rank) const;

 private:
  void add_veth_pairs(const Layout& layout);
  void emulate(const Layout& layout, const efa::Options& machine);

  std::optional<efa::Machine> machine_;
  std::vector<Host> hosts_;
  std::vector<int> namespaces_;
};

}  // namespace weft::test
