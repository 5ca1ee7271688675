// Sends and receives on the socket between two ranks.
#include "plugin/harness/channel.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace weft::test {

void Channel::write(std::span<const std::byte> bytes) const {
  ASSERT_EQ(send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
}

void Channel::read(std::span<std::byte> bytes, Where where) const {
  while (!bytes.empty()) {
    const ssize_t got = recv(socket_, bytes.data(), bytes.size(), 0);
    if (got > 0) {
      bytes = bytes.subspan(got);
    } else if (got == 0 || errno != EINTR) {
      ADD_FAILURE_AT(where.file_name(), static_cast<int>(where.line())) << "the peer never came";
      return;
    }
  }
}

ChannelPair::ChannelPair() {
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets_.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "socketpair");
  }
  // A read from the channel times out later than a wait on the plugin does (kPatience). A hang is
  // therefore reported by the rank that is stuck in the plugin, and not by the rank that waits for
  // it.
  const timeval limit{.tv_sec = kPatience.count() + 5};
  for (const int end : sockets_) setsockopt(end, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
}

ChannelPair::~ChannelPair() {
  for (const int end : sockets_) close(end);
}

}  // namespace weft::test
