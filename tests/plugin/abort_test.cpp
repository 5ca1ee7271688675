// Tests of aborts. When NCCL aborts, it deregisters its buffers, frees them and only then closes
// its connections, with requests still in flight.
// Labels of every test here: data-path, abort
#include <csignal>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"

namespace weft::test {
namespace {

using End = Connection::End;

// The ways in which a rank takes back a buffer that has a request in flight.
enum class Way {
  unmap,  // The rank calls deregMr and then munmap, so a later access from user space crashes.
  // The rank calls deregMr and then maps new pages at the address, so a later write by the kernel
  // or a NIC shows.
  reuse,
  // The rank closes the connection without a deregMr, and then maps new pages at the address.
  close,
};

struct Abort {
  const char* name;
  End end;
  Way way;
  int rails = 2;
  bool failover = true;
};
void PrintTo(const Abort& abort, std::ostream* out) { *out << abort.name; }

void give_up(Way way, Connection& connection, Region& region) {
  way == Way::close ? connection.close() : region.dereg();
  way == Way::unmap ? region.unmap() : region.remap();
}

using MidTransfer = testing::TestWithParam<Abort>;
INSTANTIATE_TEST_SUITE_P(
    At, MidTransfer,
    testing::Values(Abort{"SenderUnmaps", End::sending, Way::unmap},
                    Abort{"SenderReuses", End::sending, Way::reuse},
                    Abort{"SenderClosesOnOneRail", End::sending, Way::close, 1},
                    Abort{"SenderReusesWithoutFailover", End::sending, Way::reuse, 2, false},
                    Abort{"ReceiverUnmaps", End::receiving, Way::unmap},
                    Abort{"ReceiverReuses", End::receiving, Way::reuse},
                    Abort{"ReceiverClosesOnOneRail", End::receiving, Way::close, 1},
                    Abort{"ReceiverReusesWithoutFailover", End::receiving, Way::reuse, 2, false}),
    testing::PrintToStringParamName());

TEST_P(MidTransfer, AbortLeavesTheMemoryAloneAndHarmsOnlyWhatCannotBeResent) {
  // At 100 Mb/s a message of this size takes more than a second, so it is still in flight when the
  // test aborts it, within the first tenth of the transfer.
  constexpr std::size_t kSize = 32 * MiB;
  const int rails = GetParam().rails;
  const Job job{.network = {.wiring = Wiring::veth, .rails = rails, .megabits = 100},
                .environment = {{"WEFT_FAILOVER", GetParam().failover ? "yes" : "no"}}};
  run_pair(job, [&](Rank& rank) {
    Session session;
    const bool retransmits = GetParam().failover && has_failover();
    if (GetParam().end == End::sending && on_efa_fabric() && libfabric_version() < (2 << 16 | 5)) {
      GTEST_SKIP() << "before libfabric 2.5, closing an endpoint of this fabric finishes its sends";
    }
    Connection aborted = session.open(rank), busy = session.open(rank), idle = session.open(rank);
    const bool aborting = aborted.sends() == (GetParam().end == End::sending);
    transfer(idle, 256 * KiB);
    Region region(aborted, kSize), other(busy, kSize);
    if (aborted.sends()) {
      write_payload(region.bytes(), 1);
      write_payload(other.bytes(), 2);
    }
    rank.peer.meet();
    Request* request = aborted.post(region.all());
    Request* other_request = busy.post(other.all());
    until("the rails are part-way", [&] {
      EXPECT_FALSE(aborted.done(request));
      const auto first = rank.host.bytes_carried(0), last = rank.host.bytes_carried(rails - 1);
      // The tagged protocol does not stripe, so both messages may take the same rail.
      return on_tagged_protocol() ? first + last > MiB : first > MiB / 2 && last > MiB / 2;
    });
    rank.peer.meet();

    if (aborting) {
      give_up(GetParam().way, aborted, region);
    } else {
      EXPECT_EQ(aborted.outcome(request), Result::remote_error);
      // The rails are sped up, so that the test need not wait seconds for the other message.
      for (int rail = 0; retransmits && rail < rails; ++rail) rank.host.slow(rail, 10'000);
    }
    const Result others = busy.outcome(other_request);
    if (retransmits) {
      EXPECT_OK(others);
      expect_payload(other.bytes(), kSize, 2);
    } else {
      EXPECT_TRUE(aborting ? others != Result::success : others == Result::remote_error);
    }
    rank.peer.meet();
    region.dereg();
    other.dereg();
    const std::size_t warnings = take_warnings().size();
    const std::size_t failures = retransmits ? 1 : 2;
    EXPECT_TRUE(warnings == failures || (aborting && warnings == failures - 1))
        << warnings << " warnings for " << failures << " failures";

    transfer(idle, 256 * KiB);
    Connection fresh = session.open(rank);
    transfer(fresh, 256 * KiB);
    if (aborting) {
      expect_all(region.bytes(), kPoison);
    } else {
      expect_partial_payload(region.bytes(), 1);
    }
    expect_partial_payload(other.bytes(), 2);
  });
}

TEST(Abort, OfAReceiveThatTheSenderWillStillAnswerLeavesTheMemoryAlone) {
  for (const int version : {abi::kOldestNet, abi::kNewestNet}) {
    run_pair({.network = {.rails = 2}}, [&](Rank& rank) {
      Session session(version);
      Connection idle = session.open(rank);
      for (const Way way : {Way::unmap, Way::reuse, Way::close, Way::reuse}) {
        Connection end = session.open(rank);
        transfer(end, MiB);
        Region region(end, 32 * MiB);
        if (end.sends()) {
          write_payload(region.bytes(), 1);
          rank.peer.meet();
          EXPECT_EQ(end.outcome(region.all()), Result::remote_error);
          expect_one_warning();
        } else {
          Request* request = end.post(region.all());
          EXPECT_FALSE(end.done(request));
          give_up(way, end, region);
          EXPECT_LE(take_warnings().size(), 1U);
          rank.peer.meet();
        }
        // The sender deregisters before the next transfer starts, so that its own abort cannot
        // disturb that transfer.
        region.dereg();
        rank.peer.meet();
        transfer(idle, MiB);
        if (!end.sends()) expect_all(region.bytes(), kPoison);
      }
    });
  }
}

using LostPeer = testing::TestWithParam<int>;
INSTANTIATE_TEST_SUITE_P(When, LostPeer, testing::Values(SIGKILL, SIGSTOP), [](const auto& signal) {
  return signal.param == SIGKILL ? "Killed" : "Stopped";
});

// The peer never runs again, so if deregMr, close or finalize waited for the peer, the job would
// pass its deadline and fail.
TEST_P(LostPeer, DoesNotHoldUpTeardown) {
  for (const int version : {abi::kOldestNet, abi::kNewestNet}) {
    run_pair({.network = {.rails = 2}, .victim = 1}, [&](Rank& rank) {
      Session session(version);
      Connection first = session.open(rank), second = session.open(rank.peer, rank.index == 1);
      transfer(first, MiB);
      transfer(second, MiB);
      Region outward(first, 64 * MiB), inward(second, 64 * MiB);
      Request* receive = rank.index == 0 ? second.post(inward.all()) : first.post(outward.all());
      EXPECT_FALSE((rank.index == 0 ? second : first).done(receive));
      if (rank.index == 1) await_signal(rank);
      signal_peer(rank, GetParam());
      // Rank 1 posted a receive before it was killed or stopped, so isend finds a grant and starts
      // a send that can never finish. isend may instead fail at once, if the plugin has already
      // noticed the loss of the peer.
      Request* send = nullptr;
      until("the send starts or fails", [&] {
        const ReceiveBuffer source = outward.all();
        const Result result =
            first.plugin().isend(first.comm(), source.bytes, 0, source.memory, send);
        return result != Result::success || send != nullptr;
      });

      give_up(Way::unmap, first, outward);
      give_up(Way::unmap, second, inward);
      first.close();
      second.close();
      session.finalize();
      until("the backstop has gone", [] { return backstop_threads() == 0; });
      EXPECT_LE(take_warnings().size(), 2U);
    });
  }
}

// The first write opens a TCP connection to the receiver's ingress endpoint, which takes several
// polls at each end. The test aborts the receive after 0, 1 and 2 polls at each end, to catch that
// TCP connection half made.
// Labels: needs-tcp
TEST(Abort, AtEveryStepOfTheProvidersOwnHandshakeIsSafe) {
  SKIP_ON_EFA("the handshake is TCP's");
  run_alone({.environment = {{"WEFT_RAILS", "lo;lo"}, {"WEFT_BACKSTOP", "no"}}}, [](Rank&) {
    for (int sender_polls = 0; sender_polls < 3; ++sender_polls) {
      for (int receiver_polls = 0; receiver_polls < 3; ++receiver_polls) {
        Session session;
        Ends ends = session.connect_to_self(0, 1);
        Region source(ends.sender, 64 * MiB), destination(ends.receiver, 64 * MiB);
        Request* receive = ends.receiver.post(destination.all());
        Request* send = ends.sender.post(source.all());
        for (int i = 0; i < sender_polls; ++i) EXPECT_FALSE(ends.sender.done(send));
        for (int i = 0; i < receiver_polls; ++i) EXPECT_FALSE(ends.receiver.done(receive));
        destination.dereg();
        EXPECT_EQ(ends.sender.outcome(send), Result::remote_error);
        expect_one_warning();
        session.connect_to_self(0, 1);
      }
    }
  });
}

}  // namespace
}  // namespace weft::test
