// libfabric, and libraries that it needs, install signal handlers over the application's.
#pragma once

#include <array>
#include <csignal>

namespace weft::ofi {

// When it is destroyed, it puts back each handler that those libraries replaced while it lived. A
// handler that another thread of the application installed meanwhile stays.
class KeptSignalHandlers {
 public:
  KeptSignalHandlers();
  KeptSignalHandlers(const KeptSignalHandlers&) = delete;
  ~KeptSignalHandlers();

 private:
  std::array<struct sigaction, NSIG> before_{};  // By signal number.
};

// For the plugin's first constructor, which the dynamic loader runs before libfabric's. Runs the
// constructors of libfabric and of the libraries that it needs, and keeps every handler.
void construct_libfabric();

}  // namespace weft::ofi
