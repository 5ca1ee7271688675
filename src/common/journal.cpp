// The ring buffer of recent events, and the file that it is saved to.
#include "common/journal.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <vector>

#include "common/format.h"
#include "common/journal_files.h"
#include "common/text.h"
#include "common/unique_fd.h"

namespace weft::journal {
namespace {

using namespace std::chrono_literals;

struct Event {
  timespec time;
  std::array<char, 96> peer;  // The peer's name, cut to fit and terminated by a NUL.
  const char* what;
  std::uint64_t first, second;
};

struct Ring {
  std::mutex mutex;
  std::array<Event, 512> events{};
  // The number of events ever recorded, including overwritten ones.
  std::uint64_t noted = 0;
};
constinit Ring ring;

// The file that the events were last saved to. It has a lock of its own, so that a slow disk does
// not delay `note`.
struct File {
  std::mutex mutex;
  // The file's path without its random suffix. It holds the folder and the process id, so a save to
  // another folder, or from a forked child, finds that it differs and starts a new file.
  std::string stem;
  std::string path;
  std::chrono::steady_clock::time_point next_try;
};

std::vector<Event> oldest_first() {
  std::vector<Event> events;
  events.reserve(ring.events.size());
  const std::scoped_lock lock(ring.mutex);
  const std::uint64_t kept = std::min<std::uint64_t>(ring.noted, ring.events.size());
  for (std::uint64_t i = ring.noted - kept; i < ring.noted; ++i) {
    events.push_back(ring.events[i % ring.events.size()]);
  }
  return events;
}

std::string line_of(const Event& event) {
  std::tm utc{};
  gmtime_r(&event.time.tv_sec, &utc);
  std::array<char, 32> date{};
  std::strftime(date.data(), date.size(), "%FT%T", &utc);
  const std::string peer = printable(event.peer.data());
  return formatted("{}.{:06}Z {} {}\n", date.data(), event.time.tv_nsec / 1000,
                   peer.empty() ? "-" : peer,
                   format_with(event.what, fmt::make_format_args(event.first, event.second)));
}

// Writes `text` to a new file and returns its path, or an empty string on failure. The name is
// random, so that nobody can have put a symbolic link there beforehand.
std::string create(const std::string& stem, std::string_view text) {
  // A write beyond RLIMIT_FSIZE would kill the process with SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < text.size())
    return {};
  std::string path = formatted("{}-XXXXXX{}", stem, kFileSuffix);
  const UniqueFd file(mkostemps(path.data(), static_cast<int>(kFileSuffix.size()), O_CLOEXEC));
  if (!file.is_open()) return {};
  if (write(file.number(), text.data(), text.size()) == std::ssize(text)) return path;
  unlink(path.c_str());
  return {};
}

}  // namespace

void note(std::string_view peer, const char* what, std::uint64_t first,
          std::uint64_t second) noexcept {
  Event event{.what = what, .first = first, .second = second};
  peer.copy(event.peer.data(), event.peer.size() - 1);
  const std::scoped_lock lock(ring.mutex);
  clock_gettime(CLOCK_REALTIME, &event.time);
  ring.events[ring.noted++ % ring.events.size()] = event;
}

std::string save(const std::string& folder, std::string_view host) noexcept try {
  // The state is never destroyed, because NCCL's threads may still call while the process exits.
  static File& file = *new File;
  const std::string stem = formatted("{}/{}{}-{}", folder, kFilePrefix, host, getpid());
  const std::scoped_lock lock(file.mutex);
  const auto now = std::chrono::steady_clock::now();
  if (stem != file.stem) {
    file.path.clear();
    file.stem = stem;
    if (is_temporary(folder)) remove_old_files(folder, host);
  } else if (now < file.next_try) {
    return file.path;
  }
  file.next_try = now + 1s;

  std::string text;
  for (const Event& event : oldest_first()) text += line_of(event);
  std::string fresh = create(stem, text);
  if (fresh.empty()) return file.path;
  // The new file is renamed over the earlier one, so that a process leaves one file however often
  // it saves. If somebody has replaced the earlier file with a symbolic link, rename replaces the
  // link and does not write through it.
  if (file.path.empty() || std::rename(fresh.c_str(), file.path.c_str()) != 0) {
    file.path = std::move(fresh);
  }
  return file.path;
} catch (...) {
  return {};
}

}  // namespace weft::journal
