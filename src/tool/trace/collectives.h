// How long each collective took, whether that was slow, and why.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tool/trace/late_starts.h"
#include "tool/trace/slow_hardware.h"

namespace weft::tool::trace {

struct Collective {
  // The name of NCCL's function, or "NCCL calls" for several different ones.
  std::string name;
  // The number of calls. It is over 1 where their transfers could not be told apart.
  std::size_t calls = 1;
  // The sum of the sizes that NCCL gives for the calls, and their communicator if they have one.
  std::optional<std::uint64_t> bytes, communicator;
  std::size_t ranks = 0, transfers = 0;
  std::uint64_t network_bytes = 0;
  // The collective starts at the first send of any rank, on the common clock. It lasts for the
  // longest time that any rank took from its own first send to the end of its last transfer.
  Interval time;
  bool finished = true;
  // The median time of the collectives of the same name and size. Empty if there are under three.
  std::optional<Nanos> usual_time;
  // The bytes per second of the faster links, in this collective and as the median of those of the
  // same name and size. Each is 0 if it is unknown.
  double link_rate = 0, usual_link_rate = 0;
  bool slow = false;
  SlowHardware hardware;
  std::vector<LateStart> late;
  // The index of the JoinedCollective that this describes.
  std::size_t joined = 0;

  bool has_cause() const { return !hardware.empty() || !late.empty(); }
};

// Returns a description of each of `joined`, in the order of their starts.
std::vector<Collective> judge_collectives(const std::vector<JoinedCollective>& joined,
                                          const Recording& recording, const CommonClock& clock);

// Adds up the late starts of each rank or node over `collectives`. Returns those that come to a
// tenth of the collectives' time, with the longest first.
std::vector<LateStart> total_late_starts(const std::vector<Collective>& collectives);

// Returns the slow collectives, or all collectives if none is slow, with the longest first.
std::vector<const Collective*> slowest_collectives(const std::vector<Collective>& collectives);

}  // namespace weft::tool::trace
