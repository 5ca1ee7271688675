// Tests of eager sends, which are small messages that leave before their receive is posted.
// Labels of every test here: data-path
#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

// Moves one message, whose send must finish before the receiver posts anything.
void send_ahead(Rank& rank, Connection& connection, std::size_t size) {
  earn_eager_credit(connection);
  if (!connection.sends()) rank.peer.meet();
  transfer(connection, size);
  if (connection.sends()) rank.peer.meet();
}

void expect_to_wait_for_a_receive(Rank& rank, Connection& connection, std::size_t size) {
  earn_eager_credit(connection);
  if (connection.sends()) {
    const Region region(connection, size);
    for_a_while([&] { EXPECT_EQ(connection.try_send(region.all()), nullptr); });
  }
  rank.peer.meet();
  transfer(connection, size);
}

// Labels: needs-eager
TEST(EagerSend, FinishesWithoutAReceiveAndIsCounted) {
  SKIP_WITHOUT_EAGER_SENDS();
  run_pair({.environment = {{"WEFT_EAGER_MAX", "8064"}}}, [](Rank& rank) {
    Session session;
    for (const std::size_t size : {0, 1, 7, 8, 127, 128, 129, 4096, 8063, 8064}) {
      Connection connection = session.open(rank);
      send_ahead(rank, connection, size);
      connection.close();
      const Totals totals = take_totals();
      EXPECT_EQ(totals.messages, 3U);
      EXPECT_EQ(totals.bytes, 16 + size);
      EXPECT_TRUE(totals.eager == 1 || totals.eager == 2) << totals.eager;
    }
  });
}

// Labels: needs-eager
TEST(EagerSend, StopsAtTheConfiguredSize) {
  SKIP_WITHOUT_EAGER_SENDS();
  run_connected({.environment = {{"WEFT_EAGER_MAX", "1K"}}}, [](Rank& rank, Connection& end) {
    send_ahead(rank, end, KiB);
    expect_to_wait_for_a_receive(rank, end, KiB + 1);
  });
}

TEST(EagerSend, NeverHappensWhenSwitchedOff) {
  run_connected({.environment = {{"WEFT_EAGER_MAX", "0"}}}, [](Rank& rank, Connection& end) {
    expect_to_wait_for_a_receive(rank, end, 0);
    stream(end, plan_of(std::vector<std::size_t>(200, 1)));
    end.close();
    EXPECT_EQ(take_totals().eager, 0U);
  });
}

TEST(EagerSend, IsBoundedByCreditAndKeepsItsOrder) {
  run_connected({.network = {.rails = 3}}, [](Rank& rank, Connection& connection) {
    constexpr std::size_t kMessages = 2000;
    earn_eager_credit(connection);
    Stream flood(connection, plan_of(std::vector<std::size_t>(kMessages, 64)));
    if (connection.sends()) for_a_while([&] { EXPECT_FALSE(flood.step()); });
    rank.peer.meet();
    run_streams({&flood});
  });
}

// Labels: needs-eager
TEST(EagerSend, WaitsForABufferWithItsOwnTag) {
  SKIP_WITHOUT_EAGER_SENDS();
  run_connected({}, [](Rank& rank, Connection& connection) {
    earn_eager_credit(connection);
    const Region early(connection, 100), late(connection, 64 * KiB);
    if (connection.sends()) {
      write_payload(early.bytes(), 1);
      write_payload(late.bytes(), 2);
      connection.wait(connection.post(early.all(1)));
    }
    rank.peer.meet();
    connection.wait(connection.post(late.all(2)));
    if (!connection.sends()) connection.wait(connection.post(early.all(1)));
    expect_payload(early.bytes(), 100, 1);
    expect_payload(late.bytes(), 64 * KiB, 2);
  });
}

// Labels: needs-eager
TEST(EagerSend, ArrivesThoughTheSenderHasSinceExited) {
  SKIP_WITHOUT_EAGER_SENDS();
  run_pair({}, [](Rank& rank) {
    Session session;
    Connection connection = session.open(rank);
    earn_eager_credit(connection);
    if (connection.sends()) {
      transfer(connection, 500);
      connection.close();
      session.finalize();
      rank.peer.meet();
    } else {
      rank.peer.meet();
      for_a_while([] {});
      transfer(connection, 500);
    }
  });
}

}  // namespace
}  // namespace weft::test
