// Recognises this user's event files in a folder, and deletes the oldest.
#include "common/journal_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <ctime>
#include <filesystem>
#include <optional>
#include <tuple>
#include <vector>

#include "common/text.h"
#include "common/unique_fd.h"

namespace weft::journal {
namespace {

struct SavedFile {
  std::string path;
  timespec written;
};

// Returns the host in an event file's name, or nothing if `name` is not such a name.
std::optional<std::string_view> host_in_name(std::string_view name) {
  constexpr std::size_t kRandomCharacters = 6;
  if (!name.starts_with(kFilePrefix) || !name.ends_with(kFileSuffix)) return std::nullopt;
  name.remove_prefix(kFilePrefix.size());
  name.remove_suffix(kFileSuffix.size());
  // Takes the last field off `name`, and returns its length if all its characters are `allowed`,
  // and otherwise 0.
  const auto take_field = [&](auto allowed) -> std::size_t {
    const std::size_t dash = name.rfind('-');
    if (dash == std::string_view::npos) return 0;
    const std::string_view field = name.substr(dash + 1);
    name = name.substr(0, dash);
    return std::ranges::all_of(field, allowed) ? field.size() : 0;
  };
  if (take_field([](unsigned char c) { return std::isalnum(c) != 0; }) != kRandomCharacters ||
      take_field([](unsigned char c) { return std::isdigit(c) != 0; }) == 0) {
    return std::nullopt;
  }
  return name;
}

// Returns whether the file starts with the time of an event. An empty file counts too, since a
// process leaves one if it is killed between creating and writing it.
bool holds_events(const std::string& path) {
  constexpr std::string_view kShape = "0000-00-00T00:00:00.000000Z ";
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  std::array<char, kShape.size()> start{};
  const ssize_t got = file.is_open() ? read(file.number(), start.data(), start.size()) : -1;
  return got == 0 || std::ranges::equal(start, kShape, [](char found, char shape) {
           return shape == '0' ? found >= '0' && found <= '9' : found == shape;
         });
}

// Keeps the newest `kept` of `files`, and deletes those of the others that were last written before
// `before`, if that is given.
void keep_newest(std::vector<SavedFile>& files, std::size_t kept,
                 std::optional<std::time_t> before) {
  std::ranges::sort(files, std::greater(), [](const SavedFile& file) {
    return std::tie(file.written.tv_sec, file.written.tv_nsec, file.path);
  });
  for (std::size_t i = kept; i < files.size(); ++i) {
    if (!before || files[i].written.tv_sec < *before) unlink(files[i].path.c_str());
  }
}

}  // namespace

bool is_temporary(const std::string& folder) {
  return folder == "/tmp" || folder == environment("TMPDIR");
}

void remove_old_files(const std::string& folder, std::string_view host) {
  constexpr std::time_t kSecondsInADay = 24 * 60 * 60;
  std::vector<SavedFile> of_this_host, of_other_hosts;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename(), path = entry->path();
    const std::optional<std::string_view> writer = host_in_name(name);
    struct stat status{};
    // A file that has been linked or made readable to others is one that somebody means to keep.
    if (writer && lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_uid == geteuid() && status.st_nlink == 1 &&
        (status.st_mode & (S_IRWXG | S_IRWXO)) == 0 && holds_events(path)) {
      (*writer == host ? of_this_host : of_other_hosts).push_back({path, status.st_mtim});
    }
  }
  keep_newest(of_this_host, kFilesKept - 1, std::nullopt);
  keep_newest(of_other_hosts, kFilesKept, std::time(nullptr) - kSecondsInADay);
}

}  // namespace weft::journal
