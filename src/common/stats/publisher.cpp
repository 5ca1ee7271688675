// Polls the stats memfd for queries, and writes a snapshot for each.
#include "common/stats/publisher.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <utility>

#include "common/own_thread.h"
#include "common/stats/memfd.h"

namespace weft::stats {

Publisher::Publisher(std::function<Snapshot()> take_snapshot)
    : take_snapshot_(std::move(take_snapshot)), memfd_(memfd_create(memfd::kName, MFD_CLOEXEC)) {
  fchmod(memfd_.number(), S_IRUSR | S_IWUSR);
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
  constexpr std::chrono::milliseconds kPeriod{50};
  std::uint64_t latest = 0;
  for (std::unique_lock lock(mutex_);
       !wake_.wait_for(lock, kPeriod, [this] { return stopping_; });) {
    const std::uint64_t query = memfd::read(memfd_, memfd::kAsked);
    if (std::exchange(latest, query) != query) answer(query);
  }
}

// Writes a snapshot to the memfd, and marks `query` as answered. A failure is not logged, because
// `weft stats` itself tells its user that the process gave no answer.
void Publisher::answer(std::uint64_t query) const noexcept try {
  const std::string bytes = encode(take_snapshot_());
  if (memfd::write(memfd_, memfd::kAnswered, 0) &&
      pwrite(memfd_.number(), bytes.data(), bytes.size(), memfd::kSnapshot) == std::ssize(bytes)) {
    memfd::write(memfd_, memfd::kAnswered, query);
  }
} catch (const std::exception&) {
  return;
}

}  // namespace weft::stats
