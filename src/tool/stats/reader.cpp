// Finds each process's memfds through /proc, and reads a snapshot or requests a drill by the
// exchange that common/stats/memfd.h describes.
#include "tool/stats/reader.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <thread>

#include "common/format.h"
#include "common/quantity.h"
#include "common/stats/memfd.h"
#include "common/text.h"

namespace weft::tool::stats {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr off_t kLargestSnapshot = off_t{1} << 30;

// Lists a folder under /proc. Errors only shorten the list, because a process can end at any
// moment.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error))
    entries.push_back(at->path());
  return entries;
}

bool is_memfd(const fs::path& link, const char* name) {
  std::error_code error;
  return fs::read_symlink(link, error) == formatted("/memfd:{} (deleted)", name);
}

// Opens the file behind `link`, an entry of /proc/PID/fd, if it is a memfd of this name. The file
// is checked again through an O_PATH descriptor before it is opened for writing. When the tool runs
// as root, the process could otherwise swap in a file of its choice between the check and the open,
// and have root write to that file.
UniqueFd open_memfd(const fs::path& link, const char* name) {
  if (!is_memfd(link, name)) return {};
  const UniqueFd held(open(link.c_str(), O_PATH | O_CLOEXEC));
  struct stat facts{};
  const std::string ours = formatted("/proc/self/fd/{}", held.number());
  if (!is_memfd(ours, name) || stat(ours.c_str(), &facts) != 0 || !S_ISREG(facts.st_mode) ||
      facts.st_nlink > 0)
    return {};
  return UniqueFd(open(ours.c_str(), O_RDWR | O_CLOEXEC));
}

std::string first_line(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

// Returns whether the process has the thread that answers requests. A forked child inherits its
// parent's stats memfd, but not that thread.
bool has_stats_thread(const fs::path& process) {
  return std::ranges::any_of(entries_of(process / "task"), [](const fs::path& thread) {
    return first_line(thread / "comm") == memfd::kName;
  });
}

UniqueFd find_memfd(const fs::path& process, const char* name) {
  for (const fs::path& link : entries_of(process / "fd")) {
    if (UniqueFd file = open_memfd(link, name); file.is_open()) return file;
  }
  return {};
}

// A release of Weft with another layout has other bytes in the Identity's place.
Identity identity_in(const UniqueFd& file) {
  Identity identity;
  const bool whole =
      pread(file.number(), &identity, sizeof identity, memfd::kIdentity) == sizeof identity;
  return whole && identity.version == Name(PACKAGE_VERSION) ? identity : Identity{};
}

// Returns 0 for an entry of /proc that is not a process.
pid_t pid_of(const fs::path& folder) {
  return static_cast<pid_t>(parse_count(folder.filename().string()).value_or(0));
}

fs::path folder_of(const Process& process) { return formatted("/proc/{}", process.pid); }

}  // namespace

uid_t Query::owner() const {
  struct stat facts{};
  return fstat(stats_memfd_.number(), &facts) == 0 ? facts.st_uid : static_cast<uid_t>(-1);
}

bool Query::running() const { return has_stats_thread(folder_of(process_)); }

// Another `weft stats` may ask in the meantime, and the answer to its later request serves equally
// well.
bool Query::poll() {
  const UniqueFd& file = stats_memfd_;
  if (answered_) return true;
  const std::uint64_t asked = memfd::read(file, memfd::kAsked),
                      answered = memfd::read(file, memfd::kAnswered);
  if (sequence_ == 0) sequence_ = std::max(asked, answered) + 1;
  if (asked < sequence_) memfd::write(file, memfd::kAsked, sequence_);
  if (answered < sequence_) return false;
  std::string bytes(std::clamp<off_t>(lseek(file.number(), 0, SEEK_END), 0, kLargestSnapshot),
                    '\0');
  bytes.resize(
      std::max<ssize_t>(pread(file.number(), bytes.data(), bytes.size(), memfd::kSnapshot), 0));
  if (memfd::read(file, memfd::kAnswered) != answered) return false;
  process_.time = Clock::now();
  process_.snapshot = decode(bytes);
  if (process_.snapshot) process_.identity = static_cast<const Identity&>(*process_.snapshot);
  process_.problem =
      process_.snapshot ? nullptr : "runs another release of Weft: use the weft that came with it";
  return answered_ = true;
}

void Query::give_up() {
  process_.snapshot.reset();
  process_.problem = "does not answer: it may be stopped, or held in a debugger";
}

std::uint64_t Query::request_inquiry() {
  const std::uint64_t request = memfd::read(stats_memfd_, memfd::kWhy) + 1;
  memfd::write(stats_memfd_, memfd::kWhy, request);
  ask_again();
  return request;
}

void Query::request_drill(const DrillRequest& request) {
  const UniqueFd file = find_memfd(folder_of(process_), memfd::kDrillName);
  if (pwrite(file.number(), &request, sizeof request, 0) != sizeof request) return;
  ask_again();
  poll();
}

std::vector<Query> find_processes(std::span<const pid_t> pids) {
  std::vector<Query> queries;
  for (const fs::path& folder : entries_of("/proc")) {
    const pid_t pid = pid_of(folder);
    if (pid == 0 || (!pids.empty() && std::ranges::count(pids, pid) == 0) ||
        !has_stats_thread(folder))
      continue;
    UniqueFd file = find_memfd(folder, memfd::kName);
    if (!file.is_open()) continue;
    Process process{pid, printable(first_line(folder / "comm")), identity_in(file)};
    queries.emplace_back(std::move(process), std::move(file));
  }
  return queries;
}

// Anyone may read the names of a process's threads. Its `exe` link needs the same permission as the
// links to its memfds.
std::vector<pid_t> find_unreadable_processes() {
  std::vector<pid_t> pids;
  for (const fs::path& folder : entries_of("/proc")) {
    std::error_code error;
    if (pid_of(folder) != 0 && fs::read_symlink(folder / "exe", error).empty() &&
        error == std::errc::permission_denied && has_stats_thread(folder))
      pids.push_back(pid_of(folder));
  }
  return pids;
}

// Process 1 always exists, and belongs to root unless this is a container.
bool proc_hides_other_users() { return first_line("/proc/1/comm").empty(); }

void await_answers(std::span<Query> queries) {
  const auto give_up = Clock::now() + kLongestWaitForAnswer;
  while (std::ranges::count_if(queries, &Query::poll) < std::ssize(queries) &&
         Clock::now() < give_up)
    std::this_thread::sleep_for(5ms);
  for (Query& query : queries) {
    if (!query.answered()) query.give_up();
  }
}

std::string not_found(pid_t pid) {
  return formatted("process {} does not exist, has not started Weft, or is another user's", pid);
}

}  // namespace weft::tool::stats
