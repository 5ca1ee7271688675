// NCCL has no progress hook: what was reported done must need no further call.
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

// After each step a rank makes no call until its peer has finished that step too.
void expect_no_need_of_further_calls(const Layout& network) {
  run_pair({.network = network, .environment = {{"WEFT_BACKSTOP", "no"}}}, [](Rank& rank) {
    Session session;
    for (const bool sending : {rank.index == 0, rank.index == 1}) {
      Connection connection = session.open(rank.peer, sending);
      rank.peer.meet();
      EXPECT_EQ(backstop_threads(), 0);
      for (const std::size_t size : {32 * MiB, 0 * KiB, 1 * KiB, 1 * KiB, 0 * KiB, 8 * KiB, MiB}) {
        transfer(connection, size);
        rank.peer.meet();
      }
      for (int seed = 0; seed < 40; ++seed) {
        stream(connection, random_plan(seed, 1 + seed));
        rank.peer.meet();
      }
    }
  });
}

TEST(WithoutTheBackstop, TransfersFinishOnOneRail) { expect_no_need_of_further_calls({}); }

TEST(WithoutTheBackstop, TransfersFinishOnVethRails) {
  expect_no_need_of_further_calls({Wiring::veth, 4});
}

// The first message on a rail also has to set up the provider's own connection.
TEST(WithoutTheBackstop, TheFirstMessagesOfAFreshLinkFinish) {
  run_pair({.network = {.rails = 4}, .environment = {{"WEFT_BACKSTOP", "no"}}}, [](Rank& rank) {
    for (const std::size_t size : {0 * KiB, 1 * KiB, 64 * KiB, 4 * MiB}) {
      Session session;
      Connection connection = session.open(rank);
      for (int i = 0; i < 12; ++i) {
        rank.peer.meet();
        transfer(connection, size);
      }
      rank.peer.meet();
    }
  });
}

TEST(Backstop, IsOneThreadThatEndsWithTheLastFinalize) {
  run_alone({}, [](Rank&) {
    Session first, second;
    first.listen();
    second.listen();
    until("the backstop runs", [] { return backstop_threads() > 0; });
    first.finalize();
    EXPECT_EQ(backstop_threads(), 1);
    second.finalize();
    until("the backstop has gone", [] { return backstop_threads() == 0; });
  });
}

TEST(Backstop, EndsWithTheLastCloseWhereThereIsNoFinalize) {
  run_alone({}, [](Rank&) {
    Session session(10);
    for (int round = 0; round < 2; ++round) {
      Ends ends = session.connect_to_self();
      until("the backstop runs", [] { return backstop_threads() > 0; });
      ends.sender.close();
      EXPECT_EQ(backstop_threads(), 1);
      ends.receiver.close();
      until("the backstop has gone", [] { return backstop_threads() == 0; });
    }
  });
}

}  // namespace
}  // namespace weft::test
