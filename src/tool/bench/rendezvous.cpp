// Has rank 0 listen on TCP, and every other rank connect to it and say which rank and job it is.
#include "tool/bench/rendezvous.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <memory>
#include <sstream>
#include <system_error>
#include <thread>

#include "common/format.h"

namespace weft::bench {
namespace {

// The first word that a joining rank sends, by which rank 0 tells it from other programs.
constexpr std::string_view kJoinMagic = "weft-bench-1";
constexpr timeval kJoinRequestTimeout{.tv_sec = 2};
constexpr timeval kNoTimeLimit{};

struct AddressesDeleter {
  void operator()(addrinfo* list) const { freeaddrinfo(list); }
};
using Addresses = std::unique_ptr<addrinfo, AddressesDeleter>;

Addresses resolve(const Address& root) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(root.host.c_str(), std::to_string(root.port).c_str(), &hints, &list);
  if (error != 0) {
    throw std::runtime_error(formatted("cannot find rank 0's host '{}': {}; correct it with --root",
                                       root.host, gai_strerror(error)));
  }
  return Addresses(list);
}

template <class T>
void set_option(const Socket& socket, int level, int name, const T& value) {
  setsockopt(socket.descriptor(), level, name, &value, sizeof value);
}

Socket open_socket(const addrinfo& address) {
  Socket opened(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // Sockets that are accepted from a listener inherit its TCP_NODELAY.
  set_option(opened, IPPROTO_TCP, TCP_NODELAY, 1);
  return opened;
}

// Changes `address`, at which rank 0 is about to listen, to the wildcard address, unless `root` is
// a numeric address or localhost. The wildcard is needed because a host often resolves its own name
// to a loopback address, which the other hosts cannot reach.
void widen_unless_literal(const Address& root, addrinfo& address) {
  in6_addr parsed{};
  if (root.host == "localhost" || inet_pton(address.ai_family, root.host.c_str(), &parsed) == 1) {
    return;
  }
  if (address.ai_family == AF_INET) {
    reinterpret_cast<sockaddr_in*>(address.ai_addr)->sin_addr.s_addr = INADDR_ANY;
  } else {
    reinterpret_cast<sockaddr_in6*>(address.ai_addr)->sin6_addr = in6addr_any;
  }
}

Socket listen_at(const Address& root) {
  const Addresses addresses = resolve(root);
  int error = 0;
  for (addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    widen_unless_literal(root, *address);
    Socket listener = open_socket(*address);
    set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    if (bind(listener.descriptor(), address->ai_addr, address->ai_addrlen) == 0 &&
        listen(listener.descriptor(), SOMAXCONN) == 0) {
      return listener;
    }
    error = errno;
    if (error == EADDRINUSE) break;
  }
  throw std::runtime_error(
      formatted("cannot listen at {}: {}; pass --root with rank 0's host and a free port",
                root.text(), std::strerror(error)));
}

struct JoinRequest {
  int rank = 0;
  std::string job;
};

// Reads the first message on a connection that rank 0 has accepted. Returns nothing if the other
// end is some other program, or stays silent for kJoinRequestTimeout.
std::optional<JoinRequest> read_join_request(const Socket& caller) {
  set_option(caller, SOL_SOCKET, SO_RCVTIMEO, kJoinRequestTimeout);
  std::istringstream words(caller.receive().value_or(""));
  set_option(caller, SOL_SOCKET, SO_RCVTIMEO, kNoTimeLimit);
  std::string magic;
  JoinRequest request;
  if (words >> magic >> request.rank >> std::ws && magic == kJoinMagic &&
      std::getline(words, request.job)) {
    return request;
  }
  return std::nullopt;
}

std::vector<Socket> admit_ranks(const Placement& placement, const std::string& job,
                                Watchdog& watchdog) {
  const Socket listener = listen_at(placement.root);
  std::vector<Socket> sockets(placement.size);
  for (int missing = 1; missing < placement.size; ++missing) {
    watchdog.expect(formatted("rank {} to join at {}", missing, placement.root.text()));
    while (!sockets[missing].is_open()) {
      Socket caller(accept4(listener.descriptor(), nullptr, nullptr, SOCK_CLOEXEC));
      if (!caller.is_open() && errno != EINTR && errno != ECONNABORTED) {
        throw std::system_error(errno, std::generic_category(), "cannot accept a rank");
      }
      const std::optional<JoinRequest> request = read_join_request(caller);
      if (!request) continue;
      if (request->job != job) {
        throw std::runtime_error(
            formatted("rank {} runs '{}', but rank 0 runs '{}'", request->rank, request->job, job));
      }
      if (request->rank < 1 || request->rank >= placement.size ||
          sockets[request->rank].is_open()) {
        throw std::runtime_error(formatted(
            "a second process claims rank {}: give each job its own --root", request->rank));
      }
      sockets[request->rank] = std::move(caller);
      watchdog.advanced();
    }
  }
  return sockets;
}

// Connects to rank 0, and keeps trying because rank 0 may not have started yet. Only the watchdog
// ends the retries.
Socket join_root(const Placement& placement, const std::string& job) {
  const Addresses addresses = resolve(placement.root);
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    for (const addrinfo* address = addresses.get(); address != nullptr;
         address = address->ai_next) {
      Socket link = open_socket(*address);
      if (connect(link.descriptor(), address->ai_addr, address->ai_addrlen) == 0 &&
          link.send(formatted("{} {} {}", kJoinMagic, placement.rank, job))) {
        return link;
      }
    }
  }
}

}  // namespace

std::vector<Socket> rendezvous(const Placement& placement, const std::string& workload,
                               Watchdog& watchdog) {
  const std::string job = formatted("{} --ranks {}", workload, placement.size);
  watchdog.expect(formatted("rank 0 to listen at {}", placement.root.text()));
  if (placement.rank == 0) return admit_ranks(placement, job, watchdog);
  std::vector<Socket> sockets;
  sockets.push_back(join_root(placement, job));
  return sockets;
}

}  // namespace weft::bench
