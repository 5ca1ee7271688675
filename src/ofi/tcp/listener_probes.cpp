// Makes non-blocking connections to peers' listening sockets, and resets those that succeed.
#include "ofi/tcp/listener_probes.h"

#include <netinet/in.h>
#include <rdma/fabric.h>
#include <sys/socket.h>

#include <cerrno>

namespace weft::ofi {
namespace {

// An attempt that has no answer by then starts again, because the kernel's own retries back off.
constexpr std::chrono::seconds kAttemptInterval{1};

UniqueFd socket_on(const Nic& nic) {
  const auto* source = static_cast<const sockaddr*>(nic.info->src_addr);
  UniqueFd opened(socket(source->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  // The connection must end with a reset. libfabric 1.17 can take an orderly end for "try again",
  // and then keeps the accepted socket and polls it for ever.
  const linger reset{.l_onoff = 1, .l_linger = 0};
  const bool ready =
      opened.is_open() &&
      setsockopt(opened.number(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset) == 0 &&
      bind(opened.number(), source, static_cast<socklen_t>(nic.info->src_addrlen)) == 0;
  return ready ? std::move(opened) : UniqueFd();
}

// Starts to connect, or gives the state of the attempt that has been started, as an errno.
int try_connect(const UniqueFd& from, const Address& to) {
  const auto* target = reinterpret_cast<const sockaddr*>(to.bytes.data());
  return connect(from.number(), target, sizeof(sockaddr_in6)) == 0 ? 0 : errno;
}

}  // namespace

bool ListenerProbes::is_refused(const Nic& nic, const Address& listener, Time now) {
  Probe& probe = probes_[listener];
  probe.last_asked = now;
  const auto advance = [&] {
    if (!probe.socket.is_open()) return;
    const int state = try_connect(probe.socket, listener);
    if (state == EINPROGRESS || state == EALREADY) return;
    probe.refused = state == ECONNREFUSED;
    probe.socket = UniqueFd();
  };
  advance();
  if (!probe.refused && now >= probe.next_attempt) {
    probe.socket = socket_on(nic);
    probe.next_attempt = now + kAttemptInterval;
    advance();
    advance();  // A listener on this host has answered already.
  }
  return probe.refused;
}

void ListenerProbes::expire(Time now) {
  std::erase_if(
      probes_, [&](const auto& one) { return now - one.second.last_asked > 2 * kAttemptInterval; });
}

}  // namespace weft::ofi
