#include "plugin/exit_notice.h"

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

struct OpenGroups {
  std::mutex mutex;  // Taken before a worker's.
  std::unordered_set<RmaComm*> groups;
  std::atomic<pid_t> owner = 0;  // A forked child must not speak for its parent.
  std::atomic<bool> exit_succeeded = false;
};

// Never destroyed, because NCCL's threads may close a group while the process exits.
OpenGroups& open_groups() {
  static auto* const groups = new OpenGroups;
  return *groups;
}

}  // namespace

void leave_at_exit(RmaComm& group) {
  OpenGroups& open = open_groups();
  const std::scoped_lock lock(open.mutex);
  if (open.owner == 0) {
    open.owner = getpid();
    on_exit([](int status, void*) { open_groups().exit_succeeded = status == EXIT_SUCCESS; },
            nullptr);
  }
  open.groups.insert(&group);
}

void cancel_leaving_at_exit(RmaComm& group) {
  const std::scoped_lock lock(open_groups().mutex);
  open_groups().groups.erase(&group);
}

void leave_groups_if_exit_succeeded() noexcept try {
  OpenGroups& open = open_groups();
  if (!open.exit_succeeded || open.owner != getpid()) return;
  const std::scoped_lock lock(open.mutex);
  const Time give_up = std::chrono::steady_clock::now() + kLongestDelayOfExit;
  for (RmaComm* group : open.groups) group->leave(give_up);
} catch (const std::exception&) {
  return;  // The ranks that were not told will take this process for dead.
}

}  // namespace weft::plugin
