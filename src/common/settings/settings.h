// The WEFT_* variables. One table in settings.cpp parses, prints and documents them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/limits.h"

namespace weft {

// For each device, the libfabric domains that are its rails.
using RailGroups = std::vector<std::vector<std::string>>;

enum class Protocol : std::uint8_t { automatic, rdma, tagged };
enum class Fabric : std::uint8_t { automatic, efa_direct, efa };
enum class Offering : std::uint8_t { automatic, yes, no };
enum class TraceRows : std::uint8_t { rail, connection };

inline constexpr const char* kNoFolder = "none";

struct Settings {
  RailGroups rails;
  std::string interfaces;  // NCCL_SOCKET_IFNAME.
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
  std::uint32_t rail_timeout = 100;  // Milliseconds.
  std::string events_dir;            // Once read, a folder or kNoFolder.
  bool strict = false;
  Offering exit_on_error = Offering::automatic;
  bool backstop = true;
  Offering rma = Offering::automatic;
  TraceRows trace_rows = TraceRows::rail;
  std::string tuner_file;  // Only the tuner's own library acts on it.
};

// Throws SetupError, naming every bad value.
Settings read_settings();

// WEFT_STRICT, even if other settings are bad. A value that is itself bad counts as yes.
bool strict_is_asked_for();

// One warning for each WEFT_ variable that is no setting.
std::vector<std::string> misspelt_settings();

// The values in force, for a person. Throws as read_settings does.
std::string describe_settings();

// The reference page, in Markdown.
std::string settings_reference();

}  // namespace weft
