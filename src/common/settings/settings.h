// The WEFT_* variables. One table in settings.cpp parses, prints and documents them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/limits.h"

namespace weft {

// For each device, the names of the libfabric domains that are its rails.
using RailGroups = std::vector<std::vector<std::string>>;

enum class Protocol : std::uint8_t { automatic, rdma, tagged };
enum class Fabric : std::uint8_t { automatic, efa_direct, efa };
enum class Tristate : std::uint8_t { automatic, yes, no };
enum class TraceRows : std::uint8_t { rail, connection };

inline constexpr const char* kNoFolder = "none";

// The value of every setting. docs/settings.md gives their meanings and units.
struct Settings {
  RailGroups rails;
  // The filter that chooses network interfaces for TCP. It is NCCL_SOCKET_IFNAME or, if that is
  // unset, what OFI_NCCL_EXCLUDE_TCP_IF translates to.
  std::string interfaces;
  Protocol protocol = Protocol::automatic;
  Fabric fabric = Fabric::automatic;
  bool dma_buf = true;
  std::uint32_t eager_max = kMaxEager;
  std::optional<std::uint32_t> stripe_min;  // Empty leaves the size of stripes to follow the load.
  bool standing_grants = true;
  bool all_to_all_ll = false;
  std::uint32_t workers = 2;
  std::uint32_t connect_timeout = 60;
  std::uint32_t peer_timeout = 30;
  std::uint32_t stall_warning = 10;
  bool failover = true;
  // rail_timeout is in milliseconds. connect_timeout, peer_timeout and stall_warning are in
  // seconds.
  std::uint32_t rail_timeout = 0;  // Zero leaves the choice to the device.
  std::string events_dir;  // After read_settings, this is a folder or kNoFolder, and never empty.
  bool strict = false;
  Tristate exit_on_error = Tristate::automatic;
  bool backstop = true;
  Tristate rma = Tristate::automatic;
  TraceRows trace_rows = TraceRows::rail;
  bool tuning_check = true;
  // The weft command prints and checks the following three. The tuner and the survey of the host
  // call setting_value for them, because they must work even if another setting is bad.
  std::string tuner_file;
  bool default_tuning = true;
  std::string instance_type;
};

// Reads the settings from the environment. Throws a SetupError that names every bad value.
Settings read_settings();

// Returns the text of one setting or, if it is unset, what an OFI_NCCL_ variable translates to.
// Returns an empty string if neither is set.
std::string setting_value(const char* name);

// Whether WEFT_STRICT is on. This function does not use read_settings, because WEFT_STRICT must
// also take effect when another setting is bad. A bad value of WEFT_STRICT itself counts as yes.
bool strict_is_asked_for();

// Returns a warning for each variable that starts with WEFT_ but is not a setting.
std::vector<std::string> misspelt_settings();

// Returns the values in force, as `weft settings` prints them. Throws SetupError if a value is bad.
std::string describe_settings();

// Returns the Markdown text of docs/settings.md.
std::string settings_reference();

}  // namespace weft
