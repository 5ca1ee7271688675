// Runs the reading of a topology file in a child process. hwloc trusts its XML, and crashes on many
// files that lack an attribute or that nest deeply.
#pragma once

#include <functional>
#include <string>

namespace weft::tool::topo {

// Returns what `work` returns. If it throws, this throws std::runtime_error with the same text. If
// it crashes or takes too long, this throws a SetupError that blames `origin`, which names the
// file.
std::string run_isolated(const std::function<std::string()>& work, const std::string& origin);

}  // namespace weft::tool::topo
