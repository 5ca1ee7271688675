// Runs the parts of one kernel side by side on one thread. A GPU runs hundreds of them at once, and
// a thread for each would leave the plugin no processor time.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace weft::stand_in {

using Task = std::function<void()>;

// Returns when all the tasks have. Once NCCL sets the abort flag, each task ends at its next wait.
void run_until_aborted(const std::vector<Task>& tasks, std::uint32_t& abort_flag);

// Only a task may call these two. Other tasks run meanwhile.
void wait_until(const std::function<bool()>& ready);
void run_side_by_side(const std::vector<Task>& tasks);

}  // namespace weft::stand_in
