// Polls the stats memfd for queries, writes a snapshot for each, and passes on requests for a
// drill.
#include "common/stats/publisher.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <utility>

#include "common/own_thread.h"
#include "common/stats/memfd.h"

namespace weft::stats {

namespace {

UniqueFd private_memfd(const char* name) {
  UniqueFd file(memfd_create(name, MFD_CLOEXEC));
  fchmod(file.number(), S_IRUSR | S_IWUSR);
  return file;
}

}  // namespace

Publisher::Publisher(Source source)
    : source_(std::move(source)),
      memfd_(private_memfd(memfd::kName)),
      drill_memfd_(private_memfd(memfd::kDrillName)) {
  write_identity();
  thread_ = start_own_thread(memfd::kName, [this] { run(); });
}

Publisher::~Publisher() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Publisher::run() {
  // The thread polls quickly for a short while after each query, because `weft drill` times a pause
  // by asking again and again.
  constexpr std::chrono::milliseconds kPeriod{50}, kQuickPeriod{3};
  Time quick_until{};
  const auto period = [&] {
    return std::chrono::steady_clock::now() < quick_until ? kQuickPeriod : kPeriod;
  };
  constexpr unsigned kPollsPerIdentity = 10;
  std::uint64_t latest = 0, polls = 0;
  for (std::unique_lock lock(mutex_);
       !wake_.wait_for(lock, period(), [this] { return stopping_; });) {
    if (++polls % kPollsPerIdentity == 0) write_identity();
    const std::uint64_t query = memfd::read(memfd_, memfd::kAsked);
    if (std::exchange(latest, query) == query) continue;
    answer(query);
    quick_until = std::chrono::steady_clock::now() + kPeriod;
  }
}

void Publisher::write_identity() const noexcept try {
  static_assert(memfd::kIdentity + sizeof(Identity) <= memfd::kSnapshot);
  const Identity identity = source_.identity();
  [[maybe_unused]] const ssize_t written =
      pwrite(memfd_.number(), &identity, sizeof identity, memfd::kIdentity);
} catch (const std::exception&) {
  return;
}

// Empties the drill memfd, and returns what it held if that is a well-formed request.
std::optional<DrillRequest> Publisher::take_drill_request() const {
  std::array<char, sizeof(DrillRequest) + 1> bytes{};
  const ssize_t size = pread(drill_memfd_.number(), bytes.data(), bytes.size(), 0);
  if (size <= 0 || ftruncate(drill_memfd_.number(), 0) != 0) return {};
  return DrillRequest::decode({bytes.data(), static_cast<std::size_t>(size)});
}

// Writes a snapshot to the memfd, and marks `query` as answered. A failure is not logged, because
// `weft stats` itself tells its user that the process gave no answer.
void Publisher::answer(std::uint64_t query) const noexcept try {
  if (const auto request = take_drill_request()) source_.begin_drill(*request);
  source_.ask_why(memfd::read(memfd_, memfd::kWhy));
  const std::string bytes = encode(source_.take_snapshot());
  if (memfd::write(memfd_, memfd::kAnswered, 0) &&
      pwrite(memfd_.number(), bytes.data(), bytes.size(), memfd::kSnapshot) == std::ssize(bytes)) {
    memfd::write(memfd_, memfd::kAnswered, query);
  }
} catch (const std::exception&) {
  return;
}

}  // namespace weft::stats
