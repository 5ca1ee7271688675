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

// Returns how many there were.
std::size_t shut_sockets(std::span<const Listening> endpoints) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir("/proc/self/fd"), closedir);
  std::size_t count = 0;
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    int descriptor = -1;
    std::from_chars(entry->d_name, entry->d_name + std::strlen(entry->d_name), descriptor);
    if (!bound_to_any(descriptor, endpoints)) continue;
    // Another thread may close and reuse the number meanwhile; a copy stays what it is.
    const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) continue;
    if (bound_to_any(copy, endpoints)) shutdown(copy, SHUT_RDWR);
    ::close(copy);
    ++count;
  }
  return count;
}

}  // namespace

void shutdown_sockets(std::span<const Listening> endpoints) noexcept {
  // A socket that waits for a receive buffer never goes, but that one the provider does track.
  constexpr int kMaxRounds = 16;
  constexpr std::size_t kEventsPerPoll = 32;  // The provider takes at least this many.
  shut_sockets(endpoints);  // The listeners among them, so the next round misses none.
  for (int round = 0; round < kMaxRounds; ++round) {
    const std::size_t sockets = shut_sockets(endpoints);
    for (std::size_t polls = 0; polls <= sockets / kEventsPerPoll; ++polls) {
      for (const Listening& endpoint : endpoints) fi_cq_read(endpoint.completions, nullptr, 0);
    }
    if (sockets <= endpoints.size()) return;  // Only the listeners are left.
  }
}

}  // namespace weft::ofi
