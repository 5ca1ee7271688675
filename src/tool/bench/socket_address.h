// An IPv4 or IPv6 address with a TCP port, and how a host's name is resolved to such addresses.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tool/bench/launcher.h"
#include "tool/bench/socket.h"

namespace weft::bench {

class SocketAddress {
 public:
  // Returns `address` with its port set to `port`, or nothing if it is null or not an IP address.
  static std::optional<SocketAddress> from(const sockaddr* address, std::uint16_t port);
  // Returns the address, with port 0, that this host's end of a connection has.
  static std::optional<SocketAddress> local_end_of(const Socket& connection);

  const sockaddr* raw() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t length() const;
  // Returns the address in numbers, without the port.
  std::string host() const;
  bool is_loopback() const;
  bool is_ipv6_link_local() const;

  // Opens a TCP socket of this address's family. On failure it is not open, and errno says why.
  Socket open_socket() const;

 private:
  sockaddr_storage storage_{};
};

// Returns the addresses of rank 0's host. Throws std::runtime_error if the name is unknown.
std::vector<SocketAddress> resolve(const Address& root);
// Returns whether `host` is an address in numbers, and not a name.
bool is_numeric_host(const std::string& host);

}  // namespace weft::bench
