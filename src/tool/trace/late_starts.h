// Finds the ranks that started a collective after the others.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "tool/trace/clocks.h"
#include "tool/trace/join.h"

namespace weft::tool::trace {

// A shorter delay than this is not reported, because the scheduling of threads can cause it.
inline constexpr Nanos kLeastDelay = 250'000;

struct LateStart {
  // kCall means that one rank called NCCL late, and kNoCall that it had not called by the end of
  // its capture. kData means that a node's first sends were late although its calls were not. That
  // is blamed on the node, because a rank's data may wait for any other GPU of the node.
  enum Kind : std::uint8_t { kCall, kNoCall, kData };

  Kind kind;
  std::string node;
  // The processes that were seen to be late. There are several only for kData.
  std::set<std::size_t> processes;
  Nanos delay = 0;
  // The number of collectives whose delays are added up in `delay`.
  std::size_t collectives = 1;
};

class LateStartFinder {
 public:
  LateStartFinder(const Recording& recording, const CommonClock& clock);

  // Returns the late starts that took at least a third of `time`, which is when `collective` ran on
  // the common clock. Call this for each collective, in the order of their starts.
  std::vector<LateStart> find(const JoinedCollective& collective, Interval time);

 private:
  Nanos common(std::size_t process, Nanos time) const;
  std::vector<LateStart> late_members(const JoinedCollective& collective, Interval time) const;
  std::vector<LateStart> absent_ranks(const JoinedCollective& collective, Interval time) const;

  const Recording& recording_;
  const CommonClock& clock_;
  // When each node's last transfer of the collectives so far ended, on the common clock.
  std::map<std::string_view, Nanos> node_busy_until_;
  // The processes that have a transfer that did not finish.
  std::set<std::size_t> unfinished_;
};

}  // namespace weft::tool::trace
