// Frames each message on a stream socket with a 32-bit length.
#include "tool/bench/socket.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <system_error>

namespace weft::bench {
namespace {

using Length = std::uint32_t;

// Reads `length` bytes, or returns nothing if the socket closes or fails first. The
// string grows only as bytes arrive, so a bogus length from some other program allocates nothing.
std::optional<std::string> read_exactly(int descriptor, std::size_t length,
                                        const WhileWaiting& while_waiting) {
  std::string bytes;
  std::array<char, 16384> piece;
  while (bytes.size() < length) {
    const ssize_t got =
        recv(descriptor, piece.data(), std::min(piece.size(), length - bytes.size()),
             while_waiting ? MSG_DONTWAIT : 0);
    if (got > 0) {
      bytes.append(piece.data(), got);
    } else if (got < 0 && errno == EAGAIN && while_waiting) {
      while_waiting();
    } else if (got == 0 || errno != EINTR) {
      return std::nullopt;
    }
  }
  return bytes;
}

}  // namespace

std::pair<Socket, Socket> Socket::pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot link the ranks");
  }
  return {Socket(ends[0]), Socket(ends[1])};
}

bool Socket::send(std::string_view message) const {
  const auto length = static_cast<Length>(message.size());
  std::string frame(reinterpret_cast<const char*>(&length), sizeof length);
  frame += message;
  for (std::string_view rest = frame; !rest.empty();) {
    const ssize_t sent = ::send(descriptor(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) rest.remove_prefix(sent);
  }
  return true;
}

std::optional<std::string> Socket::receive(const WhileWaiting& while_waiting) const {
  const auto header = read_exactly(descriptor(), sizeof(Length), while_waiting);
  if (!header) return std::nullopt;
  Length length = 0;
  std::memcpy(&length, header->data(), sizeof length);
  return read_exactly(descriptor(), length, while_waiting);
}

Socket::Partial Socket::receive_available(std::string& received, std::size_t longest) const {
  for (;;) {
    Length length = 0;
    if (received.size() >= sizeof length) std::memcpy(&length, received.data(), sizeof length);
    if (length > longest) return Partial::failed;
    std::string piece(sizeof length + length - received.size(), '\0');
    if (piece.empty()) break;
    const ssize_t got = recv(descriptor(), piece.data(), piece.size(), MSG_DONTWAIT);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return Partial::incomplete;
    if (got <= 0) return Partial::failed;
    received.append(piece, 0, got);
  }
  received.erase(0, sizeof(Length));
  return Partial::complete;
}

}  // namespace weft::bench
