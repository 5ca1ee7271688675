// Tests of the file to which Weft saves its journal of recent events when a connection fails.
#include <filesystem>
#include <fstream>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMention = ". Recent events: ";

std::string warning_of_a_failure() {
  Session session;
  Ends ends = session.connect_to_self();
  stream(ends.sender, ends.receiver, plan_of({8, 8, 8}));
  const Region region(ends.receiver, 8);
  ends.sender.close();
  EXPECT_EQ(ends.receiver.outcome(region.all()), Result::remote_error);
  const Lines warnings = take_warnings();
  EXPECT_EQ(warnings.size(), 1U);
  return warnings.at(0);
}

TEST(Events, AFailureWritesTheEventFileWhereAskedAndItsWarningNamesIt) {
  std::string folder = fs::temp_directory_path() / "events-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  run_alone({.environment = {{"TMPDIR", folder}}}, [&](Rank&) {
    const auto resident = Plugin::load(kLibrary);
    for (const std::string& nowhere : {std::string("None"), folder + "/absent"}) {
      setenv("WEFT_EVENTS_DIR", nowhere.c_str(), 1);
      EXPECT_FALSE(contains(warning_of_a_failure(), kMention));
      EXPECT_TRUE(fs::is_empty(folder));
    }
    unsetenv("WEFT_EVENTS_DIR");
    const std::string warning = warning_of_a_failure();
    const fs::path file = fs::directory_iterator(folder)->path();
    EXPECT_TRUE(warning.ends_with(std::string(kMention) + file.string())) << warning;
    std::string text;
    std::getline(std::ifstream(file), text, '\0');
    for (const char* part :
         {"connected send", "accepted receive", "closed send", "failed after 3 messages"}) {
      EXPECT_PRED2(contains, text, part);
    }
  });
  fs::remove_all(folder);
}

}  // namespace
}  // namespace weft::test
