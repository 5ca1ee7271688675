// Where the time went between each pair of ranks. docs/profiling.md gives the definitions.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "tool/trace/clocks.h"
#include "tool/trace/recording.h"

namespace weft::tool::trace {

// What a pair of ranks spent time on. Each instant counts for the first cause in this list that
// applies. kWire applies while a stripe or eager packet is in flight, and kFlush while a flush is.
// kBackPressure applies while the plugin or the provider has no room for more work. kLateReceiver
// applies while a send waits for its receive to be posted, and kLateSender while a receive is
// posted and no send is open. kCauses is the number of causes.
enum Cause : std::uint8_t {
  kWire,
  kFlush,
  kBackPressure,
  kLateReceiver,
  kLateSender,
  kOther,
  kCauses
};

// What one rail carried from one rank to another. A part is one stripe or one eager packet.
struct RailUse {
  unsigned rail = 0;
  // The name of the sender's NIC on this rail, or of the receiver's if the sender's is unknown.
  std::string nic;
  // The name of the receiver's NIC on this rail, or empty if it is unknown.
  std::string receiver_nic;
  std::uint64_t parts = 0, bytes = 0;
  // The time during which the rail had at least one part in flight.
  Nanos busy = 0;
  // For how long the rail's oldest unfinished part had been in flight, or 0 if all parts finished.
  Nanos stuck = 0;
  bool slow = false;

  double bytes_per_second() const {
    return busy > 0 ? 1e9 * static_cast<double>(bytes) / static_cast<double>(busy) : 0;
  }
};

// Everything that one rank sent to another, over all the connections between them.
struct Path {
  // Indexes into Recording::processes.
  std::size_t sender = 0, receiver = 0;
  // Whether one of the Nsight Systems reports recorded the sender's end, and the receiver's end, of
  // a connection between the two ranks.
  bool sender_seen = false, receiver_seen = false;
  std::uint64_t transfers = 0, bytes = 0, unfinished = 0;
  // The number of transfers that only one end recorded, although both ends have a report.
  std::uint64_t unjoined = 0;
  Nanos oldest_unfinished = 0;
  bool late_receiver = false, late_sender = false;
  std::array<Nanos, kCauses> time{};
  std::vector<RailUse> rails;

  Nanos total() const;
  // Returns the median rate of the rails that are not marked as slow.
  double usual_bytes_per_second() const;
};

struct SlowTransfer {
  // Indexes into Recording::processes.
  std::size_t sender = 0, receiver = 0;
  std::uint64_t connection;
  Label label;
  std::uint64_t bytes;
  // When the transfer ran, on the clock of the sender's report if there is one, and otherwise on
  // the receiver's.
  Interval time;
  bool finished;
  Nanos late_receiver;
  // The rail whose stripe or eager packet ended last. Empty if none was recorded.
  std::optional<unsigned> last_rail;
};

struct Breakdown {
  // One path for each sender and receiver, sorted by total time with the longest first.
  std::vector<Path> paths;
  // The transfers that took longest, with the longest first.
  std::vector<SlowTransfer> slowest;
};

// Works out where the time went. `clock` is the result of align_clocks(), and `slowest` is the
// number of transfers to keep in Breakdown::slowest.
Breakdown compute_breakdown(const Recording& recording, const CommonClock& clock,
                            std::size_t slowest);

}  // namespace weft::tool::trace
