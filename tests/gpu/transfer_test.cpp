// Tests messages into and out of GPU memory, through the built plugin.
#include <deque>
#include <random>

#include "gpu/buffer.h"
#include "gpu/paths.h"
#include "plugin/harness/log.h"

namespace weft::test {
namespace {

using gpu::Application;

class GpuTransfer : public testing::TestWithParam<Path> {
 protected:
  using Body = std::function<void(Rank&, const Application&, Connection&)>;
  static void run_both(const Body& body, const Environment& environment = {}) {
    run_connected(GetParam().job(environment), [&](Rank& rank, Connection& connection) {
      const Application application;
      body(rank, application, connection);
    });
  }
};
INSTANTIATE_TEST_SUITE_P(On, GpuTransfer,
                         testing::Values(kDirect, kUnsolicited, kEfaFabric, kTagged, kTaggedRails),
                         testing::PrintToStringParamName());

TEST_P(GpuTransfer, EverySizeArrivesBetweenEveryKindOfMemory) {
  run_both([](Rank&, const Application& application, Connection& connection) {
    for (const auto& [from_gpu, to_gpu] : {std::pair(true, true), {false, true}, {true, false}}) {
      const Application* place = (connection.sends() ? from_gpu : to_gpu) ? &application : nullptr;
      const PlacedRegion small(connection, place, 10 * KiB, Route::reg_mr, 3);
      for (const std::size_t size : {0, 1, 3, 4, 32, 33, 128, 129, 4096, 8064, 8065, 8929}) {
        transfer(connection, small, size);
      }
      const PlacedRegion large(connection, place, 2 * MiB);
      for (const std::size_t size : {64 * KiB + 1, 256 * KiB - 1, MiB + 128, 2 * MiB}) {
        transfer(connection, large, size);
      }
    }
  });
}

TEST_P(GpuTransfer, AFlushIsNeededAndCoversEveryRail) {
  run_both([](Rank& rank, const Application& application, Connection& connection) {
    const int rails = GetParam().rails;
    const PlacedRegion region(connection, &application, 2 * MiB);
    // The test sends as many messages as there are rails, so that every rail carries data even in
    // the tagged protocol, which puts each whole message on the next rail in turn.
    for (int seed = 0; seed < rails; ++seed) {
      region.write(seed, connection.sends() ? 2 * MiB : 0);
      connection.wait(connection.post(region.all()));
      if (connection.sends()) continue;
      expect_payload(region.backing(), 2 * MiB, seed);
      region.expect(seed, 0);
      flush(connection, region.all());
      region.expect(seed, 2 * MiB);
    }
    for (int rail = 0; rail < rails; ++rail) EXPECT_GT(rank.host.bytes_carried(rail), MiB) << rail;
  });
}

TEST_P(GpuTransfer, AFlushOfNothingFinishesAndReadsNothing) {
  run_both([](Rank&, const Application& application, Connection& connection) {
    const PlacedRegion region(connection, &application, 4 * KiB);
    transfer(connection, region, 0);
    if (connection.sends()) return;
    flush(connection, region.first(0));
    flush(connection, {Bytes(), 0, region.all().memory});
    EXPECT_EQ(count_of("flush"), 0);
  });
}

// Several grouped receives are open at once, and each mixes sizes and kinds of memory. As in NCCL,
// their flushes overlap each other and the later receives.
TEST_P(GpuTransfer, EachGroupedReceiveInFlightIsVisibleAfterItsOwnFlush) {
  run_both([](Rank&, const Application& application, Connection& connection) {
    struct Receive {
      std::deque<PlacedRegion> regions;
      std::vector<ReceiveBuffer> room, filled;
      Request* request = nullptr;
    };
    constexpr std::array<std::size_t, 6> kSizes{0, 1, 200, 5000, 70'001, 300'000};
    std::minstd_rand random(7);
    for (int round = 0; round < 3; ++round) {
      std::array<Receive, 8> receives;
      for (Receive& receive : receives) {
        for (int tag = static_cast<int>(random() % 4); tag >= 0; --tag) {
          const std::size_t size = kSizes.at(random() % kSizes.size());
          const PlacedRegion& region = receive.regions.emplace_back(
              connection, random() % 5 > 0 ? &application : nullptr, size + 100);
          if (connection.sends()) region.write(size + round, size);
          receive.room.push_back(region.all(tag));
          receive.filled.push_back(region.first(size, tag));
        }
        if (!connection.sends()) receive.request = connection.post_group(receive.room);
      }
      if (connection.sends()) {
        std::vector<Request*> sends;
        for (const Receive& receive : receives) {
          for (const ReceiveBuffer& message : receive.filled)
            sends.push_back(connection.post(message));
        }
        for (Request* send : sends) connection.wait(send);
        continue;
      }
      for (Receive& receive : receives) {
        connection.wait(receive.request);
        receive.request = start_flush(connection, receive.filled);
      }
      for (const Receive& receive : receives) {
        finish_flush(connection, receive.request);
        for (std::size_t i = 0; i < receive.filled.size(); ++i) {
          const std::size_t size = receive.filled[i].bytes.size();
          receive.regions[i].expect(size + round, size);
        }
      }
    }
  });
}

// The eager tests leave out kTaggedRails, because the tagged protocol sends eagerly only when it
// has one rail.
using GpuEager = GpuTransfer;
INSTANTIATE_TEST_SUITE_P(On, GpuEager, testing::Values(kDirect, kUnsolicited, kEfaFabric, kTagged),
                         testing::PrintToStringParamName());

TEST_P(GpuEager, AMessageThatCameBeforeItsReceiveReachesGpuMemory) {
  run_both(
      [](Rank& rank, const Application& application, Connection& connection) {
        std::uint64_t eager_sends = 0;
        for (const bool from_gpu : {false, true}) {
          const PlacedRegion region(connection,
                                    from_gpu || !connection.sends() ? &application : nullptr,
                                    8 * KiB, Route::reg_mr, 1);
          for (const std::size_t size : {0, 1, 33, 4096}) {
            earn_eager_credit(connection);
            // With writes, only efa-direct lets the NIC gather a packet from GPU memory.
            const bool goes_eagerly = !from_gpu || size == 0 || GetParam().tagged() ||
                                      GetParam().fabric == std::string_view("efa-direct");
            if (connection.sends() && !goes_eagerly) {
              EXPECT_EQ(connection.try_send(region.first(size)), nullptr);
            }
            if (!connection.sends() || !goes_eagerly) rank.peer.meet();
            transfer(connection, region, size);
            if (connection.sends() && goes_eagerly) rank.peer.meet();
            eager_sends += goes_eagerly;
          }
        }
        connection.close();
        EXPECT_GE(take_totals().eager, eager_sends);
      },
      {{"WEFT_EAGER_MAX", "4K"}, {"WEFT_FAILOVER", "no"}});
}

TEST(GpuEagerWithFailover, ASendBetweenGpusFinishesBeforeItsReceiveIsPosted) {
  for (const Path& path : {kDirect, kUnsolicited}) {
    run_connected(path.job(), [&](Rank& rank, Connection& connection) {
      const Application application;
      const PlacedRegion region(connection, &application, 8 * KiB, Route::reg_mr, 1);
      for (int round = 0; round < 2; ++round) transfer(connection, region, 8);
      for (const std::size_t size : {1, 12, 13, 100, 4096, 8064}) {
        if (!connection.sends()) rank.peer.meet();
        transfer(connection, region, size);
        if (connection.sends()) rank.peer.meet();
      }
      connection.close();
      EXPECT_GE(take_totals().eager, 6U);
    });
  }
}

TEST_P(GpuTransfer, AFlushNeedsNothingOfASenderThatHasClosed) {
  run_both([](Rank& rank, const Application& application, Connection& connection) {
    const PlacedRegion region(connection, &application, MiB);
    if (connection.sends()) region.write(1, MiB);
    connection.wait(connection.post(region.all()));
    if (connection.sends()) connection.close();
    rank.peer.meet();
    if (connection.sends()) return;
    for_a_while([] {});
    flush(connection, region.all());
    region.expect(1, MiB);
  });
}

TEST_P(GpuTransfer, DeregisteringUnderOpenRequestsEndsAllAccess) {
  run_pair(GetParam().job(), [](Rank& rank) {
    const Application application;
    Session session;
    enum Open { receive, eager_receive, flush };
    for (const Open open : {receive, eager_receive, flush}) {
      SCOPED_TRACE(open);
      Connection connection = session.open(rank);
      const std::size_t size = open == eager_receive ? 100 : MiB;
      PlacedRegion region(connection, &application, size);
      if (connection.sends()) region.write(1, size);
      if (open == eager_receive) earn_eager_credit(connection);
      if (open == flush) connection.wait(connection.post(region.all()));

      // The receive is not posted yet, so the plugin accepts this send only if it can go eagerly.
      Request* send =
          open == eager_receive && connection.sends() ? connection.try_send(region.all()) : nullptr;
      if (send != nullptr) connection.wait(send);
      rank.peer.meet();
      if (!connection.sends()) {
        const ReceiveBuffer all = region.all();
        open == flush ? start_flush(connection, {&all, 1}) : connection.post(all);
        region.dereg();
        fill(region.backing(), kPoison);
      }
      rank.peer.meet();
      if (connection.sends() && open == receive) connection.outcome(region.all());
      rank.peer.meet();

      Connection fresh = session.open(rank);
      transfer(fresh, PlacedRegion(fresh, &application, 256 * KiB), 256 * KiB);
      if (!connection.sends()) expect_all(region.backing(), kPoison);
      rank.peer.meet();
      region.dereg();
      connection.close();
      take_warnings();
    }
  });
}

}  // namespace
}  // namespace weft::test
