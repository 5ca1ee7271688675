// Tests the journal of recent events, and the file that it is saved to.
#include "common/journal.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

namespace weft::journal {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::EndsWith;
using testing::MatchesRegex;

std::vector<std::string> lines_of(const fs::path& path) {
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

class Journal : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { fs::remove_all(folder_); }

  std::string folder_ = fs::temp_directory_path() / "journal-XXXXXX";
};

TEST_F(Journal, KeepsTheLast512EventsInOrder) {
  for (std::uint64_t i = 0; i < 1300; ++i) note("peer:1", "event {} of {}", i, 1300);
  const std::vector<std::string> lines = lines_of(save(folder_, "host"));
  ASSERT_EQ(lines.size(), 512U);
  EXPECT_THAT(lines.front(),
              MatchesRegex("[-0-9]{10}T[:0-9]{8}\\.[0-9]{6}Z peer:1 event 788 of 1300"));
  EXPECT_THAT(lines.back(), EndsWith("event 1299 of 1300"));
}

TEST_F(Journal, GivesEachEventOneLineWhateverThePeerIsCalled) {
  note("a\nb{}" + std::string(100, 'c'), "first");
  note("", "second");
  const std::vector<std::string> lines = lines_of(save(folder_, "host"));
  EXPECT_THAT(lines.at(lines.size() - 2), EndsWith("Z a?b{}" + std::string(26, 'c') + " first"));
  EXPECT_THAT(lines.back(), EndsWith("Z - second"));
}

TEST_F(Journal, ReplacesItsOnePrivateFileWithoutFollowingALink) {
  const fs::path path = save(folder_, "host"), other = fs::path(folder_) / "other";
  std::ofstream(other) << "untouched\n";
  fs::remove(path);
  fs::create_symlink(other, path);
  note("", "later");
  for (int i = 0; i < 100 && fs::is_symlink(path); ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    ASSERT_EQ(save(folder_, "host"), path);
  }
  EXPECT_THAT(lines_of(other), ElementsAre("untouched"));
  EXPECT_THAT(lines_of(path).back(), EndsWith("later"));
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 2);
}

TEST_F(Journal, NamesNoFileIfItCannotWriteOne) {
  note("", "something");
  EXPECT_EQ(save(folder_ + "/absent", "host"), "");

  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit none{0, usual.rlim_max};
  setrlimit(RLIMIT_FSIZE, &none);
  const std::string path = save(folder_, "host");
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_EQ(path, "");
  EXPECT_TRUE(fs::is_empty(folder_));
}

}  // namespace
}  // namespace weft::journal
