// Wrappers that call the plugin on one end of a connection, as NCCL does. A function that returns
// no Result fails the test if the plugin gives an error.
#pragma once

#include <array>
#include <ostream>
#include <utility>

#include "plugin/harness/buffer.h"
#include "tool/loader/plugin.h"

#define EXPECT_OK(call) EXPECT_EQ(call, ::weft::abi::Result::success)

namespace weft::abi {
inline void PrintTo(Result result, std::ostream* out) { *out << loader::name_of(result); }
}  // namespace weft::abi

namespace weft::test {

using abi::Result;
using loader::Comm;
using loader::Memory;
using loader::Plugin;
using loader::ReceiveBuffer;
using loader::Request;

// The sizes that test() reports. There is one spare element, to show a write past the last size.
using Sizes = std::array<int, loader::kMaxGroup + 1>;
// Outputs are set to this value before a call, to show whether the plugin wrote them.
inline constexpr int kUnwritten = -77;

// Returns a pointer that is not null and means nothing, such as NCCL may leave in an output
// argument.
template <class T>
T* stale() {
  static std::max_align_t anything;
  return reinterpret_cast<T*>(&anything);
}

class Connection {
 public:
  enum class End { sending, receiving };

  Connection(Plugin& plugin, Comm* comm, End end) : plugin_(plugin), comm_(comm), end_(end) {}
  Connection(Connection&& other) noexcept
      : plugin_(other.plugin_), comm_(std::exchange(other.comm_, nullptr)), end_(other.end_) {}
  ~Connection() { close(); }

  void close();
  Plugin& plugin() const { return plugin_; }
  Comm* comm() const { return comm_; }
  bool sends() const { return end_ == End::sending; }

  Memory* reg(Bytes bytes);
  void dereg(Memory* memory);

  // try_send, try_receive and done each call the plugin exactly once. A null request means that the
  // plugin said "try again".
  Request* try_send(const ReceiveBuffer& source);
  Request* try_receive(std::span<const ReceiveBuffer> group);
  bool done(Request* request, Sizes* sizes = nullptr);

  // Posts a send or a receive, whichever this end does, and retries until the plugin gives a
  // request.
  Request* post(const ReceiveBuffer& buffer, Where where = Where::current());
  Request* post_group(std::span<const ReceiveBuffer> group, Where where = Where::current());
  // Polls until the request is done, and returns the size of its first buffer.
  int wait(Request* request, Where where = Where::current());

  // Both overloads of outcome poll until the request is done or a call to the plugin fails, and
  // return the last call's result. The overload that takes a buffer first posts a send or a receive
  // of it.
  Result outcome(Request* request, Where where = Where::current());
  Result outcome(const ReceiveBuffer& buffer, Where where = Where::current());

 private:
  Result start(const ReceiveBuffer& buffer, Request*& request, Where where);

  Plugin& plugin_;
  Comm* comm_;
  End end_;
};

// A buffer registered on one connection.
class Region : public Buffer {
 public:
  Region(Connection& connection, std::size_t size, std::size_t misalignment = 0)
      : Buffer(size, misalignment), connection_(connection), memory_(connection.reg(bytes())) {}
  ~Region() { dereg(); }

  // Deregisters the buffer. It does nothing once the connection has closed, because deregMr needs
  // an open connection.
  void dereg();
  ReceiveBuffer all(int tag = 0) const { return {bytes(), tag, memory_}; }
  ReceiveBuffer slice(std::size_t offset, std::size_t size, int tag = 0) const {
    return {bytes().subspan(offset, size), tag, memory_};
  }

 private:
  Connection& connection_;
  Memory* memory_;
};

// Moves one message of this size and checks its bytes. Both ends must call this function.
void transfer(Connection& connection, std::size_t size, Where where = Where::current());

// Moves two small messages, so that the sender gets eager credit and can send its next small
// message before the receive is posted. Both ends must call this function.
inline void earn_eager_credit(Connection& connection) {
  transfer(connection, 8);
  transfer(connection, 8);
}

}  // namespace weft::test
