// Finds each process's stats memfd through /proc, and reads a snapshot by the exchange that
// common/stats/memfd.h describes.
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

// A request for one process's snapshot.
struct Query {
  Process process;
  UniqueFd stats_memfd;
  // The number that this request writes to the memfd's word kAsked. The request has been answered
  // once the word kAnswered reaches it. It is 0 until the first poll chooses it.
  std::uint64_t sequence = 0;
};

// Lists a folder under /proc. Errors only shorten the list, because a process can end at any
// moment.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error))
    entries.push_back(at->path());
  return entries;
}

bool is_stats_memfd(const fs::path& link) {
  std::error_code error;
  return fs::read_symlink(link, error) == formatted("/memfd:{} (deleted)", memfd::kName);
}

// Opens the file behind `link`, an entry of /proc/PID/fd, if it is a stats memfd. The file is
// checked again through an O_PATH descriptor before it is opened for writing. When the tool runs as
// root, the process could otherwise swap in a file of its choice between the check and the open,
// and have root write to that file.
UniqueFd open_stats_memfd(const fs::path& link) {
  if (!is_stats_memfd(link)) return {};
  const UniqueFd held(open(link.c_str(), O_PATH | O_CLOEXEC));
  struct stat facts{};
  const std::string ours = formatted("/proc/self/fd/{}", held.number());
  if (!is_stats_memfd(ours) || stat(ours.c_str(), &facts) != 0 || !S_ISREG(facts.st_mode) ||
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

std::vector<Query> find_stats_memfds(std::span<const pid_t> pids) {
  std::vector<Query> queries;
  for (const fs::path& folder : entries_of("/proc")) {
    const auto pid = static_cast<pid_t>(parse_count(folder.filename().string()).value_or(0));
    if (pid == 0 || (!pids.empty() && std::ranges::count(pids, pid) == 0) ||
        !has_stats_thread(folder))
      continue;
    for (const fs::path& link : entries_of(folder / "fd")) {
      UniqueFd stats_memfd = open_stats_memfd(link);
      if (!stats_memfd.is_open()) continue;
      queries.push_back({{pid, printable(first_line(folder / "comm"))}, std::move(stats_memfd)});
      break;
    }
  }
  return queries;
}

// Asks the process for a snapshot, unless the request is already in its memfd, and returns true
// once the answer has been read into `query.process`. Another `weft stats` may ask in the meantime,
// and the answer to its later request serves equally well.
bool poll_for_answer(Query& query) {
  Process& process = query.process;
  const UniqueFd& file = query.stats_memfd;
  if (process.time != Clock::time_point{}) return true;
  const std::uint64_t asked = memfd::read(file, memfd::kAsked),
                      answered = memfd::read(file, memfd::kAnswered);
  if (query.sequence == 0) query.sequence = std::max(asked, answered) + 1;
  if (asked < query.sequence) memfd::write(file, memfd::kAsked, query.sequence);
  if (answered < query.sequence) return false;
  std::string bytes(std::clamp<off_t>(lseek(file.number(), 0, SEEK_END), 0, kLargestSnapshot),
                    '\0');
  bytes.resize(
      std::max<ssize_t>(pread(file.number(), bytes.data(), bytes.size(), memfd::kSnapshot), 0));
  if (memfd::read(file, memfd::kAnswered) != answered) return false;
  process.time = Clock::now();
  process.snapshot = decode(bytes);
  process.problem =
      process.snapshot ? nullptr : "runs another release of Weft: use the weft that came with it";
  return true;
}

}  // namespace

std::vector<Process> read_processes(std::span<const pid_t> pids) {
  std::vector<Query> queries = find_stats_memfds(pids);
  for (Query& query : queries)
    query.process.problem = "does not answer: it may be stopped, or held in a debugger";
  const auto give_up = Clock::now() + kLongestWaitForLocks + 1s;
  while (std::ranges::count_if(queries, poll_for_answer) < std::ssize(queries) &&
         Clock::now() < give_up)
    std::this_thread::sleep_for(5ms);
  std::vector<Process> processes;
  processes.reserve(queries.size());
  for (Query& query : queries) processes.push_back(std::move(query.process));
  return processes;
}

}  // namespace weft::tool::stats
