// What one run of `weft bench` is asked to do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace weft::bench {

enum class Mode { all_reduce, all_to_all, latency, rate, bandwidth, connect, put };
enum class MemoryKind { host, gpu };

inline constexpr int kMaxRanks = 1024;
inline constexpr int kMaxConnections = 16384;
inline constexpr std::size_t kMaxMessageBytes = std::size_t{1} << 30;
inline constexpr std::size_t kMaxCollectiveBytes = std::size_t{64} << 30;

// Thrown when the command line or the launcher's variables ask for something that cannot be run.
// The weft command then exits with status 2.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Options {
  Mode mode = Mode::all_reduce;

  std::size_t min_bytes = 0;
  std::size_t max_bytes = 0;
  std::size_t factor = 2;
  std::size_t iterations = 1;
  std::size_t warmup = 0;
  // If set, the collective is repeated for this long, and `iterations` and `warmup` are not used.
  std::optional<double> soak_seconds;

  // The number of receives in flight on each connection, or of puts in flight.
  std::size_t depth = 8;
  std::size_t connections = 1;
  // The number of extra connections that are opened and carry nothing, to show what idle
  // connections cost the busy ones.
  std::size_t idle = 0;
  // The number of messages in each grouped receive.
  std::size_t group = 1;

  MemoryKind memory = MemoryKind::host;
  // Set by --floor, to run on bare libfabric in place of a plugin.
  bool bare_libfabric = false;
  std::string plugin;
  std::optional<int> abi;
  int device = 0;

  std::optional<int> ranks;
  std::optional<std::string> root, run_id;
  double timeout_seconds = 60;
  bool json = false;
  // The file that --arrivals names. The receiving rank writes a line to it, with the wall-clock
  // time, whenever a receive finishes.
  std::optional<std::string> arrivals;
};

const char* name_of(Mode mode);
// Returns the mode that `text` names, ignoring case, hyphens and underscores. Throws UsageError if
// there is none.
Mode parse_mode(std::string_view text);
bool is_collective(Mode mode);

const char* name_of(MemoryKind memory);
// Returns the kind of memory that `text` names, ignoring case and surrounding spaces. Throws
// UsageError if there is none.
MemoryKind parse_memory(std::string_view text);

Options defaults_for(Mode mode);
std::vector<std::size_t> sizes_of(const Options& options);

// Returns the mode and the flags that decide which messages a rank sends and expects, as text.
// Under a launcher each rank has its own command line, so rank 0 refuses a rank whose text differs
// from its own.
std::string workload_of(const Options& options);

}  // namespace weft::bench
