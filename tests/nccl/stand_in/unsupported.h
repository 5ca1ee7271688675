#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

namespace weft::stand_in {

// Ends the process, because a kernel that did nothing would look like a fault in the plugin.
[[noreturn]] inline void unsupported(const std::string& what) {
  std::fprintf(stderr, "The stand-in CUDA runtime does not play %s\n", what.c_str());
  std::_Exit(EXIT_FAILURE);
}

}  // namespace weft::stand_in
