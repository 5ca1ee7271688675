// Tests of the plugin's changes to the environment, which other threads of the application may be
// reading.
#include "common/environment.h"

#include <unistd.h>

#include <atomic>

#include "common/text.h"
#include "plugin/harness/log.h"
#include "plugin/harness/session.h"

namespace weft::test {
namespace {

std::vector<char*> entries_of(char** array) {
  std::vector<char*> entries;
  for (; *array != nullptr; ++array) entries.push_back(*array);
  return entries;
}

// Labels: no-network
TEST(Environment, TheLibraryImportsNeitherSetenvNorItsRelatives) {
  const Output imports = shell(std::string("nm -D --undefined-only ") + kLibrary);
  ASSERT_TRUE(imports.ok) << imports.text;
  EXPECT_PRED2(contains, imports.text, " getenv");
  for (const char* function : {" setenv", " unsetenv", " putenv", " clearenv"})
    EXPECT_FALSE(contains(imports.text, function)) << function;
}

TEST(Environment, AnArrayThatAReaderHoldsOutlastsLoadingInitAndFinalize) {
  run_alone({}, [](Rank&) {
    // This variable is set so that Weft has to change the environment, since Weft hides it while
    // libfabric starts.
    setenv("FI_EFA_USE_DEVICE_RDMA", "1", 1);
    setenv("SET_LAST", "1", 1);
    char** const held = environ;
    const std::vector<char*> before = entries_of(held);
    Session().connect_to_self();
    EXPECT_EQ(entries_of(held), before);
    EXPECT_EQ(environment("FI_EFA_USE_DEVICE_RDMA"), "1");
    EXPECT_EQ(environment("SET_LAST"), "1");
  });
}

// Labels: no-network
TEST(Environment, AReaderNeverMissesAVariableThatStaysSet) {
  run_alone({}, [](Rank&) {
    constexpr int kVariables = 200;
    const auto name = [](int number) { return "PASSING_" + std::to_string(number); };
    for (int i = 0; i < kVariables; ++i) set_environment(name(i).c_str(), "1");
    set_environment("STAYING", "1");
    std::atomic<int> reads = 0, misses = 0;
    const std::jthread reader([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++reads) misses += getenv("STAYING") == nullptr;
    });
    until("the reader runs", [&] { return reads > 0; });
    for (int i = 0; i < kVariables; ++i) {
      unset_environment(name(i).c_str());
      set_environment(name(kVariables + i).c_str(), "2");
    }
    EXPECT_EQ(misses, 0);
    EXPECT_EQ(getenv("PASSING_0"), nullptr);
    EXPECT_STREQ(getenv("PASSING_200"), "2");
  });
}

// Labels: no-network
TEST(Environment, ChangesMixWithTheApplicationsAndRepeatingThemTakesNoMoreMemory) {
  run_alone({}, [](Rank&) {
    set_environment("OURS_LONGER", "0");
    set_environment("OURS", "1");
    setenv("THEIRS", "2", 1);
    set_environment("OURS", "3");
    EXPECT_EQ(environment("OURS_LONGER") + environment("OURS") + environment("THEIRS"), "032");
    char** const first = environ;
    unset_environment("OURS");
    EXPECT_EQ(getenv("OURS"), nullptr);
    set_environment("OURS", "3");
    char** const second = environ;
    // Setting OURS again has put it after THEIRS. Weft has made no array with that order before, so
    // it needs a new one. The same changes, repeated below, must reuse that array.
    EXPECT_NE(second, first);
    unset_environment("OURS");
    set_environment("OURS", "3");
    EXPECT_EQ(environ, second);
  });
}

}  // namespace
}  // namespace weft::test
