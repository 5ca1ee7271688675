// listen, connect, accept and their handles.
#include <csignal>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

TEST(Connect, JoinsBothEndsInOneThreadOnAnyTwoDevices) {
  for (const int version : {abi::kOldestNet, abi::kNewestNet}) {
    run_alone({.network = {.rails = 5}, .environment = {{"WEFT_BACKSTOP", "no"}}}, [&](Rank& rank) {
      setenv("WEFT_RAILS", (rank.host.device(2) + ";" + rank.host.device(3, 2)).c_str(), 1);
      Session session(version);
      for (const int from : {0, 1}) {
        for (const int to : {0, 1}) {
          Ends ends = session.connect_to_self(from, to);
          stream(ends.sender, ends.receiver, random_plan(2 * from + to, 40));
        }
      }
    });
  }
}

// Before 2.17, NCCL finishes every connect before it starts to accept.
TEST(Connect, FinishesThoughThePeerMakesNoCallAfterListen) {
  for (const int version : {abi::kOldestNet, abi::kNewestNet}) {
    run_pair({.version = version}, [&](Rank& rank) {
      Session session(version);
      const Listening listening = session.listen();
      rank.peer.tell(listening.handle);
      const auto handle = rank.peer.hear<Handle>();
      if (rank.index == 1) rank.peer.meet();
      Connection sender = session.connect(handle);
      if (rank.index == 0) rank.peer.meet();
      rank.peer.meet();
      Connection receiver = session.accept(listening.listener);
      stream(sender, receiver, random_plan(1, 40));
    });
  }
}

TEST(Connect, LeavesOtherListenersUnconnectedAndTheyCanBeClosed) {
  run_alone({}, [](Rank&) {
    Session session;
    const Listening before = session.listen(), chosen = session.listen(), after = session.listen();
    Connection sender = session.connect(chosen.handle);
    for (const Listening& idle : {before, after}) {
      for_a_while([&] { EXPECT_FALSE(session.try_accept(idle.listener)); });
      EXPECT_OK(session.plugin().close_listen(idle.listener));
    }
    Connection receiver = session.accept(chosen.listener);
    stream(sender, receiver, random_plan(1, 20));
  });
}

TEST(Connect, ToAClosedListenerIsARemoteError) {
  run_pair({}, [](Rank& rank) {
    Session session;
    Connection bystander = session.open(rank);
    if (rank.index == 0) {
      EXPECT_EQ(session.connect_failure(rank.peer.hear<Handle>()), Result::remote_error);
      expect_one_warning();
    } else {
      const Listening closed = session.listen();
      EXPECT_OK(session.plugin().close_listen(closed.listener));
      const Listening successor = session.listen();  // It may reuse the closed one's place.
      rank.peer.tell(closed.handle);
      for_a_while([&] { EXPECT_FALSE(session.try_accept(successor.listener)); });
    }
    transfer(bystander, MiB);
  });
}

TEST(Connect, ToAPeerThatNeverAnswersTimesOut) {
  for (const int signal : {SIGSTOP, SIGKILL}) {
    run_pair({.environment = {{"WEFT_CONNECT_TIMEOUT", "1"}}, .victim = 1}, [&](Rank& rank) {
      Session session;
      if (rank.index == 1) {
        rank.peer.tell(session.listen().handle);
        await_signal(rank);
      }
      const auto handle = rank.peer.hear<Handle>();
      signal_peer(rank, signal);
      const Clock::time_point start = Clock::now();
      EXPECT_EQ(session.connect_failure(handle), Result::remote_error);
      EXPECT_TRUE(signal == SIGKILL || Clock::now() - start > std::chrono::milliseconds(900))
          << "gave up on a slow peer early";
      expect_one_warning();
    });
  }
}

TEST(Handle, FromAnotherPluginIsInvalidUsage) {
  run_alone({}, [](Rank&) {
    Session session;
    std::vector<Handle> handles(100);
    for (std::size_t i = 2; i < handles.size(); ++i) write_payload(handles[i], i);
    handles[1].fill(std::byte{0xff});
    for (const Handle& handle : handles) {
      EXPECT_EQ(session.connect_failure(handle), Result::invalid_usage);
      expect_one_warning({"handle"});
    }
  });
}

// A byte that the plugin does not use may change without harm.
TEST(Handle, WithAnyByteDamagedIsInvalidUsageOrStillReachesItsListener) {
  if (const auto reason = Network::why_not_isolated()) {
    GTEST_SKIP() << "a damaged address could name a real host, and we " << *reason;
  }
  run_alone({.network = {.rails = 2}, .environment = {{"WEFT_CONNECT_TIMEOUT", "5"}}}, [](Rank&) {
    Session session;
    int refused = 0;
    for (std::size_t i = 0; i < abi::kHandleSize; ++i) {
      SCOPED_TRACE("byte " + std::to_string(i));
      Listening listening = session.listen();
      listening.handle[i] ^= std::byte{1} << i % 8;
      Comm* comm = nullptr;
      Result result{};
      until("connect ends", [&] {
        result = session.plugin().connect(session.context(), 0, listening.handle, comm);
        return result != Result::success || comm != nullptr;
      });
      if (result == Result::success) {
        Connection sender(session.plugin(), comm, Connection::End::sending);
        Connection receiver = session.accept(listening.listener);
        stream(sender, receiver, plan_of({100}));
      } else {
        ++refused;
        EXPECT_EQ(result, Result::invalid_usage);
        EXPECT_EQ(comm, nullptr);
        expect_one_warning({"handle"});
        EXPECT_OK(session.plugin().close_listen(listening.listener));
      }
    }
    EXPECT_GT(refused, 0);
  });
}

TEST(Device, OutOfRangeIsAnError) {
  run_alone({}, [](Rank&) {
    Session session;
    Plugin& plugin = session.plugin();
    Handle handle = session.listen().handle;
    for (const int device : {-1, 1}) {
      abi::PropertiesV12 properties{};
      Handle unused{};
      Listener* listener = nullptr;
      Comm* comm = nullptr;
      EXPECT_NE(plugin.properties(device, properties), Result::success);
      EXPECT_NE(plugin.listen(session.context(), device, unused, listener), Result::success);
      EXPECT_NE(plugin.connect(session.context(), device, handle, comm), Result::success);
      EXPECT_TRUE(listener == nullptr && comm == nullptr);
      EXPECT_EQ(take_warnings().size(), 3U);
    }
  });
}

}  // namespace
}  // namespace weft::test
