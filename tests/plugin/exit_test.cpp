// Tests of a process that exits while its threads, exit handlers and destructors still call the
// plugin.
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

// The action that runs last as the process exits. Each rank in this file ends with exit(0), and the
// harness fails the test on any other status.
std::function<void()>* last_action = nullptr;

// Arranges for last_action to run after every library's destructors, including libfabric's. That
// works because an exit handler that is registered while destructors run is called after all of
// them.
[[gnu::destructor]] void register_last_action() {
  if (last_action) on_exit([](int, void*) { (*last_action)(); }, nullptr);
}

[[noreturn]] void exit_and_then(std::function<void()> action) {
  last_action = &action;
  std::exit(0);
}

// A thread that moves messages over a connection, as NCCL's proxy thread does, until a call fails.
class Proxy {
 public:
  explicit Proxy(Session& session)
      : ends_(session.connect_to_self()),
        source_(ends_.sender, 32 * KiB),
        target_(ends_.receiver, 32 * KiB),
        thread_([this] { run(); }) {
    until("messages move", [&] { return moved_ > 20; });
  }

  bool failed() const { return failed_; }
  void join() { thread_.join(); }

 private:
  bool move_one() {
    Plugin& plugin = ends_.sender.plugin();
    const ReceiveBuffer from = source_.all(), to = target_.all();
    Request *send = nullptr, *receive = nullptr;
    for (int sent = 0, received = 0; !sent || !received;) {
      const Result receiving = !receive   ? plugin.irecv(ends_.receiver.comm(), {&to, 1}, receive)
                               : received ? Result::success
                                          : plugin.test(receive, received, nullptr);
      if (receiving != Result::success) return false;
      const Result sending =
          !send  ? plugin.isend(ends_.sender.comm(), from.bytes, 0, from.memory, send)
          : sent ? Result::success
                 : plugin.test(send, sent, nullptr);
      if (sending != Result::success) return false;
    }
    return true;
  }
  void run() {
    while (move_one()) ++moved_;
    failed_ = true;
  }

  Ends ends_;
  const Region source_, target_;
  std::atomic<int> moved_ = 0;
  std::atomic<bool> failed_ = false;
  std::thread thread_;
};

// A polling thread must see no error during exit, because PyTorch aborts the process when it learns
// of one, which would turn a clean exit into a crash.
TEST(Exit, AThreadThatPollsNeitherCrashesNorSeesAnErrorDuringAnOrdinaryExit) {
  run_alone({}, [](Rank&) {
    Session session;
    const Proxy proxy(session);
    exit_and_then([&] { for_a_while([&] { EXPECT_FALSE(proxy.failed()); }); });
  });
}

TEST(Exit, ALateDestructorCanJoinAThreadThatPolls) {
  run_alone({}, [](Rank&) {
    Session session;
    Proxy proxy(session);
    exit_and_then([&] { proxy.join(); });
  });
}

TEST(Exit, AThreadMayBeInInitListenOrFinalize) {
  run_alone({}, [](Rank&) {
    const auto plugin = Plugin::load(kLibrary);
    Session().finalize();
    std::atomic<int> rounds = 0;
    std::thread([&] {
      for (;; ++rounds) {
        Context* context = nullptr;
        Listener* listener = nullptr;
        Handle handle{};
        if (plugin->init(context, record_log) != Result::success) return;
        if (plugin->listen(context, 0, handle, listener) != Result::success) return;
        plugin->finalize(context);
      }
    }).detach();
    until("the thread is at work", [&] { return rounds > 0; });
    exit_and_then([] { for_a_while([] {}); });
  });
}

TEST(Exit, ALateDestructorMayCloseEverythingButOpensNothing) {
  run_alone({}, [](Rank&) {
    Session session;
    Ends ends = session.connect_to_self();
    Region region(ends.receiver, MiB);
    Request* const request = ends.receiver.post(region.all());
    exit_and_then([&] {
      int done = 0;
      EXPECT_EQ(session.plugin().test(request, done, nullptr), Result::system_error);
      Context* context = nullptr;
      EXPECT_EQ(session.plugin().init(context, record_log), Result::system_error);
      region.dereg();
      ends.sender.close();
      ends.receiver.close();
      session.finalize();
    });
  });
}

// The test registers its exit handler before loading the plugin, so that the handler runs after any
// of the plugin's own.
// Labels: data-path
TEST(Exit, AnExitHandlerCanStillConnectTransferAndFinalize) {
  run_pair({}, [](Rank& rank) {
    static std::function<void()>* handler = nullptr;
    std::atexit([] { (*handler)(); });
    Session session;
    std::function<void()> use_and_finalize = [&] {
      {
        Connection connection = session.open(rank);
        EXPECT_EQ(backstop_threads(), 1);
        stream(connection, plan_of({100, MiB}));
      }
      session.finalize();
    };
    handler = &use_and_finalize;
    std::exit(0);
  });
}

std::atomic<bool> logger_is_slow = false, logger_is_busy = false;

// A logger whose next call takes 600 ms once logger_is_slow is set. At exit the plugin waits for
// the call that is logging before it stops transfers, so this logger gives a test time to act in
// between.
void log_slowly_if_asked(abi::LogLevel, unsigned long, const char*, int, const char*, ...) {
  if (!logger_is_slow.exchange(false)) return;
  logger_is_busy = true;
  std::this_thread::sleep_for(std::chrono::milliseconds(600));
}

TEST(Exit, NothingIsWrittenToABufferOnceItsDeregistrationHasReturned) {
  run_alone({}, [](Rank&) {
    Session session;
    Ends ends = session.connect_to_self(), closing = session.connect_to_self();
    Region source(ends.sender, 32 * KiB), target(ends.receiver, 32 * KiB);
    write_payload(source.bytes(), 1);
    ends.receiver.post(target.all());
    Context* context = nullptr;
    EXPECT_OK(session.plugin().init(context, log_slowly_if_asked));
    logger_is_slow = true;
    std::thread([&] { closing.sender.close(); }).detach();
    until("a close is in the logger", [] { return logger_is_busy.load(); });

    std::atomic<bool> deregistered = false;
    std::thread([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      target.dereg();
      deregistered = true;
      const ReceiveBuffer from = source.all();
      Request* request = nullptr;
      while (!request && session.plugin().isend(ends.sender.comm(), from.bytes, 0, from.memory,
                                                request) == Result::success) {
      }
    }).detach();
    exit_and_then([&] {
      until("the buffer is deregistered", [&] { return deregistered.load(); });
      if (target.bytes().front() == kBlank) return;
      // The failure is reported by the exit status, because GoogleTest has been destroyed by now
      // and would crash on a failed expectation.
      std::fputs("a message was written to the deregistered buffer\n", stderr);
      _exit(1);
    });
  });
}

std::atomic<bool> logger_is_destroyed = false;

void log_unless_destroyed(abi::LogLevel, unsigned long, const char*, int, const char*, ...) {
  if (logger_is_destroyed) std::abort();
}

// Fails a connection, leaves it open, and then blocks in the last exit handler. Under version 10 of
// the ABI a thread of Weft's ends such a process, and it must do so without calling NCCL's logger,
// which may have been destroyed by then.
[[noreturn]] void hang_at_exit_after_a_failure() {
  Session session(10);
  Ends ends = session.connect_to_self();
  const Region region(ends.receiver, 8);
  Context* context = nullptr;
  EXPECT_OK(session.plugin().init(context, log_unless_destroyed));
  ends.sender.close();
  EXPECT_EQ(ends.receiver.outcome(region.all()), Result::remote_error);
  exit_and_then([] {
    logger_is_destroyed = true;
    std::this_thread::sleep_for(kPatience);
  });
}

TEST(Exit, WeftsThreadsDoNotCallTheLoggerAfterTheShutdown) {
  run_alone({.environment = {{"WEFT_PEER_TIMEOUT", "1"}}}, [](Rank&) {
    EXPECT_EXIT(hang_at_exit_after_a_failure(), testing::ExitedWithCode(1), "would otherwise hang");
  });
}

void log_by_exiting(abi::LogLevel, unsigned long, const char*, int, const char*, ...) {
  std::exit(0);
}

TEST(Exit, MayBeCalledFromInsideThePlugin) {
  run_alone({}, [](Rank&) {
    const auto plugin = Plugin::load(kLibrary);
    Context* context = nullptr;
    Session().finalize();
    plugin->init(context, log_by_exiting);
    ADD_FAILURE() << "init logged nothing";
  });
}

}  // namespace
}  // namespace weft::test
