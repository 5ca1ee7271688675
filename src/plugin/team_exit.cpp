// Keeps the list of open RMA teams, and calls RmaComm::leave on each when the process exits
// successfully.
#include "plugin/team_exit.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <unordered_set>

#include "plugin/rma_comm.h"

namespace weft::plugin {
namespace {

using namespace std::chrono_literals;

constexpr auto kLongestDelayOfExit = 2s;

struct OpenTeams {
  std::mutex mutex;  // Guards `teams`. It is taken before a worker's lock.
  std::unordered_set<RmaComm*> teams;
  // The process that opened the teams. A forked child must not close their connections on its
  // parent's behalf.
  std::atomic<pid_t> owner = 0;
  std::atomic<bool> exit_succeeded = false;
};

// The list is never destroyed, because NCCL's threads may close a team while the process exits.
OpenTeams& open_teams() {
  static auto* const teams = new OpenTeams;
  return *teams;
}

}  // namespace

void leave_at_exit(RmaComm& team) {
  OpenTeams& open = open_teams();
  const std::scoped_lock lock(open.mutex);
  if (open.owner == 0) {
    open.owner = getpid();
    on_exit([](int status, void*) { open_teams().exit_succeeded = status == EXIT_SUCCESS; },
            nullptr);
  }
  open.teams.insert(&team);
}

void cancel_leaving_at_exit(RmaComm& team) {
  const std::scoped_lock lock(open_teams().mutex);
  open_teams().teams.erase(&team);
}

void leave_teams_if_exit_succeeded() noexcept try {
  OpenTeams& open = open_teams();
  if (!open.exit_succeeded || open.owner != getpid()) return;
  const std::scoped_lock lock(open.mutex);
  const Time give_up = std::chrono::steady_clock::now() + kLongestDelayOfExit;
  for (RmaComm* team : open.teams) team->leave(give_up);
} catch (const std::exception&) {
  return;  // The ranks that were not told will take this process for dead.
}

}  // namespace weft::plugin
