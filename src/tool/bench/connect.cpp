// `weft bench connect`: the time and the resident memory that opening connections takes.
#include "tool/bench/connect.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "tool/bench/buffer.h"
#include "tool/bench/pattern.h"
#include "tool/bench/queues.h"

namespace weft::bench {
namespace {

std::int64_t resident_bytes() {
  std::int64_t total_pages = 0;
  std::int64_t resident_pages = 0;
  if (!(std::ifstream("/proc/self/statm") >> total_pages >> resident_pages)) {
    throw std::runtime_error("cannot read /proc/self/statm");
  }
  return resident_pages * sysconf(_SC_PAGESIZE);
}

// Sends one message over each connection, to show that the connections that were timed work.
// Returns the number of wrong bytes received.
std::uint64_t count_wrong_in_first_messages(Job& job, const Net& net,
                                            const Connections& connections) {
  constexpr std::size_t kBytes = 8;
  const int rank = job.bootstrap.rank();
  const Buffer outgoing(kBytes);
  const Buffer incoming(kBytes);
  std::uint64_t wrong = 0;
  job.watchdog.expect("a first message on each connection");
  for (std::size_t i = 0; i < connections.sending.size(); ++i) {
    const std::uint64_t their_seed = 2 * i + 1 - rank;
    fill_pattern(outgoing.bytes(), 2 * i + rank);
    fill_inverted_pattern(incoming.bytes(), their_seed);
    SendQueue sends(net, connections.sending[i], outgoing.bytes(), 1);
    ReceiveQueue receives(net, connections.receiving[i], incoming.bytes(), 1);
    while (sends.completed() == 0 || receives.completed() == 0) {
      bool progressed = receives.posted() == 0 && receives.post(incoming.bytes());
      progressed |= sends.posted() == 0 && sends.post(outgoing.bytes(), rank);
      progressed |= receives.complete(kBytes);
      progressed |= sends.complete();
      job.backoff.after_pass(progressed);
    }
    wrong += count_wrong_bytes(incoming.bytes(), their_seed);
  }
  return wrong;
}

}  // namespace

void measure_connect(Job& job, const Net& net) {
  const std::vector<int> idle(job.options.idle, 1 - job.bootstrap.rank());
  const Connections opened_first = open_connections(job, net, idle, idle);
  const std::vector<int> peer(job.options.connections, 1 - job.bootstrap.rank());
  ConnectRow mine{.connections = peer.size()};
  const std::int64_t resident_before = resident_bytes();
  job.bootstrap.barrier();

  const Stopwatch stopwatch;
  const Connections connections = open_connections(job, net, peer, peer);
  mine.seconds = stopwatch.seconds();
  mine.resident_bytes = resident_bytes() - resident_before;

  job.bootstrap.barrier();
  mine.wrong = count_wrong_in_first_messages(job, net, connections);
  const ConnectRow theirs = job.bootstrap.gather(mine)[peer[0]];
  job.report.add(ConnectRow{peer.size(), std::max(mine.seconds, theirs.seconds),
                            std::max(mine.resident_bytes, theirs.resident_bytes),
                            mine.wrong + theirs.wrong});
  job.watchdog.expect("the plugin to close");
}

}  // namespace weft::bench
