// Measures the links between nodes, and finds those that are slower than the rest.
#pragma once

#include <string_view>
#include <vector>

#include "tool/trace/clocks.h"

namespace weft::tool::trace {

// Smaller messages show latency and not bandwidth, so they are not used to compare links.
inline constexpr std::uint64_t kLeastMeasuredMessage = 32 << 10;

// One end of a link. The texts point into the recording. `nic` is empty if no report names it.
struct LinkEnd {
  std::string_view node, nic;
  auto operator<=>(const LinkEnd&) const = default;
};

// A link is the route in one direction from a NIC of one node to a NIC of another.
struct Link {
  // kUnclear means that the link's rate was low, but that a shared NIC or one stall may explain it,
  // or that the link was hardly used. It is evidence neither for nor against the link's ends.
  enum Speed : std::uint8_t { kFast, kUnclear, kSlow };

  LinkEnd from, to;
  // The link's bytes per second while it was busy, and those of the faster links that it was
  // compared with.
  double rate = 0, usual_rate = 0;
  Speed speed = kFast;

  bool slow() const { return speed == kSlow; }
};

// Returns the links on which `transfers` put enough stripes to judge them. A link that was busy for
// less than `least_busy` is not called slow, because it did not hold anything up.
std::vector<Link> measure_links(const Recording& recording, const CommonClock& clock,
                                const std::vector<TransferRef>& transfers, Nanos least_busy);

}  // namespace weft::tool::trace
