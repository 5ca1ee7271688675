// Tests of the rules for isend, irecv, iflush and test.
#include <algorithm>

#include "plugin/harness/session.h"

namespace weft::test {
namespace {

constexpr std::size_t kSlot = 100;

// Labels: data-path
TEST(Send, GetsNoRequestUntilAReceiveIsPosted) {
  run_connected({}, [](Rank& rank, Connection& connection) {
    if (connection.sends()) {
      const Region region(connection, 8);
      for_a_while([&] { EXPECT_EQ(connection.try_send(region.all()), nullptr); });
    }
    rank.peer.meet();
    transfer(connection, 8);
  });
}

// Labels: data-path
TEST(Send, GetsNoRequestFromAReceiveWithAnotherTag) {
  run_connected({.environment = {{"WEFT_EAGER_MAX", "0"}}}, [](Rank& rank, Connection& connection) {
    const Region region(connection, kSlot);
    Request* request = connection.sends() ? nullptr : connection.post(region.all(7));
    rank.peer.meet();
    if (connection.sends()) {
      write_payload(region.bytes(), 1);
      for_a_while([&] { EXPECT_EQ(connection.try_send(region.all(8)), nullptr); });
      request = connection.post(region.all(7));
    }
    connection.wait(request);
    expect_payload(region.bytes(), kSlot, 1);
  });
}

// Labels: data-path
TEST(Requests, AtMost32ReceivesOfEightBuffersAnd256SendsAreOpenAtOnce) {
  constexpr std::size_t kGroup = loader::kMaxGroup, kSends = abi::kMaxRequests * kGroup;
  run_connected({}, [&](Rank& rank, Connection& connection) {
    // Each round uses every request that a connection may have open, so the later rounds show that
    // finished requests can be used again. Three rounds also wrap the 9-bit entry number in a
    // write's immediate.
    for (int round = 0; round < 3; ++round) {
      const Region region(connection, kSends * kSlot);
      std::vector<ReceiveBuffer> slots(kSends);
      for (std::size_t i = 0; i < kSends; ++i) slots[i] = region.slice(i * kSlot, kSlot);
      std::vector<Request*> requests;
      if (connection.sends()) {
        write_payload(region.bytes(), round);
        rank.peer.meet();
        for (const ReceiveBuffer& slot : slots) requests.push_back(connection.post(slot));
        for_a_while([&] { EXPECT_EQ(connection.try_send(slots[0]), nullptr); });
      } else {
        for (std::size_t i = 0; i < kSends; i += kGroup) {
          requests.push_back(connection.post_group(std::span(slots).subspan(i, kGroup)));
        }
        EXPECT_EQ(connection.try_receive(std::span(slots).first(1)), nullptr);
        rank.peer.meet();
      }
      // The newest request is tested first, because testing one request must advance the others.
      std::ranges::reverse(requests);
      for (Request* request : requests) EXPECT_EQ(connection.wait(request), int{kSlot});
      expect_payload(region.bytes(), kSends * kSlot, round);
    }
    // The receiver waits here so that it does not close early. The sender's extra isend, which must
    // give a null request, could otherwise fail because the connection has closed.
    rank.peer.meet();
  });
}

// Labels: data-path
TEST(Requests, KeepTheirResultWhileManyLaterOnesFinish) {
  run_connected({}, [](Rank&, Connection& connection) {
    const Region region(connection, kSlot);
    if (connection.sends()) write_payload(region.bytes(), 1);
    Request* oldest = connection.post(region.all());
    for (std::size_t size = 1; size < abi::kMaxRequests; ++size) transfer(connection, size);
    EXPECT_EQ(connection.wait(oldest), int{kSlot});
    expect_payload(region.bytes(), kSlot, 1);
  });
}

TEST(Receive, IsNotDoneUntilEveryBufferOfItsGroupIsFilled) {
  run_connected({}, [](Rank& rank, Connection& connection) {
    const Region region(connection, 2 * kSlot);
    const std::array group{region.slice(0, kSlot, 1), region.slice(kSlot, kSlot, 2)};
    if (connection.sends()) {
      write_payload(region.bytes(), 1);
      connection.wait(connection.post(group[1]));
      rank.peer.tell('.');
      rank.peer.hear<char>();
      connection.wait(connection.post(group[0]));
    } else {
      Request* request = connection.post_group(group);
      rank.peer.hear<char>();
      for_a_while([&] { EXPECT_FALSE(connection.done(request)); });
      rank.peer.tell('.');
      connection.wait(request);
    }
    expect_payload(region.bytes(), 2 * kSlot, 1);
  });
}

// Labels: data-path
TEST(Receive, GivesARealRequestForTheOptionalCompletionMarker) {
  run_connected(
      {}, [](Rank&, Connection& sender) { transfer(sender, 64 * KiB); },
      [](Rank&, Connection& receiver) {
        const Region region(receiver, 64 * KiB);
        const std::array group{region.all()};
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        auto* const marker = reinterpret_cast<Request*>(abi::kOptionalRecvCompletion);
        Request* request = nullptr;
        until("irecv accepts", [&] {
          request = marker;
          EXPECT_OK(receiver.plugin().irecv(receiver.comm(), group, request));
          return request != nullptr;
        });
        ASSERT_NE(request, marker);
        receiver.wait(request);
        expect_payload(region.bytes(), 64 * KiB, 64 * KiB);
      });
}

TEST(Flush, OfHostMemoryIsFinishedAtOnce) {
  run_alone({}, [](Rank&) {
    Session session;
    Ends ends = session.connect_to_self();
    const Region region(ends.receiver, kSlot);
    const std::array group{region.all(), region.slice(0, 0)};
    auto* request = stale<Request>();
    EXPECT_OK(session.plugin().iflush(ends.receiver.comm(), group, request));
    EXPECT_EQ(request, nullptr);
  });
}

// With NCCL_OOB_NET_ENABLE, NCCL runs its bootstrap over the plugin, and passes null for optional
// arguments such as device handles, profiler handles and test's sizes.
TEST(Bootstrap, MayPassNullForEveryOptionalArgument) {
  run_alone({}, [](Rank&) {
    Session session;
    const auto& net = raw_table<abi::NetV12>(12);
    Listening listening = session.listen();
    void *out = nullptr, *in = nullptr;
    until("both ends are connected", [&] {
      if (out == nullptr) {
        EXPECT_OK(net.connect(session.context(), 0, listening.handle.data(), &out, nullptr));
      }
      if (in == nullptr) {
        EXPECT_OK(net.accept(listening.listener, &in, nullptr));
      }
      return out != nullptr && in != nullptr;
    });
    Connection sender(session.plugin(), static_cast<Comm*>(out), Connection::End::sending);
    Connection receiver(session.plugin(), static_cast<Comm*>(in), Connection::End::receiving);
    const Region source(sender, kSlot), target(receiver, kSlot);
    write_payload(source.bytes(), 1);

    void *data = target.bytes().data(), *memory = target.all().memory, *request = nullptr;
    std::size_t size = kSlot;
    int tag = 0;
    until("irecv accepts", [&] {
      EXPECT_OK(net.irecv(in, 1, &data, &size, &tag, &memory, nullptr, &request));
      return request != nullptr;
    });
    Request* send = sender.post(source.all());
    until("the receive is done", [&] { return receiver.done(static_cast<Request*>(request)); });
    until("the send is done", [&] { return sender.done(send); });
    expect_payload(target.bytes(), kSlot, 1);
    // The listener is closed only now, because NCCL's bootstrap keeps its listener until the end.
    EXPECT_OK(session.plugin().close_listen(listening.listener));
  });
}

}  // namespace
}  // namespace weft::test
