// Checks that two ranks have made the same choices of protocol and fabric, which each rank makes
// for itself.
//
// This file also guards NCCL's LL and LL128 protocols. No connection is made while NCCL's settings
// leave a route to either protocol open (see protocol_routes.h), unless the NIC places data in the
// order that the protocol needs.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/wire/handle.h"
#include "ofi/discovery.h"
#include "plugin/protocol_routes.h"
#include "plugin/tuning.h"

namespace weft::plugin {

// How a communicator may use LL and LL128, the NCCL protocols that poll for flags inside the data.
// The default value suits RMA teams, which use neither.
struct FlagProtocols {
  // True if connections must be refused while NCCL's settings allow LL or LL128 on a NIC that
  // cannot keep their order.
  bool guarded = false;
  // True if the instance type's native writes keep 128-byte order although its NICs do not say so.
  bool instance_keeps_order = false;
  // True if WEFT_ALL_TO_ALL_LL has made NCCL use LL for small sends and receives.
  bool all_to_all_ll = false;
  EnabledProtocols enabled{};
  // The routes to LL or LL128 that were open when the communicator was made.
  std::vector<ProtocolRoute> routes{};
};

// What each rank settles for itself when NCCL makes a communicator, and must share with its peers.
struct RankChoices {
  FlagProtocols protocols{};
  Tuning tuning{};
};

// Whether the NIC places data in the order that LL needs. `instance_keeps_order` is as in
// FlagProtocols.
bool suits_ll(const ofi::Nic& nic, bool instance_keeps_order);

// Decides how a new communicator may use LL and LL128. Closes each route that is unsafe on `nic`,
// if setting a variable that the user has left unset can close it. Other unsafe routes are refused
// at connect and not at init, because after a failed init NCCL would use its own sockets, which
// keep no better order.
FlagProtocols settle_flag_protocols(const ofi::Nic& nic, bool instance_keeps_order);

// Returns this rank's choices as the bits that go into Handle::terms.
std::uint8_t terms_of(const ofi::Nic& nic, const FlagProtocols& protocols);

// Throws SetupError if a route to LL or LL128 is unsafe on `nic`, or if the terms in the peer's
// handle differ from ours. The message names the route or each difference.
void require_agreement(const ofi::Nic& nic, const FlagProtocols& protocols,
                       const wire::Handle& theirs);

}  // namespace weft::plugin
