// The rig's main loop.
#include "model/cluster.h"

#include <algorithm>

#include "model/threads.h"

namespace model {
namespace {

// A run fails if no proxy advances for this long. That leaves time for the longest gap between
// kernels, and for a plugin's own thread to step in.
constexpr Nanoseconds kPatience = 30 * kMillisecond;

}  // namespace

Cluster::Cluster(Net& net) : ranks_(net.ranks(), Rank(net)) {}

Transfer& Cluster::transfer(Connection& connection, Protocol protocol, std::size_t messages) {
  messages_ += messages;
  return transfers_.emplace_back(connection, protocol, messages);
}

// One of the plugin's threads here serves every rank, where a real job has one for each rank. Each
// proxy is held up for its share of the time, as if the thread held the proxy's lock throughout.
void Cluster::run_plugin_threads() {
  const Nanoseconds before = clock::now;
  threads::run_due();
  if (clock::now == before) return;
  const Nanoseconds share = (clock::now - before) / static_cast<double>(ranks_.size());
  for (Rank& rank : ranks_) rank.time += share;
}

void Cluster::run() {
  Nanoseconds last_advance = clock::now;
  for (Rank& rank : ranks_) {
    rank.time = std::max(rank.time, clock::now);
    rank.gpu.advance();
  }
  for (;;) {
    Rank* next = nullptr;
    for (Rank& rank : ranks_) {
      if (!rank.proxy.finished() && (!next || rank.time < next->time)) next = &rank;
    }
    if (!next) break;
    network.run_until(clock::now = next->time);
    run_plugin_threads();

    const Writes writes = std::exchange(network.writes[next - ranks_.data()], {});
    clock::now = next->time + writes.for_cpu * parameters.miss;
    if (writes.for_gpu) next->gpu.advance();
    const bool advanced = next->proxy.step();
    if (advanced) next->gpu.advance();
    next->time = clock::now;

    if (advanced) last_advance = clock::now;
    if (clock::now > last_advance + kPatience) {
      fail("no proxy has advanced for {} ms", kPatience / kMillisecond);
    }
  }
  clock::now = std::ranges::max_element(ranks_, {}, &Rank::time)->time;
}

}  // namespace model
