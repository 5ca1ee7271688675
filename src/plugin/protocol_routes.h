// Finds the routes to NCCL's LL and LL128 protocols. A route is a combination of NCCL's settings
// that lets it use one of the two over the network. Both protocols trust data as soon as a flag
// inside the data is visible, so they depend on the order in which bytes land.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plugin/nccl_release.h"

namespace weft::plugin {

// The largest unit of data that a NIC places in order. LL needs each 8-byte word to land whole, and
// LL128 each 128-byte line.
enum class Ordering : std::uint8_t { none, words, lines };

// The protocols that NCCL_PROTO enables for at least one collective.
struct EnabledProtocols {
  bool ll = false;
  bool ll128_forced = false;      // NCCL may use LL128 whatever the hardware.
  bool ll128_by_default = false;  // NCCL may use LL128 where its graph has GPUDirect.
  bool simple = false;

  bool operator==(const EnabledProtocols&) const = default;
};

EnabledProtocols enabled_protocols(const std::optional<std::string>& nccl_proto, NcclReleases nccl);

// Returns a text that is the same for any two settings of NCCL_ALGO and NCCL_PROTO that enable the
// same choices for every collective. LL128 is left out, since whether it counts depends on the NIC.
std::string enabled_choices(NcclReleases nccl);

struct ProtocolRoute {
  // A variable that the user has left unset, and a value for it that closes the route.
  struct Fix {
    const char *variable, *value;
  };

  // The ordering that a NIC must provide for this route to be safe.
  Ordering needs;
  std::string cause;  // Names the setting, and the protocol that it lets NCCL use.
  const char* remedy;
  std::optional<Fix> fix{};
};

// Returns the routes that are open under the present settings. Thread-safe.
std::vector<ProtocolRoute> open_routes(NcclReleases nccl);

// Records the present settings for sends and receives, so that `open_routes` counts them from now
// on. Call it whenever NCCL may be about to read them. NCCL reads them once in a process, at a time
// that a plugin cannot see.
void remember_cached_settings();

}  // namespace weft::plugin
