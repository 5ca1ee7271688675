// A socket over which ranks talk without the plugin, as they do in NCCL's bootstrap.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <type_traits>

#include "plugin/harness/wait.h"

namespace weft::test {

// One end of a socket pair. A rank that waits on a Channel makes no call into the plugin.
class Channel {
 public:
  explicit Channel(int socket) : socket_(socket) {}

  template <class T>
    requires std::is_trivially_copyable_v<T>
  void tell(const T& value) const {
    write(std::as_bytes(std::span(&value, 1)));
  }

  template <class T>
    requires std::is_trivially_copyable_v<T>
  T hear(Where where = Where::current()) const {
    T value{};
    read(std::as_writable_bytes(std::span(&value, 1)), where);
    return value;
  }

  // A barrier, which returns once the ranks at both ends have called it.
  void meet(Where where = Where::current()) const {
    tell('.');
    hear<char>(where);
  }

 private:
  void write(std::span<const std::byte> bytes) const;
  void read(std::span<std::byte> bytes, Where where) const;

  int socket_;
};

// Both ends of a channel. Make the pair before the ranks are forked, and let each rank take one
// end.
class ChannelPair {
 public:
  ChannelPair();
  ChannelPair(const ChannelPair&) = delete;
  ~ChannelPair();

  Channel end(int side) const { return Channel(sockets_.at(side)); }

 private:
  std::array<int, 2> sockets_{};
};

}  // namespace weft::test
