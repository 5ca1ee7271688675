// Resolves host names, and hides the differences between IPv4 and IPv6 addresses.
#include "tool/bench/socket_address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>

#include <array>
#include <cstring>
#include <stdexcept>

#include "common/format.h"

namespace weft::bench {
namespace {

const sockaddr_in& as_ipv4(const sockaddr_storage& address) {
  return reinterpret_cast<const sockaddr_in&>(address);
}

const sockaddr_in6& as_ipv6(const sockaddr_storage& address) {
  return reinterpret_cast<const sockaddr_in6&>(address);
}

}  // namespace

std::optional<SocketAddress> SocketAddress::from(const sockaddr* address, std::uint16_t port) {
  SocketAddress made;
  const auto copy = [&]<class T>(T typed, in_port_t T::* port_field) {
    std::memcpy(&typed, address, sizeof typed);
    typed.*port_field = htons(port);
    std::memcpy(&made.storage_, &typed, sizeof typed);
    return made;
  };
  if (address == nullptr) return std::nullopt;
  if (address->sa_family == AF_INET) return copy(sockaddr_in{}, &sockaddr_in::sin_port);
  if (address->sa_family == AF_INET6) return copy(sockaddr_in6{}, &sockaddr_in6::sin6_port);
  return std::nullopt;
}

std::optional<SocketAddress> SocketAddress::local_end_of(const Socket& connection) {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  if (getsockname(connection.descriptor(), address, &length) != 0) return std::nullopt;
  return from(address, 0);
}

socklen_t SocketAddress::length() const {
  return storage_.ss_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

std::string SocketAddress::host() const {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(raw(), length(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

bool SocketAddress::is_loopback() const {
  if (storage_.ss_family == AF_INET6) return IN6_IS_ADDR_LOOPBACK(&as_ipv6(storage_).sin6_addr);
  return ntohl(as_ipv4(storage_).sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool SocketAddress::is_ipv6_link_local() const {
  return storage_.ss_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&as_ipv6(storage_).sin6_addr);
}

Socket SocketAddress::open_socket() const {
  Socket opened(socket(storage_.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // Sockets that are accepted from a listener inherit its TCP_NODELAY.
  if (const int yes = 1; opened.is_open())
    setsockopt(opened.descriptor(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  return opened;
}

std::vector<SocketAddress> resolve(const Address& root) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(root.host.c_str(), nullptr, &hints, &list); error != 0) {
    throw std::runtime_error(formatted("cannot find rank 0's host '{}': {}; correct it with --root",
                                       root.host, gai_strerror(error)));
  }
  std::vector<SocketAddress> addresses;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    if (const auto address = SocketAddress::from(entry->ai_addr, root.port))
      addresses.push_back(*address);
  }
  freeaddrinfo(list);
  return addresses;
}

bool is_numeric_host(const std::string& host) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST};
  addrinfo* list = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &list) != 0) return false;
  freeaddrinfo(list);
  return true;
}

}  // namespace weft::bench
