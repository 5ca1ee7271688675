// The TCP sockets on which rank 0 waits for the other ranks, and the choice of their addresses.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "tool/bench/launcher.h"
#include "tool/bench/socket.h"
#include "tool/bench/socket_address.h"

namespace weft::bench {

// Listens at the addresses of this host to which the root's host name resolves.
//
// A name can resolve here to nothing that another host could reach: Debian and Ubuntu map a host's
// own name to 127.0.1.1, and an address behind NAT is on no interface. Rank 0 then cannot know what
// the name means to the other ranks. It also listens on the interface of the default route, and
// adds the remaining interfaces only if no rank has come from another host after a few seconds.
class RootListener {
 public:
  // Throws std::runtime_error if the host is unknown, or if the port cannot be had.
  explicit RootListener(const Placement& placement);

  // The listening sockets, on which accept does not block.
  const std::vector<Socket>& sockets() const { return sockets_; }
  // Returns the addresses of sockets(), as a list for a person to read.
  std::string addresses() const;

  // Call this for each rank that has been admitted, with its connection.
  void note_admitted(const Socket& rank);
  // Adds the remaining interfaces if their time has come, and says so on standard error.
  void widen_if_due();

 private:
  int listen_at(const SocketAddress& address);

  Address root_;
  std::vector<Socket> sockets_;
  std::vector<std::string> hosts_;  // The numeric address of each of sockets_.
  // The time at which widen_if_due() adds the remaining interfaces. It is empty if the name gave a
  // usable address, once a rank has come from another host, and once they have been added.
  std::optional<std::chrono::steady_clock::time_point> widen_at_;
};

}  // namespace weft::bench
