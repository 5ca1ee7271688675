// Finds a TCP endpoint's sockets in /proc/self/fd, and shuts them down.
#include "ofi/tcp/shutdown_sockets.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <memory>

namespace weft::ofi {
namespace {

bool bound_to_any(int descriptor, std::span<const Listening> endpoints) {
  Address local;
  socklen_t size = local.bytes.size();
  int type = 0;
  socklen_t type_size = sizeof type;
  return getsockname(descriptor, reinterpret_cast<sockaddr*>(local.bytes.data()), &size) == 0 &&
         std::ranges::count(endpoints, local, &Listening::address) > 0 &&
         getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &type_size) == 0 && type == SOCK_STREAM;
}

// Shuts down every stream socket that is bound to one of the endpoints' addresses, and returns how
// many there were.
std::size_t shut_sockets(std::span<const Listening> endpoints) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir("/proc/self/fd"), closedir);
  std::size_t count = 0;
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    int descriptor = -1;
    std::from_chars(entry->d_name, entry->d_name + std::strlen(entry->d_name), descriptor);
    if (!bound_to_any(descriptor, endpoints)) continue;
    // Another thread may close the descriptor and reuse its number at any time, so the socket is
    // duplicated and the duplicate is checked again.
    const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) continue;
    if (bound_to_any(copy, endpoints)) ::shutdown(copy, SHUT_RDWR);
    ::close(copy);
    ++count;
  }
  return count;
}

}  // namespace

void shutdown_sockets(std::span<const Listening> endpoints) noexcept {
  // The rounds of shutting down and polling are limited, because the provider never discards a
  // socket that is waiting for a receive buffer. Such a socket is safe to leave, since the provider
  // tracks it and closes it with its endpoint.
  constexpr int kMaxRounds = 16;
  // One poll lets the provider handle at least this many sockets' events, so each round polls once
  // for every this many sockets.
  constexpr std::size_t kEventsPerPoll = 32;
  // The listening sockets are shut down before the rounds begin, so that no new connection can be
  // accepted after a round has looked for sockets.
  shut_sockets(endpoints);
  for (int round = 0; round < kMaxRounds; ++round) {
    const std::size_t sockets = shut_sockets(endpoints);
    for (std::size_t polls = 0; polls <= sockets / kEventsPerPoll; ++polls) {
      for (const Listening& endpoint : endpoints) fi_cq_read(endpoint.completions, nullptr, 0);
    }
    if (sockets <= endpoints.size()) return;  // Only the listening sockets are left.
  }
}

}  // namespace weft::ofi
