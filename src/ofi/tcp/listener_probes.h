// Finds out whether a peer's TCP endpoint still exists, by connecting to its listening socket.
// libfabric answers "try again" both for a refused connection and for a silent host.
#pragma once

#include <map>

#include "common/address.h"
#include "common/deadline.h"
#include "common/unique_fd.h"
#include "ofi/discovery.h"

namespace weft::ofi {

class ListenerProbes {
 public:
  // True if the peer's host has refused a connection from `nic` to `listener`. The function never
  // waits, so it may take a later call to learn that.
  bool is_refused(const Nic& nic, const Address& listener, Time now);
  // Closes the probes that nobody has asked about for a while.
  void expire(Time now);

 private:
  struct Probe {
    UniqueFd socket;  // Open while an attempt has no result.
    Time next_attempt;
    Time last_asked;
    bool refused = false;
  };
  std::map<Address, Probe> probes_;
};

}  // namespace weft::ofi
