// Tests the journal of recent events, and the file that it is saved to.
#include "common/journal.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <thread>

#include "common/journal_files.h"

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
  EXPECT_THAT(lines.at(lines.size() - 2), EndsWith("Z a?b{}" + std::string(90, 'c') + " first"));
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

// Makes the test's folder the temporary folder, as TMPDIR does.
class JournalInTmp : public Journal {
 protected:
  void SetUp() override {
    Journal::SetUp();
    if (const char* usual = std::getenv("TMPDIR")) usual_tmpdir_ = usual;
    setenv("TMPDIR", folder_.c_str(), 1);
  }
  void TearDown() override {
    usual_tmpdir_ ? setenv("TMPDIR", usual_tmpdir_->c_str(), 1) : unsetenv("TMPDIR");
    Journal::TearDown();
  }

  fs::path plant(const std::string& name, std::chrono::minutes age,
                 const char* text = "2026-03-02T09:14:07.318204Z - event\n") const {
    fs::path path = fs::path(folder_) / name;
    std::ofstream(path) << text;
    fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
    fs::last_write_time(path, fs::file_time_type::clock::now() - age);
    return path;
  }

  // Writes more event files of `host` than are kept, and returns them with the newest first.
  std::vector<fs::path> plant_many(const std::string& host, std::chrono::minutes age) const {
    std::vector<fs::path> paths(kFilesKept + 20);
    for (int i = 0; fs::path & path : paths) {
      path = plant("weft-events-" + host + "-" + std::to_string(i) + "-aB3dE6.log",
                   age + std::chrono::minutes(i));
      ++i;
    }
    return paths;
  }

  static constexpr std::chrono::hours kWeek{7 * 24};
  std::optional<std::string> usual_tmpdir_;
};

TEST_F(JournalInTmp, KeepsOnlyTheNewestFilesOfThisHost) {
  const std::vector<fs::path> old = plant_many("my-host", std::chrono::minutes(1));
  EXPECT_TRUE(fs::exists(save(folder_, "my-host")));
  for (std::size_t i = 0; i < old.size(); ++i)
    EXPECT_EQ(fs::exists(old[i]), i < kFilesKept - 1) << i;
}

TEST_F(JournalInTmp, KeepsTheFilesOfOtherHostsForADay) {
  const std::vector<fs::path> recent = plant_many("host-2", std::chrono::hours(1));
  const std::vector<fs::path> old = plant_many("host-3", kWeek);
  save(folder_, "host");
  for (const fs::path& path : recent) EXPECT_TRUE(fs::exists(path)) << path;
  for (const fs::path& path : old) EXPECT_FALSE(fs::exists(path)) << path;
}

TEST_F(JournalInTmp, DeletesNothingFromAFolderThatIsNotTheTemporaryOne) {
  const std::vector<fs::path> old = plant_many("host", kWeek);
  unsetenv("TMPDIR");
  save(folder_, "host");
  for (const fs::path& path : old) EXPECT_TRUE(fs::exists(path)) << path;
}

TEST_F(JournalInTmp, DeletesNoFileThatIsNotItsOwn) {
  const fs::path oldest_own = plant_many("host", std::chrono::minutes(1)).back(), folder = folder_;
  std::vector<fs::path> foreign{
      plant("notes.log", kWeek), plant("weft-events-host-1-aB3dE6.log.saved", kWeek),
      plant("weft-events-host-1-copy.log", kWeek), plant("weft-events-host-x-aB3dE6.log", kWeek),
      plant("weft-events-host-1-notes1.log", kWeek, "My notes on the failure of Monday\n")};
  foreign.push_back(plant("weft-events-host-1-shared.log", kWeek));
  fs::permissions(foreign.back(), fs::perms::others_read, fs::perm_options::add);
  foreign.push_back(plant("weft-events-host-1-linked.log", kWeek));
  fs::create_hard_link(foreign.back(), folder / "kept");
  foreign.push_back(folder / "weft-events-host-1-symlnk.log");
  fs::create_symlink(foreign.front(), foreign.back());
  // Only root can give a file to another user.
  const fs::path of_other_user = plant("weft-events-host-1-theirs.log", kWeek);
  if (chown(of_other_user.c_str(), geteuid() + 1, getegid()) == 0) foreign.push_back(of_other_user);

  save(folder_, "host");
  EXPECT_FALSE(fs::exists(oldest_own));
  for (const fs::path& path : foreign) EXPECT_TRUE(fs::exists(path)) << path;
}

}  // namespace
}  // namespace weft::journal
