// A stream socket that carries whole messages between two ranks.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "common/unique_fd.h"

namespace weft::bench {

// A function that a receive calls repeatedly while it has no data, in place of sleeping. If the
// function is empty, the receive blocks.
using WhileWaiting = std::function<void()>;

class Socket {
 public:
  Socket() = default;
  // Takes ownership of `descriptor`, which may be -1 for a socket that is not open.
  explicit Socket(int descriptor) : fd_(descriptor) {}

  static std::pair<Socket, Socket> pair();

  int descriptor() const { return fd_.number(); }
  bool is_open() const { return fd_.is_open(); }

  // send() returns false, and receive() returns nothing, once the other end has closed.
  [[nodiscard]] bool send(std::string_view message) const;
  std::optional<std::string> receive(const WhileWaiting& while_waiting = {}) const;

  enum class Partial { incomplete, complete, failed };
  // Reads what has arrived of one message, without waiting. `received` starts empty, and must be
  // passed again while the result is `incomplete`. It holds the message once that is `complete`.
  // The result is `failed` if the other end has closed, or announces more than `longest` bytes.
  Partial receive_available(std::string& received, std::size_t longest) const;

 private:
  UniqueFd fd_;
};

}  // namespace weft::bench
