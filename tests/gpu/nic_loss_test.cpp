// Tests that a flush never reports done over stale GPU bytes when the NIC that delivered them
// fails.
#include "gpu/buffer.h"
#include "gpu/paths.h"
#include "plugin/harness/log.h"

namespace weft::test {
namespace {

using gpu::Application;

constexpr std::size_t kStriped = 2 * MiB;  // A message of this size uses every rail.
constexpr int kLostRail = 1;
constexpr const char* kCudaFlush = "cuFlushGPUDirectRDMAWrites";

// Runs a sender and a receiver on two hosts, and lets either warn of a lost rail until it has
// finalized.
void run_on_two_hosts(Environment environment, const ConnectedRole& both) {
  environment.emplace("WEFT_RAIL_TIMEOUT", "100");
  Job job = kUnsolicited.job(std::move(environment));
  job.network.wiring = Wiring::veth;
  run_pair(job, [&](Rank& rank) {
    {
      Session session;
      Connection connection = session.open(rank);
      both(rank, connection);
      rank.peer.meet();
    }
    take_warnings();
  });
}

using AfterLoss = std::function<void(Rank&, Connection&, const PlacedRegion&)>;

// Delivers a message to the receiver's GPU, inflicts the outage on one of the receiver's NICs, and
// then runs `after_loss` on both ranks, with the message still unflushed.
void lose_nic_before_flush(Outage outage, Environment environment, const AfterLoss& after_loss) {
  run_on_two_hosts(std::move(environment), [&](Rank& rank, Connection& connection) {
    const Application application;
    const PlacedRegion region(connection, &application, kStriped);
    if (connection.sends()) region.write(1, kStriped);
    connection.wait(connection.post(region.all()));
    rank.peer.meet();
    if (!connection.sends()) {
      EXPECT_GT(rank.host.bytes_carried(kLostRail), kStriped / 4);
      rank.host.inflict(outage, kLostRail);
    }
    after_loss(rank, connection, region);
  });
}

Request* start_flush_of(Connection& connection, const PlacedRegion& region) {
  const ReceiveBuffer all = region.all();
  return start_flush(connection, {&all, 1});
}

void await_warning(Connection& connection, Request* flush, const char* part) {
  until("the plugin warns", [&] {
    EXPECT_FALSE(connection.done(flush));
    return contains(testing::PrintToString(take_warnings()), part);
  });
}

TEST(GpuNicLoss, AFlushShowsWhatALostNicHadDeliveredAndTheConnectionCarriesOn) {
  for (const Outage outage : {Outage::black_hole, Outage::down}) {
    for (const bool needs_flush : {true, false}) {
      lose_nic_before_flush(outage, {{"STAND_IN_GPU_ORDERING", needs_flush ? "none" : "owner"}},
                            [&](Rank&, Connection& connection, const PlacedRegion& region) {
                              if (!connection.sends()) {
                                region.expect(1, needs_flush ? 0 : kStriped);
                                flush(connection, region.all());
                                region.expect(1, kStriped);
                                EXPECT_EQ(count_of(kCudaFlush) > 0, needs_flush);
                              }
                              transfer(connection, region, kStriped);
                            });
    }
  }
}

TEST(GpuNicLoss, TheBackstopThreadCanFlushAlthoughItHasNoCudaContext) {
  lose_nic_before_flush(Outage::black_hole, {},
                        [](Rank&, Connection& connection, const PlacedRegion& region) {
                          if (connection.sends()) return;
                          Request* request = start_flush_of(connection, region);
                          until("CUDA has flushed", [] { return count_of(kCudaFlush) > 0; });
                          finish_flush(connection, request);
                          region.expect(1, kStriped);
                          EXPECT_EQ(count_of("new context"), 1);
                        });
}

TEST(GpuNicLoss, AFlushThatCudaCannotDoWaitsForItsNicToReturn) {
  lose_nic_before_flush(Outage::black_hole, {{"STAND_IN_GPU_REFUSE", "flush"}},
                        [](Rank& rank, Connection& connection, const PlacedRegion& region) {
                          if (connection.sends()) return;
                          Request* request = start_flush_of(connection, region);
                          await_warning(connection, request, "cannot flush GPU memory");
                          rank.host.restore(kLostRail);
                          finish_flush(connection, request);
                          region.expect(1, kStriped);
                        });
}

TEST(GpuNicLoss, AFlushThatNeitherCudaNorItsNicCanDoFailsWithTheCause) {
  struct Case {
    Outage outage;
    const char *variable, *value, *cause;
  };
  for (const Case& one :
       {Case{Outage::down, "STAND_IN_GPU_REFUSE", "flush", "does not support cuFlush"},
        Case{Outage::black_hole, "STAND_IN_GPU_ORDERING", "two-paths", "direct link to its CPU"}}) {
    lose_nic_before_flush(one.outage, {{one.variable, one.value}, {"WEFT_PEER_TIMEOUT", "2"}},
                          [&](Rank&, Connection& connection, const PlacedRegion& region) {
                            if (connection.sends()) return;
                            EXPECT_EQ(connection.outcome(start_flush_of(connection, region)),
                                      Result::system_error);
                            const std::string said = testing::PrintToString(take_warnings());
                            EXPECT_PRED2(contains, said, one.cause);
                            EXPECT_PRED2(contains, said, "has not finished flushing");
                          });
  }
}

// The test loses each NIC in turn, because either may have received the payload.
TEST(GpuNicLoss, AnEagerPayloadReachesTheGpuAfterTheNicThatReceivedItIsLost) {
  for (const Outage outage : {Outage::black_hole, Outage::down}) {
    for (int rail = 0; rail < kUnsolicited.rails; ++rail) {
      run_on_two_hosts({}, [&](Rank& rank, Connection& connection) {
        const Application application;
        const PlacedRegion region(connection, &application, 100);
        earn_eager_credit(connection);
        if (connection.sends()) transfer(connection, region, 100);
        rank.peer.meet();
        if (!connection.sends()) {
          rank.host.inflict(outage, rail);
          transfer(connection, region, 100);
        }
      });
    }
  }
}

}  // namespace
}  // namespace weft::test
