// Tests of callers that do not use their LL rings as NCCL does. Each surprise must give an error or
// the right bytes.
// Labels of every test here: needs-efa, needs-failover
#include "plugin/harness/log.h"
#include "plugin/harness/rings.h"

namespace weft::test {
namespace {

constexpr RingMessage kLlMessage{Ring::ll, Rings::kNotEager};
constexpr const char* kWrongSlot = "another LL or LL128 slot";

// The sender sends `sent` ordinary messages. `mistake` then runs at the receiver, and must give an
// error whose warning has `cause`. The sender must learn of that error, and the receiver's rings
// must be safe to free.
void expect_receiver_refused(int sent, const char* cause,
                             const std::function<Result(Connection&, Rings&)>& mistake) {
  SCOPED_TRACE(cause);
  run_with_rings(with_rings(), [&](Rank& rank, Session&, Connection& connection, Rings& rings) {
    if (connection.sends()) {
      for (int i = 0; i < sent; ++i) rings.finish(rings.next(kLlMessage));
      rank.peer.meet();
      rank.peer.meet();
      until("the sender learns of the error", [&] {
        Rings::Step step = rings.next(kLlMessage);
        return rings.outcome(step) != Result::success;
      });
      expect_one_warning();
      return rank.peer.meet();
    }
    rank.peer.meet();
    EXPECT_EQ(mistake(connection, rings), Result::invalid_usage);
    expect_one_warning({cause});
    rings.free();
    rank.peer.meet();
    rank.peer.meet();
    rings.expect_untouched();
  });
}

TEST(RingMisuse, AReceiveForAnotherSlotOrRingThanTheMessageFails) {
  expect_receiver_refused(1, kWrongSlot, [](Connection&, Rings& rings) {
    rings.next(kLlMessage);
    Rings::Step step = rings.next(kLlMessage);
    return rings.outcome(step);
  });
  for (const Ring ring : {Ring::ll128, Ring::simple}) {
    expect_receiver_refused(1, kWrongSlot, [&](Connection&, Rings& rings) {
      Rings::Step step = rings.next({ring, Rings::kNotEager});
      const Result result = rings.outcome(step);
      expect_all(rings.region(ring).bytes(), kBlank);
      return result;
    });
  }
}

TEST(RingMisuse, AReceiveThatIsNotForOneSlotFails) {
  for (const auto& part : {std::pair(KiB, KiB), {0, 128 * KiB}}) {
    expect_receiver_refused(0, "not for one whole slot", [&](Connection&, Rings& rings) {
      Rings::Step step = rings.next(kLlMessage);
      step.buffer = rings.region(Ring::ll).slice(part.first, part.second);
      return rings.outcome(step);
    });
  }
}

TEST(RingMisuse, ASecondTagOrAGroupFails) {
  expect_receiver_refused(0, "second tag", [](Connection&, Rings& rings) {
    Rings::Step step = rings.next(kLlMessage);
    step.buffer.tag = 1;
    return rings.outcome(step);
  });
  expect_receiver_refused(0, "second tag", [](Connection& connection, Rings& rings) {
    const Region& other = rings.region(Ring::simple);
    const std::array group{other.slice(0, KiB), other.slice(KiB, KiB, 1)};
    Request* request = nullptr;
    return connection.plugin().irecv(connection.comm(), group, request);
  });
}

TEST(RingMisuse, AReceiveThatIsSmallerThanItsEarlyMessageFails) {
  expect_receiver_refused(1, "12288 bytes", [](Connection&, Rings& rings) {
    Rings::Step step = rings.next(kLlMessage);
    step.buffer.bytes = step.buffer.bytes.first(Rings::kNotEager - 1);
    return rings.outcome(step);
  });
}

TEST(RingMisuse, ConsumingAReceiveThatIsNotDoneFails) {
  expect_receiver_refused(0, "irecvConsumed", [](Connection&, Rings& rings) {
    Rings::Step step = rings.post(kLlMessage);
    // The plugin checks its count at every second call, and reports at the next test or irecv.
    for (int i = 0; i < 2; ++i) EXPECT_OK(rings.call_irecv_consumed());
    return rings.outcome(step);
  });
}

TEST(RingMisuse, AMessageThatIsLargerThanASlotFailsAndWritesNothing) {
  run_with_rings(with_rings(), [](Rank& rank, Session&, Connection&, Rings& rings) {
    Rings::Step step = rings.next({Ring::ll, 64 * KiB + 1});
    EXPECT_NE(rings.outcome(step), Result::success);
    expect_one_warning({"receive buffer"});
    rank.peer.meet();
    if (rank.index == 1) expect_all(rings.region(Ring::ll).bytes(), kBlank);
  });
}

// The receiver counts on a standing grant, which these sources cannot use.
TEST(RingMisuse, AMessageFromOutsideTheRingArrivesAllTheSame) {
  run_with_rings(with_rings(), [](Rank& rank, Session&, Connection& connection, Rings& rings) {
    const Region elsewhere(connection, Rings::kNotEager), empty(connection, 0);
    for (const ReceiveBuffer& source : {elsewhere.all(), empty.all(), ReceiveBuffer{}}) {
      Rings::Step step = rings.next({Ring::ll, source.bytes.size()});
      if (connection.sends()) {
        step.buffer = source;
        write_payload(source.bytes, step.number);
      }
      rings.finish(step);
      rings.warm_up(rank.peer);
      rings.expect_early_arrival(rank.peer, Ring::ll);
    }
  });
}

TEST(RingMisuse, IrecvConsumedOnASenderOrOnNothingFails) {
  run_with_rings(with_rings(), [](Rank& rank, Session&, Connection& connection, Rings& rings) {
    if (connection.sends()) {
      EXPECT_NE(rings.call_irecv_consumed(), Result::success);
    } else {
      const auto& table = raw_table<abi::NetV11>(kNetOfCheckedReleases);
      EXPECT_NE(table.irecvConsumed(nullptr, 1, nullptr), Result::success);
    }
    expect_one_warning();
    rank.peer.meet();
  });
}

}  // namespace
}  // namespace weft::test
