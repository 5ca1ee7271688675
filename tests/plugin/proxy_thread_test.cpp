// Tests that communicators get separate workers under the ABI versions that have no contexts. There
// the plugin can tell them apart only by the proxy service thread that makes their connections.
#include <future>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

constexpr int kLastNetWithoutContexts = 10;

// Runs `calls` as a new communicator would, on a thread that has ended when this function returns.
auto on_a_new_thread(const auto& calls) { return std::async(std::launch::async, calls).get(); }

TEST(ProxyThreads, EachGetAWorkerUpToTheSettingAndTheLastCloseEndsThemAll) {
  for (const int version : {abi::kOldestNet, kLastNetWithoutContexts}) {
    run_alone({.environment = {{"WEFT_WORKERS", "3"}}}, [&](Rank& rank) {
      Session session(version);
      std::vector<Listener*> listeners;
      for (int communicator = 0; communicator < 5; ++communicator) {
        on_a_new_thread([&] {
          const std::int64_t before = rank.host.endpoints();
          listeners.push_back(session.listen().listener);
          const std::int64_t after = rank.host.endpoints();
          EXPECT_EQ(after > before, communicator < 3) << "for communicator " << communicator;
          listeners.push_back(session.listen().listener);
          EXPECT_EQ(rank.host.endpoints(), after) << "a communicator keeps to one worker";
        });
      }
      for (Listener* listener : listeners) EXPECT_OK(session.plugin().close_listen(listener));
      until("the backstop has gone", [] { return backstop_threads() == 0; });
    });
  }
}

TEST(ProxyThreads, AnAcceptedCommStaysOnItsListenersWorkerWhicheverThreadAccepts) {
  run_alone({}, [](Rank&) {
    Session session(kLastNetWithoutContexts);
    const Listening listening = on_a_new_thread([&] { return session.listen(); });
    Connection sender = session.connect(listening.handle);
    Connection receiver = session.accept(listening.listener);
    stream(sender, receiver, random_plan(1, 20));
    receiver.close();
    sender.close();
    until("the backstop has gone", [] { return backstop_threads() == 0; });
  });
}

// The backstop is off and nothing polls the listener, so no attempt to connect to it can finish.
TEST(ProxyThreads, DroppedConnectionAttemptsKeepNoWorkerOpen) {
  run_alone({.environment = {{"WEFT_BACKSTOP", "no"}}}, [](Rank& rank) {
    Session session(kLastNetWithoutContexts);
    EXPECT_OK(session.plugin().close_listen(session.listen().listener));
    const std::int64_t with_no_worker = rank.host.endpoints();
    Listening staying = session.listen();
    // On TCP, the worker that stays may also hold a socket that it has accepted from an attempt.
    const std::int64_t with_two_workers = 2 * rank.host.endpoints() - with_no_worker;

    on_a_new_thread([&] {
      Listener* own = session.listen().listener;
      EXPECT_FALSE(session.try_connect(staying.handle));
      EXPECT_OK(session.plugin().close_listen(own));
    });
    EXPECT_LT(rank.host.endpoints(), with_two_workers) << "after a communicator's last close";

    on_a_new_thread([&] { EXPECT_FALSE(session.try_connect(staying.handle)); });
    EXPECT_GE(rank.host.endpoints(), with_two_workers);
    EXPECT_OK(session.plugin().close_listen(staying.listener));
    EXPECT_EQ(rank.host.endpoints(), with_no_worker) << "after the device's last close";
  });
}

// Without failover, an abort fails every connection that has work on the same worker.
// Labels: abort
TEST(ProxyThreads, AnAbortWithoutFailoverSparesAnotherCommunicator) {
  run_alone({.environment = {{"WEFT_FAILOVER", "no"}}}, [](Rank&) {
    Session session(kLastNetWithoutContexts);
    Ends aborted = on_a_new_thread([&] { return session.connect_to_self(); });
    Ends spared = on_a_new_thread([&] { return session.connect_to_self(); });
    Region withdrawn(aborted.receiver, MiB);
    const Region source(spared.sender, MiB), target(spared.receiver, MiB);
    write_payload(source.bytes(), 1);
    Request* dropped = aborted.receiver.post(withdrawn.all());
    Request* receive = spared.receiver.post(target.all());
    for_a_while(
        [&] { EXPECT_FALSE(aborted.receiver.done(dropped) || spared.receiver.done(receive)); });
    withdrawn.dereg();
    aborted.receiver.close();

    spared.sender.wait(spared.sender.post(source.all()));
    spared.receiver.wait(receive);
    expect_payload(target.bytes(), MiB, 1);
  });
}

}  // namespace
}  // namespace weft::test
