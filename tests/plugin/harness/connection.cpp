// Makes NCCL's calls on a connection, and checks that the plugin writes every output.
#include "plugin/harness/connection.h"

namespace weft::test {

void Connection::close() {
  Comm* comm = std::exchange(comm_, nullptr);
  if (comm == nullptr) return;
  EXPECT_OK(sends() ? plugin_.close_send(comm) : plugin_.close_recv(comm));
}

Memory* Connection::reg(Bytes bytes) {
  Memory* memory = nullptr;
  EXPECT_OK(plugin_.reg_mr(comm_, bytes, abi::kPtrHost, memory));
  EXPECT_TRUE(memory != nullptr || bytes.empty()) << "NCCL takes a null handle for a failure";
  return memory;
}

void Connection::dereg(Memory* memory) { EXPECT_OK(plugin_.dereg_mr(comm_, memory)); }

Request* Connection::try_send(const ReceiveBuffer& source) {
  auto* request = stale<Request>();
  EXPECT_OK(plugin_.isend(comm_, source.bytes, source.tag, source.memory, request));
  EXPECT_NE(request, stale<Request>()) << "isend must always write *request";
  return request;
}

Request* Connection::try_receive(std::span<const ReceiveBuffer> group) {
  auto* request = stale<Request>();
  EXPECT_OK(plugin_.irecv(comm_, group, request));
  EXPECT_NE(request, stale<Request>()) << "irecv must always write *request";
  return request;
}

bool Connection::done(Request* request, Sizes* sizes) {
  int done = kUnwritten;
  if (sizes != nullptr) sizes->fill(kUnwritten);
  EXPECT_OK(plugin_.test(request, done, sizes != nullptr ? sizes->data() : nullptr));
  EXPECT_NE(done, kUnwritten) << "test must always write *done";
  return done != 0;
}

Result Connection::start(const ReceiveBuffer& buffer, Request*& request, Where where) {
  Result result{};
  const auto accepted = [&] {
    request = stale<Request>();
    result = sends() ? plugin_.isend(comm_, buffer.bytes, buffer.tag, buffer.memory, request)
                     : plugin_.irecv(comm_, {&buffer, 1}, request);
    EXPECT_NE(request, stale<Request>()) << "*request must always be written";
    return result != Result::success || request != nullptr;
  };
  until("the plugin gives a request", accepted, where);
  return result;
}

Request* Connection::post(const ReceiveBuffer& buffer, Where where) {
  Request* request = nullptr;
  EXPECT_OK(start(buffer, request, where)) << "from " << where.file_name() << ":" << where.line();
  return request;
}

Request* Connection::post_group(std::span<const ReceiveBuffer> group, Where where) {
  Request* request = nullptr;
  until("irecv gives a request", [&] { return (request = try_receive(group)) != nullptr; }, where);
  return request;
}

int Connection::wait(Request* request, Where where) {
  Sizes sizes;
  until("the request is done", [&] { return done(request, &sizes); }, where);
  return sizes[0];
}

Result Connection::outcome(Request* request, Where where) {
  Result result{};
  const auto ended = [&] {
    int done = 0;
    result = plugin_.test(request, done, nullptr);
    return result != Result::success || done != 0;
  };
  until("the request is done or has failed", ended, where);
  return result;
}

Result Connection::outcome(const ReceiveBuffer& buffer, Where where) {
  Request* request = nullptr;
  const Result result = start(buffer, request, where);
  return result == Result::success ? outcome(request, where) : result;
}

void Region::dereg() {
  Memory* memory = std::exchange(memory_, nullptr);
  if (memory != nullptr && connection_.comm() != nullptr) connection_.dereg(memory);
}

void transfer(Connection& connection, std::size_t size, Where where) {
  const testing::ScopedTrace trace(where.file_name(), static_cast<int>(where.line()), size);
  Region region(connection, size);
  if (connection.sends()) write_payload(region.bytes(), size);
  EXPECT_EQ(connection.wait(connection.post(region.all(), where), where), static_cast<int>(size));
  expect_payload(region.bytes(), size, size, where);
}

}  // namespace weft::test
