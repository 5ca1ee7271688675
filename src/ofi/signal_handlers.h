// Protects the application's signal handlers, which libfabric and its dependencies would replace.
#pragma once

#include <array>
#include <csignal>

namespace weft::ofi {

// Saves every signal handler. The destructor restores each handler that libfabric or its
// dependencies have replaced since. A handler that the application installed meanwhile is left
// alone.
class KeptSignalHandlers {
 public:
  KeptSignalHandlers();
  KeptSignalHandlers(const KeptSignalHandlers&) = delete;
  ~KeptSignalHandlers();

 private:
  std::array<struct sigaction, NSIG> before_{};  // The saved handlers, indexed by signal number.
};

// Runs the constructors of libfabric and its dependencies, and restores the signal handlers that
// they replace. The plugin's first ELF constructor calls this, before the dynamic loader would run
// them.
void construct_libfabric();

}  // namespace weft::ofi
