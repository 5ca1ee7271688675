// What ranks must have in common beyond their network, and that each decides for itself. One rule
// guards NCCL's LL and LL128: no connection is made while a route to either is open, unless the NIC
// places data in the order that the protocol needs.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/wire/handle.h"
#include "ofi/discovery.h"
#include "plugin/protocol_routes.h"

namespace weft::plugin {

// How a communicator may use NCCL's protocols that poll flags inside the data. The default is for
// one-sided groups, which carry neither.
struct FlagProtocols {
  bool guarded = false;
  bool instance_keeps_order = false;  // For native writes, though its NICs do not say so.
  EnabledProtocols enabled{};
  std::vector<ProtocolRoute> routes{};  // Those that were open when the communicator was made.
};

// For a new communicator. Closes each route that is unsafe on `nic` if a variable that the user has
// left unset can close it. The rest are refused at connect, because after a failed init NCCL would
// use its own sockets, which keep no better order.
FlagProtocols settle_flag_protocols(const ofi::Nic& nic, bool instance_keeps_order);

// For a handle.
std::uint8_t terms_of(const ofi::Nic& nic, const FlagProtocols& protocols);

// Throws SetupError, naming a route that is unsafe on `nic`, or else each difference from the peer.
void require_agreement(const ofi::Nic& nic, const FlagProtocols& protocols,
                       const wire::Handle& theirs);

}  // namespace weft::plugin
