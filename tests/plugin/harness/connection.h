// One end of a connection, called as NCCL calls it. Whatever returns no Result must succeed.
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

using Sizes = std::array<int, loader::kMaxGroup + 1>;
inline constexpr int kUnwritten = -77;

// What NCCL may leave in an output: a pointer that is not null and means nothing.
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

  // One call each. Null means "try again".
  Request* try_send(const ReceiveBuffer& source);
  Request* try_receive(std::span<const ReceiveBuffer> group);
  bool done(Request* request, Sizes* sizes = nullptr);

  // A send or a receive, whichever this end does. It retries until there is a request.
  Request* post(const ReceiveBuffer& buffer, Where where = Where::current());
  Request* post_group(std::span<const ReceiveBuffer> group, Where where = Where::current());
  // Returns the first buffer's size.
  int wait(Request* request, Where where = Where::current());

  // These poll until the request is done or a call fails.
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

  // Does nothing once the connection has closed.
  void dereg();
  ReceiveBuffer all(int tag = 0) const { return {bytes(), tag, memory_}; }
  ReceiveBuffer slice(std::size_t offset, std::size_t size, int tag = 0) const {
    return {bytes().subspan(offset, size), tag, memory_};
  }

 private:
  Connection& connection_;
  Memory* memory_;
};

// Both ends call it, to move and check one message.
void transfer(Connection& connection, std::size_t size, Where where = Where::current());

// Both ends call it. Afterwards the sender may send a small message that has no receive yet.
inline void earn_eager_credit(Connection& connection) {
  transfer(connection, 8);
  transfer(connection, 8);
}

}  // namespace weft::test
