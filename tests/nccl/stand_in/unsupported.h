// Reports a feature of CUDA or NCCL that the stand-in runtime does not emulate.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

namespace weft::stand_in {

// Prints what is missing and ends the process, because a kernel that silently did nothing would
// look like a fault in the plugin.
[[noreturn]] inline void unsupported(const std::string& what) {
  std::fprintf(stderr, "The stand-in CUDA runtime does not play %s\n", what.c_str());
  std::_Exit(EXIT_FAILURE);
}

}  // namespace weft::stand_in
