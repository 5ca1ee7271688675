// Decides how soon an idle polling loop yields, from whether the ranks have a processor each.
#include "tool/bench/backoff.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

namespace weft::bench {
namespace {

// The number of idle passes that a polling loop makes before it yields, when every rank has a
// processor of its own. The loop must still yield sometimes, because the scheduler can put two
// ranks on the same processor.
constexpr unsigned kPassesWithOwnProcessor = 256;

struct CpuAffinity {
  std::array<char, HOST_NAME_MAX + 1> host;
  cpu_set_t processors;
};

// Returns whether the ranks on this host that may run on any of this rank's processors outnumber
// those processors. Every rank must call it.
bool oversubscribed(Bootstrap& bootstrap) {
  CpuAffinity mine{};
  gethostname(mine.host.data(), mine.host.size());
  sched_getaffinity(0, sizeof mine.processors, &mine.processors);
  const auto contenders =
      std::ranges::count_if(bootstrap.gather(mine), [&](const CpuAffinity& theirs) {
        cpu_set_t shared;
        CPU_AND(&shared, &mine.processors, &theirs.processors);
        return theirs.host == mine.host && CPU_COUNT(&shared) > 0;
      });
  return contenders > CPU_COUNT(&mine.processors);
}

}  // namespace

Backoff::Backoff(Bootstrap& bootstrap, Watchdog& watchdog)
    : watchdog_(watchdog),
      passes_before_yield_(oversubscribed(bootstrap) ? 1 : kPassesWithOwnProcessor) {}

}  // namespace weft::bench
