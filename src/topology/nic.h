// The description of a NIC from which devices are planned. ofi::discover fills it in for the real
// NICs. `weft topo` and the tests also make descriptions for machines that are not at hand.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

struct fi_info;

namespace weft::topology {

// How Weft is to use a NIC, and what the NIC can do when it is used in that way.
struct NicMode {
  bool tagged = false;                // Data travels in tagged messages, not in remote writes.
  bool direct = false;                // The NIC is driven by EFA's efa-direct fabric.
  bool writes_take_receives = false;  // Each write with an immediate consumes a posted receive.
  bool reaches_gpu = false;           // The NIC can read and write GPU memory.
  bool can_retransmit = false;        // A transfer that a fault cuts short can be retransmitted.
  // `native_reads`, `native_writes` and `lines_in_order` are found by querying an open EFA
  // endpoint, and are false on other NICs.
  bool native_reads = false;   // RDMA reads are done by the NIC, not emulated by the provider.
  bool native_writes = false;  // RDMA writes are done by the NIC, not emulated by the provider.
  // The bytes of each 128-byte line land in order, as NCCL's LL128 protocol needs.
  bool lines_in_order = false;
  // Whether EFA's queue pairs take a write with an immediate without a posted receive. Both ends of
  // a write must agree. It is empty if there are no native writes, or libfabric does not tell.
  std::optional<bool> unsolicited_writes{};
};

struct Nic {
  std::string name;  // The libfabric domain's name, which on TCP is the interface's name.
  std::string provider;
  // The provider and the IP version, as in "tcp4". Two NICs can talk only if their families match.
  std::string family;
  std::string device;       // The kernel's name for the NIC.
  std::string pci_address;  // As in 0000:4f:00.0, or empty if libfabric does not give one.
  int speed = 0;            // In Mbit/s, or 0 if libfabric does not give one.
  std::size_t max_message = 0;
  bool over_ip = false;  // True for a network interface that is used through sockets.
  bool loopback = false;
  // True for an interface that other hosts probably cannot reach, by its kind or by its address.
  bool host_only = false;
  // True in the copy of this Nic that another device has borrowed as its standby rail, for
  // failover.
  bool standby = false;
  // How many of the device's rails Weft has put on this interface, each to be a TCP flow of its
  // own. It stays 1 where WEFT_RAILS repeats a name.
  unsigned flows = 1;
  NicMode mode{};
  // libfabric's description of the NIC, from which the ofi module opens it. The topology module
  // only copies this pointer. It is null in a Nic that did not come from libfabric.
  std::shared_ptr<fi_info> info;

  bool efa() const { return provider == "efa"; }
};

// Returns the NICs that `rails` are on, each once, in the order of their first rails.
inline std::vector<Nic> distinct_nics(std::span<const Nic> rails) {
  std::vector<Nic> nics;
  for (const Nic& rail : rails) {
    if (std::ranges::count(nics, rail.name, &Nic::name) == 0) nics.push_back(rail);
  }
  return nics;
}

// The NICs that a machine has to offer.
struct Discovery {
  // One Nic for each libfabric domain. Those of the provider that Weft prefers come first.
  std::vector<Nic> nics;
  bool provider_named = false;  // True if FI_PROVIDER names the providers to use.
};

}  // namespace weft::topology
