// Tests tentative connections, which the receiver may accept only once the sender has confirmed
// them.
#include "sim/timed_workers.h"

namespace weft::sim {
namespace {

class TentativeConnection : public TimedWorkers {
 protected:
  TentativeConnection() {
    sender = &start_connect(true);
    run_until_quiet();
  }

  bool accepted() { return (receiver = b.engine.accept(*listener)) != nullptr; }
};

TEST_F(TentativeConnection, IsAcceptedOnlyAfterConnectHasReturnedItHoweverLate) {
  pass(10min);
  EXPECT_FALSE(accepted());
  EXPECT_THAT(warnings, testing::IsEmpty());
  ASSERT_TRUE(a->engine.connected(*sender));
  pass(1s, {&b});
  ASSERT_TRUE(accepted());
  transfer(1000);
}

TEST_F(TentativeConnection, SurvivesTheLossOfItsConfirm) {
  a->transport.loses_packet = [](wire::Kind kind) { return kind == wire::Kind::connect_confirm; };
  ASSERT_TRUE(a->engine.connected(*sender));
  pass(1s);
  EXPECT_FALSE(accepted());
  a->transport.loses_packet = nullptr;
  pass(5s);
  ASSERT_TRUE(accepted());
  transfer(1000);
}

TEST_F(TentativeConnection, IsAcceptedIfItsCloseOvertakesItsConfirm) {
  a->transport.loses_packet = [](wire::Kind kind) { return kind == wire::Kind::connect_confirm; };
  ASSERT_TRUE(a->engine.connected(*sender));
  a->engine.close(*sender);
  run_until_quiet();
  EXPECT_TRUE(accepted());
}

TEST_F(TentativeConnection, ThatIsAbandonedIsForgottenAtBothEnds) {
  a->engine.close(*sender);
  pass(1min);
  EXPECT_FALSE(accepted());
  EXPECT_EQ(a->engine.peer_count() + b.engine.peer_count(), 0U);
}

TEST_F(TentativeConnection, DoesNotLeaveAcceptWaitingForASenderThatHasStopped) {
  pass(31s, {&b});
  ASSERT_TRUE(accepted());
  EXPECT_THAT(cause(*receiver), HasSubstr("silent"));
}

TEST_F(TentativeConnection, DoesNotLeaveAcceptWaitingForASenderThatHasGone) {
  a.reset();
  pass(31s, {&b});
  ASSERT_TRUE(accepted());
  engine::Request* request = receive(8);
  EXPECT_FALSE(request && b.engine.test(*request));
  EXPECT_NE(cause(*receiver), "none");
}

}  // namespace
}  // namespace weft::sim
