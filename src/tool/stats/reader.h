// Finds the processes on this host that use Weft, and asks each for a snapshot.
#pragma once

#include <sys/types.h>

#include <span>
#include <utility>

#include "common/stats/drill.h"
#include "common/stats/snapshot.h"
#include "common/unique_fd.h"

namespace weft::tool::stats {

// Within weft::tool, the name `stats` means this namespace rather than weft::stats. This directive
// lets names such as stats::Device still find the snapshot types of weft::stats.
using namespace weft::stats;

// How long a process has to answer. It may itself wait for locks for most of that time.
inline constexpr auto kLongestWaitForAnswer = kLongestWaitForLocks + std::chrono::seconds(1);

struct Process {
  pid_t pid;
  std::string command;
  Identity identity;  // Known even if the process does not answer. Its id is zero if it is not.
  // When the snapshot was read. It stays at zero if the process never answered.
  std::chrono::steady_clock::time_point time{};
  std::optional<Snapshot> snapshot{};
  // Why `snapshot` is empty, or null if there is a snapshot.
  const char* problem = nullptr;
};

// The exchange with one process, which can be repeated.
class Query {
 public:
  Query(Process process, UniqueFd stats_memfd)
      : process_(std::move(process)), stats_memfd_(std::move(stats_memfd)) {}

  // The process, with its latest answer.
  const Process& process() const { return process_; }
  uid_t owner() const;
  // False once the process has exited or has finalized Weft.
  bool running() const;

  // Asks for a snapshot, unless the request is already in the memfd, and returns answered(). It
  // never waits.
  bool poll();
  bool answered() const { return answered_; }
  void ask_again() {
    sequence_ = 0;
    answered_ = false;
  }
  // Records that the process has not answered in time, and forgets its earlier snapshot.
  void give_up();
  // Asks the process to look for the cause of a stall, and returns the number of that request.
  std::uint64_t request_inquiry();
  // Hands the process a request for a drill. Only the next snapshot shows whether the drill began.
  void request_drill(const DrillRequest& request);

 private:
  Process process_;
  UniqueFd stats_memfd_;
  // The number that the request writes to the memfd's word kAsked. The request has been answered
  // once the word kAnswered reaches it. It is 0 until the first poll chooses it.
  std::uint64_t sequence_ = 0;
  bool answered_ = false;
};

// Returns the processes among `pids` that use Weft, or all such processes that this user may read
// if `pids` is empty.
std::vector<Query> find_processes(std::span<const pid_t> pids);
// Returns the processes that use Weft and that this user may not read.
std::vector<pid_t> find_unreadable_processes();
// Returns whether /proc is mounted with `hidepid`, so that other users' processes are not listed.
bool proc_hides_other_users();
// Polls the queries until all are answered, and gives up on the rest after a few seconds.
void await_answers(std::span<Query> queries);
// Returns the message for a process that the user has named and that was not found.
std::string not_found(pid_t pid);

}  // namespace weft::tool::stats
