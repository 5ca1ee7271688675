// Protects the application's signal handlers, which libfabric and its dependencies would replace.
#pragma once

#include <array>
#include <csignal>

namespace weft::ofi {

// Saves every signal handler. The destructor restores each one that has since been replaced by a
// function in libfabric, or in a library loaded after it, as its dependencies are. Any other new
// handler is taken to be the application's, and is left alone.
class KeptSignalHandlers {
 public:
  KeptSignalHandlers();
  KeptSignalHandlers(const KeptSignalHandlers&) = delete;
  ~KeptSignalHandlers();

 private:
  std::array<struct sigaction, NSIG> before_{};  // The saved handlers, indexed by signal number.
};

// Runs the constructors of libfabric and its dependencies, and restores the signal handlers that
// they replace. The plugin's first ELF constructor calls this function, before the dynamic loader
// would run those constructors itself and leave their handlers in place.
void construct_libfabric();

}  // namespace weft::ofi
