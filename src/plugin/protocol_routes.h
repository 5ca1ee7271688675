// Every route by which NCCL's settings lead it to use LL or LL128 over the network. Those protocols
// trust data as soon as a flag inside it shows, so they depend on the order in which bytes land.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plugin/nccl_release.h"

namespace weft::plugin {

// How much data lands in order. LL needs each 8-byte word whole, and LL128 each 128-byte line.
enum class Ordering : std::uint8_t { none, words, lines };

// What NCCL_PROTO enables for at least one collective.
struct EnabledProtocols {
  bool ll = false;
  bool ll128_forced = false;      // NCCL uses it whatever the hardware.
  bool ll128_by_default = false;  // NCCL uses it where its graph has GPUDirect.
  bool simple = false;

  bool operator==(const EnabledProtocols&) const = default;
};

EnabledProtocols enabled_protocols(const std::optional<std::string>& nccl_proto, NcclReleases nccl);

struct ProtocolRoute {
  // A variable that the user has left unset, and a value for it that closes the route.
  struct Fix {
    const char *variable, *value;
  };

  Ordering needs;
  std::string cause;  // Names the setting, and the protocol that it lets NCCL use.
  const char* remedy;
  std::optional<Fix> fix{};
};

// The routes that are open under the present settings. Thread-safe.
std::vector<ProtocolRoute> open_routes(NcclReleases nccl);

// NCCL reads its settings for sends and receives once in a process, at a time that a plugin cannot
// see. Call this when it may read them next: `open_routes` then counts these values for good.
void remember_cached_settings();

}  // namespace weft::plugin
