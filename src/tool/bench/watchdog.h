// Ends the process when it stalls or another rank goes away, and meanwhile shows on the terminal
// what the process is waiting for.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace weft::bench {

// The watchdog has its own thread, so that it can end the process even while a plugin call blocks,
// and so that the polling loops need not read a clock.
class Watchdog {
 public:
  struct RankSocket {
    int socket;
    int rank;
  };

  Watchdog(int rank, double timeout_seconds, const char* command = "bench");
  ~Watchdog();

  // Sets the words that follow "waiting for" in the watchdog's messages, and restarts the timeout.
  void expect(std::string what);
  // Restarts the timeout. Only the main thread calls this, so the counter needs no atomic
  // increment.
  void advanced() {
    steps_.store(steps_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  // Sets the sockets that the watchdog watches, in place of any earlier ones. If the other end of
  // one closes, the watchdog reports that its rank has left, and ends the process.
  void watch(std::vector<RankSocket> sockets);

 private:
  void monitor();
  std::optional<int> departed_rank() const;
  [[noreturn]] void give_up(const std::string& reason) const;

  const char* const command_;
  const int rank_;
  const double timeout_seconds_;
  std::atomic<std::uint64_t> steps_ = 0;

  std::mutex mutex_;
  std::condition_variable stop_requested_;
  bool stopping_ = false;
  std::string expected_ = "the run to start";
  std::vector<RankSocket> sockets_;
  std::thread thread_;
};

}  // namespace weft::bench
