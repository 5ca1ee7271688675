// Chooses the addresses at which rank 0 listens, and opens a socket for each.
#include "tool/bench/root_listener.h"

#include <fcntl.h>
#include <ifaddrs.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <iostream>
#include <sstream>
#include <stdexcept>

#include "common/format.h"

namespace weft::bench {
namespace {

constexpr std::chrono::seconds kWaitBeforeWidening(5);

// Returns the interface of the preferred IPv4 default route, which the kernel lists first, or an
// empty string if there is no such route.
std::string default_route_interface() {
  std::ifstream routes("/proc/net/route");
  for (std::string line; std::getline(routes, line);) {
    std::istringstream fields(line);
    std::string interface, destination, skipped, mask;
    fields >> interface >> destination >> skipped >> skipped >> skipped >> skipped >> skipped >>
        mask;
    if (destination == "00000000" && mask == "00000000") return interface;
  }
  return {};
}

// Returns the addresses at which another host might reach `interface`, or any interface if none is
// given.
std::vector<SocketAddress> interface_addresses(const std::optional<std::string>& interface,
                                               std::uint16_t port) {
  std::vector<SocketAddress> found;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return found;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const auto address = SocketAddress::from(entry->ifa_addr, port);
    if (address && !address->is_loopback() && !address->is_ipv6_link_local() &&
        (!interface || *interface == entry->ifa_name)) {
      found.push_back(*address);
    }
  }
  freeifaddrs(list);
  return found;
}

std::runtime_error cannot_listen(const Address& root, int error) {
  return std::runtime_error(
      formatted("cannot listen at {}: {}; pass --root with rank 0's host and a free port",
                root.text(), std::strerror(error)));
}

}  // namespace

RootListener::RootListener(const Placement& placement) : root_(placement.root) {
  int error = 0;
  bool reachable = false;
  const auto attempt = [&](const SocketAddress& address) {
    error = listen_at(address);
    // Going on without an address that is taken would send some ranks to whoever has it.
    if (error == EADDRINUSE) throw cannot_listen(root_, error);
    return error == 0;
  };
  for (const SocketAddress& address : resolve(root_)) {
    if (attempt(address) && !address.is_loopback() && !address.is_ipv6_link_local())
      reachable = true;
  }
  const bool same_everywhere = root_.host == "localhost" || is_numeric_host(root_.host);
  if (reachable || same_everywhere || (placement.on_one_host && !sockets_.empty())) {
    if (sockets_.empty()) throw cannot_listen(root_, error);
    return;
  }
  // Without a default route there is no likeliest interface to wait on first.
  widen_at_ = std::chrono::steady_clock::now();
  const auto likeliest = interface_addresses(default_route_interface(), root_.port);
  if (std::ranges::count_if(likeliest, attempt) > 0) *widen_at_ += kWaitBeforeWidening;
  widen_if_due();
  if (sockets_.empty()) throw cannot_listen(root_, error);
}

std::string RootListener::addresses() const { return joined(hosts_, ", "); }

void RootListener::note_admitted(const Socket& rank) {
  const auto reached = SocketAddress::local_end_of(rank);
  if (reached && !reached->is_loopback()) widen_at_.reset();
}

void RootListener::widen_if_due() {
  if (!widen_at_ || std::chrono::steady_clock::now() < *widen_at_) return;
  widen_at_.reset();
  const std::size_t before = sockets_.size();
  for (const SocketAddress& address : interface_addresses(std::nullopt, root_.port)) {
    if (listen_at(address) == EADDRINUSE) throw cannot_listen(root_, EADDRINUSE);
  }
  if (sockets_.size() == before) return;
  std::cerr << formatted(
      "weft: on rank 0's host, '{}' resolves to no address at which other hosts reach it, so rank "
      "0 listens at {}; to listen at only one, give that address in --root\n",
      root_.host, addresses());
}

// Returns 0 if rank 0 now listens at `address`, and otherwise the errno of the failure.
int RootListener::listen_at(const SocketAddress& address) {
  if (std::ranges::count(hosts_, address.host()) > 0) return 0;
  Socket listener = address.open_socket();
  if (!listener.is_open()) return errno;
  const int descriptor = listener.descriptor(), yes = 1;
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  fcntl(descriptor, F_SETFL, O_NONBLOCK);
  if (bind(descriptor, address.raw(), address.length()) != 0 || listen(descriptor, SOMAXCONN) != 0)
    return errno;
  sockets_.push_back(std::move(listener));
  hosts_.push_back(address.host());
  return 0;
}

}  // namespace weft::bench
