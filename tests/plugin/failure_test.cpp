// Tests that a wrong call or a departed peer fails one connection, permanently and with one
// warning.
#include "plugin/harness/log.h"
#include "plugin/harness/session.h"

namespace weft::test {
namespace {

// Runs `body` on one connection, and checks that another connection of the same worker still works
// afterwards.
void with_bystander(const Job& job, const ConnectedRole& body) {
  run_pair(job, [&](Rank& rank) {
    Session session;
    Connection bystander = session.open(rank), connection = session.open(rank);
    transfer(bystander, MiB);
    body(rank, connection);
    rank.peer.meet();
    connection.close();
    transfer(bystander, MiB);
  });
}

void expect_reported_once_and_for_good(Connection& connection, const Region& region, Result error) {
  expect_one_warning();
  for (int i = 0; i < 3; ++i) EXPECT_EQ(connection.outcome(region.slice(0, 1)), error);
  EXPECT_EQ(take_warnings(), Lines{});
}

void expect_both_fail_and_one_blames_usage(Rank& rank, Result ours) {
  EXPECT_NE(ours, Result::success);
  rank.peer.tell(ours);
  const auto theirs = rank.peer.hear<Result>();
  EXPECT_TRUE(ours == Result::invalid_usage || theirs == Result::invalid_usage);
}

TEST(OversizedSend, FailsBothEndsAndWritesNothingPastTheReceive) {
  for (const std::size_t capacity : {std::size_t{0}, MiB}) {
    with_bystander({.environment = {{"WEFT_EAGER_MAX", "0"}}}, [&](Rank& rank, Connection& end) {
      const Region region(end, capacity + 1);
      if (end.sends()) write_payload(region.bytes(), 1);
      const Result result = end.outcome(region.slice(0, capacity + end.sends()));
      expect_both_fail_and_one_blames_usage(rank, result);
      expect_reported_once_and_for_good(end, region, result);
      EXPECT_TRUE(end.sends() || region.bytes().back() == kBlank);
    });
  }
}

// Labels: needs-eager, data-path
TEST(OversizedSend, ThatWentEagerlyFailsTheReceiveAndThenTheSender) {
  SKIP_WITHOUT_EAGER_SENDS();
  with_bystander({}, [](Rank& rank, Connection& end) {
    earn_eager_credit(end);
    const Region region(end, 64 * KiB);
    if (end.sends()) {
      write_payload(region.bytes(), 1);
      end.wait(end.post(region.slice(0, 101)));
    }
    rank.peer.meet();
    const Result result = end.outcome(end.sends() ? region.all() : region.slice(0, 100));
    expect_both_fail_and_one_blames_usage(rank, result);
    expect_reported_once_and_for_good(end, region, result);
    if (!end.sends()) expect_all(region.bytes().subspan(100), kBlank);
  });
}

TEST(WrongCall, ABufferOutsideItsRegistrationIsAnInternalError) {
  run_alone({}, [](Rank&) {
    Session session;
    // A registration may be rounded to whole pages, so each stray buffer reaches more than a page
    // outside the registered range.
    const Buffer buffer(3 * MiB);
    const Bytes all = buffer.bytes(), registered = all.subspan(MiB, MiB);
    for (const Bytes stray : {all.first(MiB + 1), all.subspan(2 * MiB - 1), all, all.last(8)}) {
      for (const bool sending : {true, false}) {
        Ends ends = session.connect_to_self();
        Connection& end = sending ? ends.sender : ends.receiver;
        Memory* memory = end.reg(registered);
        EXPECT_EQ(end.outcome({stray, 0, memory}), Result::internal_error);
        expect_one_warning();
        end.dereg(memory);
        (sending ? ends.receiver : ends.sender).close();
        end.close();
        // The connection's other end may also have warned of the failure, and a warning that is
        // left in the log fails the test.
        take_warnings();
      }
    }
    expect_all(all, kBlank);
  });
}

TEST(WrongCall, AReceiveWithABadNumberOfBuffersIsAnInternalError) {
  run_pair({}, [](Rank& rank) {
    Session session;
    for (const int count : {0, -1, 9}) {
      Connection end = session.open(rank);
      if (!end.sends()) {
        void *data[9] = {}, *memories[9] = {}, *request = nullptr;
        std::size_t sizes[9] = {};
        int tags[9] = {};
        EXPECT_EQ(raw_table<abi::NetV12>(12).irecv(end.comm(), count, data, sizes, tags, memories,
                                                   nullptr, &request),
                  Result::internal_error);
        expect_one_warning();
      }
      rank.peer.meet();
    }
    session.finalize();
    // Rank 0 may also have warned of the other rank's failures, so its warnings are discarded.
    if (rank.index == 0) take_warnings();
  });
}

TEST(WrongCall, ANegativeSizeIsAnError) {
  run_connected({.version = 6}, [](Rank& rank, Connection& end) {
    const Region region(end, KiB);
    const auto& net = raw_table<abi::NetV6>(6);
    void *data = region.bytes().data(), *memory = region.all().memory, *request = nullptr;
    int size = -1, tag = 0;
    EXPECT_NE(end.sends() ? net.isend(end.comm(), data, size, tag, memory, &request)
                          : net.irecv(end.comm(), 1, &data, &size, &tag, &memory, &request),
              Result::success);
    expect_one_warning();
    rank.peer.meet();
  });
}

TEST(ClosedReceiver, FailsASendWithARemoteError) {
  with_bystander({}, [](Rank&, Connection& end) {
    if (!end.sends()) return end.close();
    const Region region(end, MiB);
    EXPECT_EQ(end.outcome(region.all()), Result::remote_error);
    expect_reported_once_and_for_good(end, region, Result::remote_error);
  });
}

TEST(ClosedSender, FailsAReceiveWhetherPostedBeforeOrAfter) {
  for (const bool posted_first : {true, false}) {
    with_bystander({}, [&](Rank& rank, Connection& end) {
      if (end.sends()) {
        rank.peer.meet();
        end.close();
        return rank.peer.meet();
      }
      const Region region(end, MiB);
      Request* request = posted_first ? end.post(region.all()) : nullptr;
      rank.peer.meet();
      rank.peer.meet();
      EXPECT_EQ(posted_first ? end.outcome(request) : end.outcome(region.all()),
                Result::remote_error);
      expect_reported_once_and_for_good(end, region, Result::remote_error);
      expect_all(region.bytes(), kBlank);
    });
  }
}

TEST(ClosedSender, LeavesTheReceivesThatItSatisfiedToFinish) {
  constexpr std::size_t kSize = 300 * KiB, kSent = 8;
  run_pair({.network = {.rails = 4}}, [&](Rank& rank) {
    Session session;
    Connection end = session.open(rank);
    Region region(end, (kSent + 1) * kSize);
    if (end.sends()) write_payload(region.bytes(), 1);
    std::vector<Request*> requests(end.sends() ? kSent : kSent + 1);
    for (std::size_t i = 0; i < requests.size(); ++i) {
      requests[i] = end.post(region.slice(i * kSize, kSize));
    }
    if (end.sends()) {
      for (Request* request : requests) end.wait(request);
      region.dereg();
      end.close();
      session.finalize();
      return rank.peer.meet();
    }
    rank.peer.meet();
    for_a_while([] {});
    for (std::size_t i = 0; i < kSent; ++i) end.wait(requests[i]);
    expect_payload(region.bytes(), kSent * kSize, 1);
    EXPECT_EQ(end.outcome(requests.back()), Result::remote_error);
    expect_one_warning();
  });
}

}  // namespace
}  // namespace weft::test
