// Tests of loading, initialising, finalising and unloading the plugin in an application's process.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

void use(Session& session) {
  Ends ends = session.connect_to_self();
  stream(ends.sender, ends.receiver, plan_of({0, 100, 100, 100, MiB}));
}

// Checks that repeating `round` leaves no descriptor open. The first round is not counted, since it
// may open descriptors that the process keeps until it exits.
template <class Round>
void expect_no_descriptor_left_by(Round round) {
  round();
  const std::int64_t descriptors = usage().descriptors;
  for (int i = 0; i < 2; ++i) round();
  EXPECT_EQ(usage().descriptors, descriptors);
  until("the backstop has gone", [] { return backstop_threads() == 0; });
}

TEST(Lifecycle, InitWorksAgainAfterFinalize) {
  run_alone({.network = {.rails = 2}}, [](Rank&) {
    const auto resident = Plugin::load(kLibrary);
    expect_no_descriptor_left_by([] {
      for (const int version : {11, 12}) {
        Session session(version);
        use(session);
      }
    });
  });
}

TEST(Lifecycle, TheLibraryWorksAgainAfterDlclose) {
  for (const int version : {abi::kOldestNet, abi::kNewestNet}) {
    run_alone({}, [&](Rank&) {
      expect_no_descriptor_left_by([&] {
        Session session(version);
        use(session);
      });
    });
  }
}

// When NCCL 2.27 to 2.29 load the plugin again, they forget the path that they were given, and open
// libnccl-net.so instead. Weft must therefore make that name lead to its own tables.
TEST(Lifecycle, TheDefaultNameLeadsToTheLibraryOnceItHasBeenUnloaded) {
  for (const int version : {10, 11}) {
    run_alone({}, [&](Rank&) {
      Session(version).finalize();
      for (int reload = 0; reload < 2; ++reload) {
        void* const library = dlopen("libnccl-net.so", RTLD_NOW | RTLD_LOCAL);
        ASSERT_NE(library, nullptr) << dlerror();
        for (const char* table : {"ncclNetPlugin_v10", "ncclNetPlugin_v11", "ncclGinPlugin_v11"})
          EXPECT_EQ(dlsym(library, table), find_symbol(table));
        dlclose(library);
      }
      std::ifstream mappings("/proc/self/maps");
      for (std::string line; std::getline(mappings, line);)
        EXPECT_FALSE(contains(line, "[stack]") && contains(line, " rwx")) << line;
    });
  }
}

TEST(Lifecycle, TheDefaultNameStaysFreeAfterAFailedInitAndForReleasesThatDoNotNeedIt) {
  run_alone({}, [](Rank&) {
    setenv("WEFT_WORKERS", "many", 1);
    init_failure(11);
    expect_one_warning({"WEFT_WORKERS"});
    unsetenv("WEFT_WORKERS");
    for (const int version : {9, 12}) Session(version).finalize();
    EXPECT_FALSE(has_mapped("weft-alias"));
    Session(11).finalize();
    EXPECT_NE(dlopen("libnccl-net.so", RTLD_NOW | RTLD_NOLOAD), nullptr);
  });
}

// Before version 11 of the ABI there is no finalize, so NCCL's library can be unloaded while a
// connection is open. The plugin must keep that library mapped, because it may still call NCCL's
// logger.
TEST(Lifecycle, TheLoggerOfAnNcclWithoutFinalizeSurvivesDlclose) {
  run_alone({}, [](Rank&) {
    Session session(10);
    Ends ends = session.connect_to_self();
    void* const nccl = dlopen("tests/plugin/unloadable_logger.so", RTLD_NOW);
    ASSERT_NE(nccl, nullptr) << dlerror();
    Context* context = nullptr;
    EXPECT_OK(
        session.plugin().init(context, reinterpret_cast<abi::Logger>(dlsym(nccl, "log_nothing"))));
    dlclose(nccl);
    EXPECT_TRUE(has_mapped("unloadable_logger"));
    ends.sender.close();  // Closing calls the logger, with the connection's totals.
  });
}

// Labels: needs-no-sanitizer
TEST(Lifecycle, TheLibraryMayBePreloaded) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer's runtime must be loaded first";
  EXPECT_EQ(shell(std::string("KEPT=yes LD_PRELOAD=") + kLibrary + " printenv KEPT").text, "yes\n");
}

// Before version 11 of the ABI there is no finalize, so NCCL can unload the plugin with a listener
// open and the backstop thread still running. The plugin's code must then stay mapped.
TEST(Lifecycle, DlcloseWithAListenerOpenLeavesNoThreadInUnmappedCode) {
  run_alone({}, [](Rank&) {
    Session(abi::kOldestNet).listen();
    for_a_while([] { EXPECT_TRUE(backstop_threads() == 0 || has_mapped("libnccl-net-weft")); });
  });
}

TEST(Lifecycle, FinalizeOfOneContextSparesAnotherContextsConnections) {
  run_alone({.environment = {{"WEFT_WORKERS", "1"}}}, [](Rank&) {
    Session leaving, staying;
    Ends ends = staying.connect_to_self();
    const Listening listening = staying.listen();
    use(leaving);
    leaving.listen();
    leaving.finalize();
    stream(ends.sender, ends.receiver, random_plan(1, 20));
    Connection sender = staying.connect(listening.handle);
    Connection receiver = staying.accept(listening.listener);
    stream(sender, receiver, random_plan(2, 20));
  });
}

TEST(Lifecycle, FinalizeFreesListenersAndHalfMadeConnections) {
  run_alone({.environment = {{"WEFT_BACKSTOP", "no"}}}, [](Rank&) {
    const auto resident = Plugin::load(kLibrary);
    expect_no_descriptor_left_by([] {
      Session listening, connecting;
      listening.listen();
      // The backstop is off and no call polls the listening context, so this connect cannot finish.
      Handle unanswered = listening.listen().handle;
      for (int i = 0; i < 100; ++i) EXPECT_FALSE(connecting.try_connect(unanswered));
      // This connection is made, but never accepted.
      const Connection sender = connecting.connect(connecting.listen().handle);
    });
  });
}

TEST(Lifecycle, CleanupAfterAFailedSetupMayPassNull) {
  run_alone({}, [](Rank&) {
    Session session;
    Plugin& plugin = session.plugin();
    Ends ends = session.connect_to_self();
    EXPECT_OK(plugin.dereg_mr(ends.sender.comm(), nullptr));
    EXPECT_OK(plugin.dereg_mr(ends.receiver.comm(), nullptr));
    EXPECT_OK(plugin.dereg_mr(nullptr, nullptr));
    EXPECT_OK(plugin.close_send(nullptr));
    EXPECT_OK(plugin.close_recv(nullptr));
    EXPECT_OK(plugin.close_listen(nullptr));
    EXPECT_OK(plugin.finalize(nullptr));
    stream(ends.sender, ends.receiver, random_plan(1, 20));
  });
}

// Labels: data-path
TEST(Lifecycle, AProcessMayExitWithRequestsInFlight) {
  run_alone({}, [](Rank&) {
    Session session;
    Ends ends = session.connect_to_self();
    const Region region(ends.receiver, MiB);
    EXPECT_FALSE(ends.receiver.done(ends.receiver.post(region.all())));
    std::exit(0);
  });
}

TEST(Lifecycle, AForkedChildExitsNormallyAndTheParentCarriesOn) {
  run_connected({.network = {.rails = 2}}, [](Rank& rank, Connection& connection) {
    for (int round = 0; round < 5; ++round) {
      Stream traffic(connection, random_plan(round, 60));
      for (int i = 0; i < 10; ++i) traffic.step();
      const pid_t child = fork();
      ASSERT_GE(child, 0);
      if (child == 0) {
        alarm(kPatience.count());
        // The child calls exit so that the plugin's destructors run. They must not wait for the
        // plugin's threads, which a forked child does not have.
        std::exit(0);
      }
      int status = -1;
      EXPECT_EQ(waitpid(child, &status, 0), child);
      EXPECT_EQ(status, 0);
      run_streams({&traffic});
      rank.peer.meet();
    }
  });
}

}  // namespace
}  // namespace weft::test
