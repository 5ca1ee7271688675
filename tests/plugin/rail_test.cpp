// Tests that every rail that both ends have carries data, and that the log says how much.
#include <algorithm>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

// Streams messages, closes the connection to get its totals, and checks that each of `rails` rails
// carried data.
void expect_traffic_on(int rails, Rank& rank, Connection& connection) {
  const Host& host = rank.host;
  // A device has at most eight rails, so eight large messages reach every rail even on the tagged
  // protocol, which does not stripe.
  const Plan large = plan_of(std::vector<std::size_t>(8, 2 * MiB + 1));
  const Plan mixed = random_plan(rails, 40);
  stream(connection, large);
  stream(connection, mixed);
  // A closing sender confirms its last messages. A receiver that reads that before their arrivals
  // does not know their rails, and counts them for rail 0.
  rank.peer.meet();
  connection.close();

  const Totals totals = take_totals();
  EXPECT_EQ(totals.sending, connection.sends());
  EXPECT_EQ(totals.bytes, large.bytes() + mixed.bytes());
  EXPECT_EQ(totals.messages, large.messages() + mixed.messages());
  ASSERT_EQ(std::ssize(totals.rails), rails);
  std::uint64_t bytes = 0, transfers = 0;
  for (int i = 0; i < rails; ++i) {
    SCOPED_TRACE("rail " + std::to_string(i));
    const Totals::Rail& rail = totals.rails[i];
    EXPECT_EQ(rail.name, host.rails[i] + (on_efa() ? "-rdm" : ""));
    EXPECT_GE(rail.bytes, 128 * KiB);
    // The check waits for the interface's count, because a finished send may still be in the
    // kernel's queue.
    until("the interface has carried what the log says",
          [&] { return host.bytes_carried(i) >= rail.bytes; });
    bytes += rail.bytes;
    transfers += rail.transfers;
  }
  EXPECT_EQ(bytes, totals.bytes);
  const bool striped = rails > 1 && !on_tagged_protocol();
  EXPECT_GE(transfers, totals.messages + (striped ? large.messages() : 0));
}

using VethRails = testing::TestWithParam<int>;
INSTANTIATE_TEST_SUITE_P(Every, VethRails, every_version(), version_name);

TEST_P(VethRails, AllCarryData) {
  const int rails = GetParam() - 4;  // Versions 6 to 12 get 2 to 8 rails.
  run_connected(
      {.network = {Wiring::veth, rails}, .version = GetParam()},
      [&](Rank& rank, Connection& connection) { expect_traffic_on(rails, rank, connection); });
}

// Each element of `counts` gives the two ranks' numbers of rails. Data must flow both ways, on the
// rails that both have.
void expect_shared_rails(Wiring wiring, const std::vector<std::array<int, 2>>& counts) {
  run_pair({.network = {wiring, 8}}, [&](Rank& rank) {
    for (const std::array<int, 2>& count : counts) {
      SCOPED_TRACE(testing::PrintToString(count) + " rails");
      setenv("WEFT_RAILS", rank.host.device(count[rank.index]).c_str(), 1);
      const int shared = std::min(count[0], count[1]);
      const std::uint64_t before = shared < 8 ? rank.host.bytes_carried(shared) : 0;
      Session session;
      for (const bool sending : {rank.index == 0, rank.index == 1}) {
        Connection connection = session.open(rank.peer, sending);
        expect_traffic_on(shared, rank, connection);
      }
      if (wiring == Wiring::veth && shared < 8) {
        EXPECT_LT(rank.host.bytes_carried(shared) - before, 64 * KiB) << "on an unshared rail";
      }
      rank.peer.meet();
    }
  });
}

// Labels: slow
TEST(Rails, AnyNumberFromOneToEightCarriesData) {
  expect_shared_rails(Wiring::loopback,
                      {{1, 1}, {2, 2}, {3, 3}, {4, 4}, {5, 5}, {6, 6}, {7, 7}, {8, 8}});
}

TEST(Rails, EndsWithDifferentNumbersUseTheRailsThatBothHave) {
  expect_shared_rails(Wiring::veth, {{1, 8}, {4, 2}, {3, 5}, {8, 7}});
}

// Labels: needs-writes
TEST(Rails, CarryASmallMessageWholeAndCutALargeOneByTheSetting) {
  SKIP_ON_TAGGED_PROTOCOL("it does not stripe");
  const Job job{.network = {.rails = 4}, .environment = {{"WEFT_STRIPE_MIN", "64K"}}};
  run_pair(job, [](Rank& rank) {
    Session session;
    for (const auto& [size, stripes] : {std::pair{64 * KiB, 1U}, {128 * KiB, 2U}, {MiB, 4U}}) {
      Connection connection = session.open(rank);
      transfer(connection, size);
      // The sender's close would confirm the message, and the receiver would then count the stripes
      // that it had not seen yet as one transfer.
      rank.peer.meet();
      connection.close();
      std::uint64_t transfers = 0;
      for (const Totals::Rail& rail : take_totals().rails) transfers += rail.transfers;
      EXPECT_EQ(transfers, stripes) << "for " << size << " bytes";
    }
  });
}

}  // namespace
}  // namespace weft::test
