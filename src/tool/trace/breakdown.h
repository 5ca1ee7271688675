// Where the time went between each pair of ranks. docs/profiling.md gives the definitions.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "tool/trace/recording.h"

namespace weft::tool::trace {

// An instant counts for the first of these that holds.
enum Cause : std::uint8_t {
  kWire,
  kFlush,
  kBackPressure,
  kLateReceiver,
  kLateSender,
  kOther,
  kCauses
};

struct RailUse {
  unsigned rail = 0;
  std::string nic;  // The sender's if that is known, and else the receiver's.
  std::uint64_t parts = 0, bytes = 0;
  Nanos busy = 0;
  Nanos stuck = 0;  // For how long its oldest unfinished part had been under way.
  bool slow = false;

  double bytes_per_second() const {
    return busy > 0 ? 1e9 * static_cast<double>(bytes) / static_cast<double>(busy) : 0;
  }
};

// All that one rank sent to another.
struct Path {
  std::string sender, receiver;
  bool sender_seen = false, receiver_seen = false;
  std::uint64_t transfers = 0, bytes = 0, unfinished = 0;
  std::uint64_t unjoined = 0;  // Seen at one end, although both have a report.
  Nanos oldest_unfinished = 0;
  bool late_receiver = false, late_sender = false;
  std::array<Nanos, kCauses> time{};
  std::vector<RailUse> rails;

  Nanos total() const;
  // Of the rails that are not slow.
  double usual_bytes_per_second() const;
};

struct SlowTransfer {
  std::string sender, receiver;
  std::uint64_t connection;
  Label label;
  std::uint64_t bytes;
  Interval time;  // In the sender's report, if there is one.
  bool finished;
  Nanos late_receiver;
  std::optional<unsigned> last_rail;
};

struct Breakdown {
  std::vector<Path> paths;            // The longest first.
  std::vector<SlowTransfer> slowest;  // Likewise.
  std::vector<Failure> failures;
  std::uint64_t unlabelled = 0;
};

Breakdown compute_breakdown(Recording recording, std::size_t slowest);

}  // namespace weft::tool::trace
