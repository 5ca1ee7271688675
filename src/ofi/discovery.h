// Finds the libfabric domains that can carry Weft's protocols.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/settings/settings.h"

struct fi_info;

namespace weft::ofi {

// How a NIC is to be used.
struct Mode {
  bool tagged = false;
  bool direct = false;                // EFA's efa-direct fabric.
  bool writes_take_receives = false;  // Each write with an immediate uses up a posted receive.
  bool reaches_gpu = false;
  bool recovers = false;  // As engine::Capabilities has it.
  // Found by asking the device.
  bool native_reads = false;
  bool native_writes = false;
  bool lines_in_order = false;  // The bytes of each 128-byte line land in order.

  std::uint64_t access() const;  // As libfabric's flags.
};

struct Nic {
  std::string name;  // The domain's; on TCP, the interface's.
  std::string provider;
  std::string family;       // Ends can talk only if theirs are equal.
  std::string device;       // The kernel's name for it.
  std::string pci_address;  // As in 0000:4f:00.0; empty if libfabric does not say.
  int speed = 0;            // Mbit/s; 0 if libfabric does not say.
  std::size_t max_message = 0;
  bool over_ip = false;
  bool loopback = false;
  bool standby = false;  // Another device's, which this one has borrowed.
  Mode mode{};
  std::shared_ptr<fi_info> info;

  bool efa() const { return provider == "efa"; }
};

struct Discovery {
  std::vector<Nic> nics;        // One for each domain; the preferred provider's first.
  bool provider_named = false;  // FI_PROVIDER lists what to use.
};

// Lists the usable NICs, and chooses how to use each. Throws SetupError if there is none.
Discovery discover(const Settings& settings = {});

// Whether Weft's own tests run on this NIC's provider.
bool tested(const Nic& nic);

std::string library_version();

}  // namespace weft::ofi
