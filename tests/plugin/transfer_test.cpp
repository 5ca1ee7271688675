// Tests that bytes arrive whole, in the right buffers, and nowhere else.
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

using Version = testing::TestWithParam<int>;
INSTANTIATE_TEST_SUITE_P(Every, Version, every_version(), version_name);

TEST_P(Version, MovesEverySizeAndGroupOnOneRail) {
  run_connected({.version = GetParam()}, [](Rank&, Connection& connection) {
    stream(connection, boundary_plan());
    stream(connection, random_plan(GetParam(), 100));
  });
}

// Labels: data-path, transfer
TEST(Transfer, JoinsTheOldestAbiVersionToTheNewest) {
  // The oldest NCCL takes no tuner, so it is rightly refused by a rank that has a default table.
  run_pair({.environment = {{"WEFT_DEFAULT_TUNING", "no"}}}, [](Rank& rank) {
    Session session(rank.index == 0 ? abi::kOldestNet : abi::kNewestNet);
    for (const bool sending : {rank.index == 0, rank.index == 1}) {
      Connection connection = session.open(rank.peer, sending);
      stream(connection, random_plan(20, 100));
    }
  });
}

// Labels: slow, transfer
TEST(Transfer, MovesOneGibibyte) {
  if (kThreadSanitized) GTEST_SKIP() << "ThreadSanitizer would need 10 GiB to shadow both ends";
  run_connected({.network = {.rails = 3}},
                [](Rank&, Connection& connection) { transfer(connection, GiB); });
}

// Labels: data-path, transfer
TEST(Transfer, MovesEverySmallSizeAtManyAlignments) {
  run_connected({.network = {.rails = 3}, .environment = {{"WEFT_STRIPE_MIN", "128"}}},
                [](Rank&, Connection& connection) {
                  std::vector<std::size_t> sizes;
                  for (std::size_t size = 0; size <= 1100; ++size) sizes.push_back(size);
                  for (std::size_t size = 8000; size <= 8200; ++size) sizes.push_back(size);
                  stream(connection, plan_of(sizes));
                });
}

// Labels: data-path, transfer
TEST(Transfer, NeverLooksAtThePointerOfAnEmptyMessage) {
  run_connected({}, [](Rank&, Connection& connection) {
    const Region unrelated(connection, 64);
    Memory* memory = unrelated.all().memory;
    const Bytes elsewhere(stale<std::byte>(), std::size_t{0});
    // There are two rounds, since eager sends start only once a connection has carried small
    // messages.
    for (int round = 0; round < 2; ++round) {
      for (const ReceiveBuffer& empty :
           {ReceiveBuffer{}, ReceiveBuffer{{}, 0, memory}, ReceiveBuffer{elsewhere, 0, memory}}) {
        EXPECT_EQ(connection.wait(connection.post(empty)), 0);
      }
    }
    transfer(connection, 1000);
  });
}

// Labels: data-path, transfer
TEST(Transfer, FillsBuffersOfATagInOrderAcrossReceives) {
  // Three receives each have a buffer for each of three tags. All sends of one tag go before those
  // of the next, so the first receive is finished only by the seventh of the nine sends.
  constexpr int kTags = 3, kReceives = 3;
  constexpr std::size_t kSize = 20 * KiB;
  const auto slot = [](const Region& region, int receive, int tag) {
    return region.slice((receive * kTags + tag) * kSize, kSize, tag);
  };
  run_connected(
      {},
      [&](Rank&, Connection& sender) {
        const Region region(sender, kTags * kReceives * kSize);
        write_payload(region.bytes(), 1);
        for (const int tag : {2, 0, 1}) {
          for (int k = 0; k < kReceives; ++k) sender.wait(sender.post(slot(region, k, tag)));
        }
      },
      [&](Rank&, Connection& receiver) {
        const Region region(receiver, kTags * kReceives * kSize);
        std::vector<Request*> requests(kReceives);
        for (int k = 0; k < kReceives; ++k) {
          const std::array group{slot(region, k, 0), slot(region, k, 1), slot(region, k, 2)};
          requests[k] = receiver.post_group(group);
        }
        for (Request* request : requests) receiver.wait(request);
        expect_payload(region.bytes(), region.bytes().size(), 1);
      });
}

struct Mix {
  const char* name;
  int rails;
  const char* eager_max;
  const char* stripe_min;
};
void PrintTo(const Mix& mix, std::ostream* out) { *out << mix.name; }

using RandomTraffic = testing::TestWithParam<Mix>;
INSTANTIATE_TEST_SUITE_P(With, RandomTraffic,
                         testing::Values(Mix{"OneRail", 1, "8064", "128K"},
                                         Mix{"NoEagerSends", 2, "0", "4K"},
                                         Mix{"TinyEagerSends", 4, "100", "128K"},
                                         Mix{"TinyStripes", 8, "8064", "128"}),
                         testing::PrintToStringParamName());

// The plans' seeds derive from GoogleTest's, so --gtest_random_seed=N makes this test try other
// traffic.
// Labels: data-path
TEST_P(RandomTraffic, ArrivesIntact) {
  const Job job{.network = {.rails = GetParam().rails},
                .environment = {{"WEFT_EAGER_MAX", GetParam().eager_max},
                                {"WEFT_STRIPE_MIN", GetParam().stripe_min}}};
  const std::uint64_t first = 1000ULL * GTEST_FLAG_GET(random_seed) + 100ULL * GetParam().rails;
  run_connected(job, [&](Rank&, Connection& connection) {
    for (auto seed = first; seed < first + 12; ++seed) stream(connection, random_plan(seed, 150));
  });
}

// Labels: data-path, transfer
TEST(Transfer, JoinsFourRanksAllToAll) {
  constexpr int kRanks = 4;
  const ChannelPair channels[kRanks][kRanks];
  const Role role = [&](Rank& rank) {
    Session session;
    std::deque<Connection> connections;
    std::deque<Stream> streams;
    std::vector<Stream*> all;
    for (int from = 0; from < kRanks; ++from) {
      for (int to = 0; to < kRanks; ++to) {
        const bool sending = from == rank.index;
        if (sending == (to == rank.index)) continue;
        connections.push_back(session.open(channels[from][to].end(sending), sending));
        all.push_back(&streams.emplace_back(connections.back(), random_plan(from * 10 + to, 60)));
      }
    }
    run_streams(all);
  };
  run({.network = {.rails = 2}}, std::vector(kRanks, role));
}

}  // namespace
}  // namespace weft::test
