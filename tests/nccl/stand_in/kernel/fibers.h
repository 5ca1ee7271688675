// Runs the concurrent parts of one emulated kernel as fibers on one thread. A GPU runs hundreds of
// such parts at once, and a thread for each would leave the plugin no processor time.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace weft::stand_in {

using Task = std::function<void()>;

// Runs the tasks, and returns when all have ended. Once NCCL sets the abort flag, each task ends at
// its next wait.
void run_until_aborted(const std::vector<Task>& tasks, std::uint32_t& abort_flag);

// wait_until suspends the calling task until the condition holds, and run_side_by_side until the
// given tasks have ended. Other tasks run meanwhile. Only a task may call either function.
void wait_until(const std::function<bool()>& ready);
void run_side_by_side(const std::vector<Task>& tasks);

}  // namespace weft::stand_in
