// A stream socket that carries whole messages between two ranks.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace weft::bench {

// Called over and over in place of sleeping. May be empty.
using WhileWaiting = std::function<void()>;

class Socket {
 public:
  Socket() = default;
  explicit Socket(int descriptor) : descriptor_(descriptor) {}
  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Socket();

  static std::pair<Socket, Socket> pair();

  int descriptor() const { return descriptor_; }
  bool is_open() const { return descriptor_ >= 0; }

  // False, or empty, once the other end is gone.
  [[nodiscard]] bool send(std::string_view message) const;
  std::optional<std::string> receive(const WhileWaiting& while_waiting = {}) const;

 private:
  int descriptor_ = -1;
};

}  // namespace weft::bench
