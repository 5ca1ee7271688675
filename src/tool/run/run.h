// `weft run`, which starts a job so that NCCL loads Weft in it.
#pragma once

#include <string>
#include <vector>

namespace weft::tool::launch {

// Replaces this process with the command. If that fails, it says why and returns the exit status
// that a shell would give.
int run(const std::vector<std::string>& command);

}  // namespace weft::tool::launch
