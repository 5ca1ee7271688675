// Tests that the plugin leaves the application's signal handlers alone, and takes none of its
// signals.
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"

namespace weft::test {
namespace {

constexpr std::array kSignals{SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGSEGV, SIGBUS, SIGILL, SIGABRT};

void applications_handler(int /*signal*/) { _exit(3); }

std::vector<sighandler_t> handlers() {
  std::vector<sighandler_t> all;
  for (const int number : kSignals) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    all.push_back(action.sa_handler);
  }
  return all;
}

std::set<std::filesystem::path> threads() {
  return {std::filesystem::directory_iterator("/proc/self/task"), {}};
}

std::string field_of(const std::filesystem::path& thread, const std::string& label) {
  std::ifstream status(thread / "status");
  std::string word;
  while (status >> word && word != label) continue;
  status >> word;
  return word;
}

TEST(Signals, HandlersOutlastLoadingInitAndOpeningEndpoints) {
  for (const sighandler_t handler : {applications_handler, SIG_DFL}) {
    run_alone({}, [&](Rank&) {
      unsetenv("IPATH_NO_BACKTRACE");
      setenv("HFI_BACKTRACE", "1", 1);  // This variable makes libpsm2 install handlers as it loads.
      for (const int number : kSignals) std::signal(number, handler);
      const std::vector expected(kSignals.size(), handler);
      const auto loaded = Plugin::load(kLibrary);
      EXPECT_EQ(handlers(), expected) << "after dlopen";
      Session session;
      EXPECT_EQ(handlers(), expected) << "after init";
      session.connect_to_self();
      EXPECT_EQ(handlers(), expected) << "after connect";
    });
  }
}

TEST(Signals, HandlersOutlastLoadingInAProcessThatHasClearedItsEnvironment) {
  run_alone({}, [](Rank&) {
    clearenv();
    const std::vector before = handlers();
    const auto loaded = Plugin::load(kLibrary);
    EXPECT_EQ(handlers(), before);
  });
}

// Labels: needs-tcp
TEST(Signals, HandlersOutlastAnEndpointOfTheShmProvider) {
  SKIP_ON_EFA("it chooses another provider");
  run_alone({.environment = {{"FI_PROVIDER", "shm"}, {"WEFT_RAILS", "shm"}}}, [](Rank&) {
    const std::vector before = handlers();
    Session session;
    expect_one_warning({"has not been tested"});
    session.listen();
    EXPECT_EQ(handlers(), before);
  });
}

void expect_new_threads_to_block_signals(const Job& job, std::size_t at_least) {
  run_alone(job, [&](Rank&) {
    // A sanitizer starts a thread of its own when the process first starts one. An empty thread is
    // run before the threads are listed, so that the sanitizer's is not taken for one of the
    // plugin's.
    std::jthread([] {}).join();
    const auto before = threads();
    const std::string own_mask = field_of("/proc/thread-self", "SigBlk:");
    Session session;
    const Ends ends = session.connect_to_self();
    EXPECT_EQ(field_of("/proc/thread-self", "SigBlk:"), own_mask);
    std::size_t started = 0;
    for (const std::filesystem::path& thread : threads()) {
      if (before.contains(thread)) continue;
      ++started;
      const std::uint64_t blocked = std::stoull(field_of(thread, "SigBlk:"), nullptr, 16);
      for (const int number : {SIGTERM, SIGINT, SIGUSR1, SIGALRM, SIGCHLD})
        EXPECT_TRUE(blocked >> (number - 1) & 1) << field_of(thread, "Name:") << ": " << number;
    }
    EXPECT_GE(started, at_least);
  });
}

// Weft starts the backstop thread, and the thread that answers `weft stats`.
constexpr std::size_t kWeftsThreads = 2;

// Labels: needs-tcp
TEST(Signals, AreBlockedInWeftsThreadsAndNotInTheCallers) {
  SKIP_ON_EFA("the emulated NIC has a thread of its own");
  expect_new_threads_to_block_signals({}, kWeftsThreads);
}

// Labels: needs-tcp
TEST(Signals, AreBlockedInThreadsThatAProviderStarts) {
  SKIP_ON_EFA("it chooses another provider");
  expect_new_threads_to_block_signals({.environment = {{"FI_PROVIDER", "sockets"}}},
                                      kWeftsThreads + 1);
}

}  // namespace
}  // namespace weft::test
