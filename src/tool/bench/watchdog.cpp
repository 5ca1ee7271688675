// The watchdog's thread, which checks ten times a second for a stall or a lost rank.
#include "tool/bench/watchdog.h"

#include <poll.h>

#include <chrono>
#include <cstdlib>
#include <iostream>

#include "common/format.h"
#include "tool/output/terminal.h"

namespace weft::bench {
namespace {

constexpr std::chrono::duration<double> kTick = std::chrono::milliseconds(100);
constexpr int kTicksPerSecond = 10;
// The number of ticks for which the watchdog waits, after another rank has gone, before it ends
// this process. This rank may be about to fail too, and its own error would be more useful than the
// watchdog's message.
constexpr int kTicksToReportOwnError = 3;

}  // namespace

Watchdog::Watchdog(int rank, double timeout_seconds, const char* command)
    : command_(command), rank_(rank), timeout_seconds_(timeout_seconds) {
  tool::output::show_progress();
  thread_ = std::thread([this] { monitor(); });
}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  stop_requested_.notify_one();
  thread_.join();
  tool::output::show_progress();
}

void Watchdog::expect(std::string what) {
  const std::scoped_lock lock(mutex_);
  expected_ = std::move(what);
  advanced();
}

void Watchdog::watch(std::vector<RankSocket> sockets) {
  const std::scoped_lock lock(mutex_);
  sockets_ = std::move(sockets);
}

// The body of the watchdog's thread. It counts its own ticks rather than elapsed time, so that a
// job that was suspended does not time out when it resumes.
void Watchdog::monitor() {
  std::uint64_t last_steps = 0;
  int ticks = 0, stalled_ticks = 0;
  int ticks_since_departure = 0;
  std::unique_lock lock(mutex_);
  while (!stop_requested_.wait_for(lock, kTick, [this] { return stopping_; })) {
    if (++ticks % kTicksPerSecond == 0 && rank_ == 0)
      tool::output::show_progress(
          formatted("{} s: waiting for {}", ticks / kTicksPerSecond, expected_));
    const std::optional<int> departed = departed_rank();
    if (departed && ++ticks_since_departure > kTicksToReportOwnError) {
      give_up(formatted("rank {} left the run", *departed));
    }
    const std::uint64_t steps = steps_.load(std::memory_order_relaxed);
    stalled_ticks = steps == last_steps ? stalled_ticks + 1 : 0;
    last_steps = steps;
    if (stalled_ticks * kTick.count() >= timeout_seconds_) {
      give_up(formatted("no progress for {} s (--timeout)", timeout_seconds_));
    }
  }
}

std::optional<int> Watchdog::departed_rank() const {
  for (const RankSocket& link : sockets_) {
    pollfd request{.fd = link.socket, .events = POLLRDHUP};
    if (poll(&request, 1, 0) > 0) return link.rank;
  }
  return std::nullopt;
}

// Prints `reason` and ends the process without running destructors, because the main thread may be
// inside the plugin.
void Watchdog::give_up(const std::string& reason) const {
  tool::output::show_progress();
  std::cerr << formatted("weft {}: rank {}: {} while waiting for {}\n", command_, rank_, reason,
                         expected_);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace weft::bench
