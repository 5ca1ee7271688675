// Tests of listen, connect, accept and their handles.
#include <csignal>
#include <random>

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

// Before 2.17, NCCL finishes every connect before it starts to accept. A connect that needed the
// peer to call accept would therefore deadlock.
// Labels: data-path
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
      // A new listener may take the closed listener's slot, and must not get the connection that
      // was meant for the closed one.
      const Listening successor = session.listen();
      rank.peer.tell(closed.handle);
      for_a_while([&] { EXPECT_FALSE(session.try_accept(successor.listener)); });
    }
    transfer(bystander, MiB);
  });
}

// Labels: data-path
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

// How many local ranks share one connection in the SharedComm test. Each of them has a listener and
// a handle of its own.
constexpr std::size_t kSharers = 8;

// Calls attempt(i) for randomly chosen ranks i of the kSharers that share a connection, and returns
// the first connection that is made. The other ranks' attempts are left unfinished, as NCCL's proxy
// leaves them.
Connection first_success(std::mt19937& random, const auto& attempt) {
  std::optional<Connection> kept;
  until("one attempt succeeds", [&] {
    if (std::optional<Connection> made = attempt(random() % kSharers))
      kept.emplace(std::move(*made));
    return kept.has_value();
  });
  return std::move(*kept);
}

Connection connect_shared(Session& session, const Rank& rank, std::mt19937& random) {
  auto handles = rank.peer.hear<std::array<Handle, kSharers>>();
  return first_success(random, [&](std::size_t i) { return session.try_connect(handles[i]); });
}

Connection accept_shared(Session& session, const Rank& rank, std::mt19937& random) {
  std::array<Handle, kSharers> handles;
  std::array<Listener*, kSharers> listeners;
  for (std::size_t i = 0; i < kSharers; ++i) {
    const Listening listening = session.listen();
    handles[i] = listening.handle;
    listeners[i] = listening.listener;
  }
  rank.peer.tell(handles);
  Connection kept = first_success(random, [&](std::size_t i) {
    std::optional<Connection> made = session.try_accept(listeners[i]);
    if (made) listeners[i] = nullptr;
    return made;
  });
  for (Listener* other : listeners) EXPECT_OK(session.plugin().close_listen(other));
  return kept;
}

// Up to NCCL 2.26, every local rank that shares a comm has a handle of its own, and NCCL calls
// connect on all of those handles. It keeps only the first connect and the first accept that
// succeed, so those two must be the ends of one connection.
TEST(SharedComm, IsTheSameConnectionAtBothEndsAndLeavesNothingBehind) {
  for (const auto& [version, backstop] : {std::pair{6, "yes"}, {8, "no"}, {10, "yes"}}) {
    const Job job{.network = {.rails = 2}, .environment = {{"WEFT_BACKSTOP", backstop}}};
    run_pair(job, [abi_version = version](Rank& rank) {
      Session session(abi_version);
      std::mt19937 random(rank.index);
      {
        Connection bystander = session.open(rank);
        for (int trial = 0; trial < 10; ++trial) {
          Connection shared = rank.index == 0 ? connect_shared(session, rank, random)
                                              : accept_shared(session, rank, random);
          rank.peer.meet();  // The accept must not need a further call by the sender.
          transfer(shared, 64 * KiB);
          rank.peer.meet();
        }
        transfer(bystander, 64 * KiB);
        rank.peer.meet();
      }
      until("the backstop has gone", [] { return backstop_threads() == 0; });
    });
  }
}

// Makes the first call of connect. The receiver makes no call meanwhile, so the attempt stays
// unfinished.
void start_an_attempt(Session& sender, const Rank& rank, Handle& handle) {
  handle = rank.peer.hear<Handle>();
  EXPECT_FALSE(sender.try_connect(handle));
  rank.peer.meet();
}

TEST(ConnectAttempt, ThatWasDiscardedStillConnectsWhenItIsRetried) {
  for (const bool by_age : {true, false}) {
    run_pair({}, [&](Rank& rank) {
      if (rank.index == 1) {
        setenv("WEFT_BACKSTOP", "no", 1);
        Session session(8);
        const Listening listening = session.listen();
        rank.peer.tell(listening.handle);
        rank.peer.meet();
        Connection receiver = session.accept(listening.listener);
        return transfer(receiver, MiB);
      }
      if (by_age) setenv("WEFT_CONNECT_TIMEOUT", "2", 1);
      setenv("WEFT_RAILS", (rank.host.rails[0] + ";" + rank.host.rails[0]).c_str(), 1);
      Session session(8);
      // Closing a listener discards the unfinished connection attempts on its own device, if
      // nothing else is open there. On another device it discards only attempts that connect has
      // not been called on for longer than the connect timeout. `by_age` chooses the second case.
      Listener* const other = session.listen(by_age ? 1 : 0).listener;
      Handle handle;
      start_an_attempt(session, rank, handle);
      if (by_age) std::this_thread::sleep_for(std::chrono::milliseconds(2100));
      for_a_while([] {});
      EXPECT_OK(session.plugin().close_listen(other));
      until("the backstop has gone", [] { return backstop_threads() == 0; });
      Connection sender = session.connect(handle);
      transfer(sender, MiB);
    });
  }
}

// NCCL 2.28.3 uses a context after finalizing it, when a communicator that was split with shared
// resources outlives its parent.
TEST(FinalizedContext, ServesAYoungerContextAndIsFreedAfterIt) {
  run_alone({}, [](Rank&) {
    Session older(11), parent(11), child(11);
    {
      Ends ends = parent.connect_to_self();
      const Listening listening = parent.listen();
      parent.finalize();
      stream(ends.sender, ends.receiver, random_plan(1, 20));
      Connection sender = parent.connect(listening.handle);
      Connection receiver = parent.accept(listening.listener);
      stream(sender, receiver, random_plan(2, 20));
    }
    until("the idle parent has given up its worker", [] { return backstop_threads() == 0; });

    Session grandchild(11);
    child.finalize();
    {
      Ends ends = parent.connect_to_self();
      stream(ends.sender, ends.receiver, random_plan(3, 20));
    }
    parent.listen();  // This listener is never closed, as happens when NCCL aborts.
    grandchild.finalize();
    until("that listener has been collected", [] { return backstop_threads() == 0; });
  });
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

// A damaged handle is allowed to connect, because the damage may be in a byte that the plugin does
// not use. The connection must then work.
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
