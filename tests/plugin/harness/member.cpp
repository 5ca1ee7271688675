// Forms a one-sided team among forked ranks, and makes NCCL's RMA calls on it.
#include "plugin/harness/member.h"

#include <sys/mman.h>

#include <atomic>

#include "plugin/harness/log.h"

namespace weft::test {

struct Roster {
  int ranks;
  std::atomic<int> listening, arrivals;
  std::array<Handle, 8> handles;
};

Member::Member(Roster& roster, int rank, int version)
    : roster_(roster), rma_(OneSided::load(kLibrary, version)) {
  EXPECT_OK(rma_->init(record_log));
  EXPECT_OK(rma_->listen(0, roster.handles.at(rank)));
  ++roster.listening;
  until("every rank listens", [&] { return roster.listening == roster.ranks; });
  EXPECT_OK(rma_->connect(std::span(roster.handles).first(roster.ranks), rank));
  EXPECT_OK(rma_->create_context());
}

int Member::ranks() const { return roster_.ranks; }

Window* Member::share(Bytes bytes, std::uint64_t flags, int type) {
  Window* window = nullptr;
  EXPECT_OK(rma_->register_window(bytes, type, flags, window));
  return windows_.emplace_back(window);
}

Request* Member::put(Place from, Place to, std::size_t size, int rank,
                     std::optional<Signal> signal) {
  Request* request = nullptr;
  EXPECT_OK(rma_->put(from, to, size, rank, signal ? &*signal : nullptr, request));
  EXPECT_NE(request, nullptr) << "NCCL does not try again";
  return request;
}

bool Member::done(Request* request) {
  int finished = 0;
  EXPECT_OK(rma_->test(request, finished));
  return finished != 0;
}

void Member::wait(Request* request, Where where) {
  await("the operation is done", [&] { return done(request); }, where);
}

void Member::await(const char* what, const std::function<bool()>& holds, Where where) {
  const auto holds_after_progress = [&] {
    EXPECT_OK(rma_->progress());
    return holds();
  };
  until(what, holds_after_progress, where);
}

void Member::meet(Where where) {
  ++roster_.arrivals;
  ++meetings_;
  await("the ranks meet", [&] { return roster_.arrivals >= meetings_ * roster_.ranks; }, where);
}

void Member::close() {
  if (!rma_) return;
  EXPECT_OK(rma_->destroy_context());
  for (Window* window : windows_) EXPECT_OK(rma_->deregister_window(window));
  EXPECT_OK(rma_->close());
  EXPECT_OK(rma_->finalize());
  rma_.reset();
}

std::uint64_t word_at(Bytes signals, std::size_t index) {
  return std::atomic_ref(reinterpret_cast<std::uint64_t*>(signals.data())[index]).load();
}

void run_group(const Job& job, int ranks, const std::function<void(Rank&, Member&)>& role,
               int version) {
  void* shared =
      mmap(nullptr, sizeof(Roster), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(shared, MAP_FAILED);
  Roster& roster = *new (shared) Roster{.ranks = ranks};
  const Role join = [&](Rank& rank) {
    SKIP_ON_TAGGED_PROTOCOL("it has no remote writes");
    // WEFT_RMA is turned on unless the job has set it, because by default the plugin may decline
    // RMA on a machine that has a GPU.
    setenv("WEFT_RMA", "yes", 0);
    Member member(roster, rank.index, version);
    role(rank, member);
  };
  run(job, std::vector(ranks, join));
  munmap(shared, sizeof(Roster));
}

}  // namespace weft::test
