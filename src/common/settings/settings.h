// The WEFT_* variables. One table in settings.cpp parses, prints and documents them.
#pragma once

#include <cstdint>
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
  std::string interfaces;  // The value of NCCL_SOCKET_IFNAME.
  Protocol protocol = Protocol::automatic;
  Fabric fabric = Fabric::automatic;
  bool dma_buf = true;
  std::uint32_t eager_max = kMaxEager;
  std::uint32_t stripe_min = 128 << 10;
  std::uint32_t workers = 2;
  std::uint32_t connect_timeout = 60;
  std::uint32_t peer_timeout = 30;
  std::uint32_t stall_warning = 10;
  bool failover = true;
  std::uint32_t rail_timeout = 100;  // In milliseconds. The other times are in seconds.
  std::string events_dir;  // After read_settings, this is a folder or kNoFolder, and never empty.
  bool strict = false;
  Tristate exit_on_error = Tristate::automatic;
  bool backstop = true;
  Tristate rma = Tristate::automatic;
  TraceRows trace_rows = TraceRows::rail;
  // Only the tuner library uses this setting. The net plugin ignores it.
  std::string tuner_file;
};

// Reads the settings from the environment. Throws a SetupError that names every bad value.
Settings read_settings();

// Whether WEFT_STRICT is on. This works even if other settings are bad, and a bad value of
// WEFT_STRICT itself counts as yes.
bool strict_is_asked_for();

// Returns a warning for each variable that starts with WEFT_ but is not a setting.
std::vector<std::string> misspelt_settings();

// Returns the values in force, as `weft settings` prints them. Throws SetupError if a value is bad.
std::string describe_settings();

// Returns the Markdown text of docs/settings.md.
std::string settings_reference();

}  // namespace weft
