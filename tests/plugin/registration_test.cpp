// Tests of regMr and deregMr, as NCCL uses them on live connections.
#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

// Sends or receives one message in `bytes`, which `memory` registers, checks it, and fills `bytes`
// with kBlank again. The ranks at both ends must call this function.
void move_through(Connection& end, Bytes bytes, Memory* memory) {
  if (end.sends()) write_payload(bytes, bytes.size());
  end.wait(end.post({bytes, 0, memory}));
  expect_payload(bytes, bytes.size(), bytes.size());
  fill(bytes, kBlank);
}

TEST(Registration, MayOverlapAdjoinAndRepeatAndEndInAnyOrder) {
  run_connected({.network = {.rails = 2}}, [](Rank&, Connection& end) {
    const Buffer pool(MiB, 3);
    const Bytes all = pool.bytes();
    const std::vector<Bytes> ranges{
        all.first(300'001),         all.subspan(300'001), all,          all,
        all.subspan(299'000, 9000), all.subspan(5, 1),    all.first(70)};
    for (std::size_t first = 0; first < ranges.size(); ++first) {
      std::deque<std::pair<Bytes, Memory*>> live;
      for (std::size_t i = 0; i < ranges.size(); ++i) {
        const Bytes range = ranges[(first + i) % ranges.size()];
        live.emplace_back(range, end.reg(range));
      }
      for (; !live.empty(); live.pop_front()) {
        for (const auto& [range, memory] : live) move_through(end, range, memory);
        end.dereg(live.front().second);
      }
    }
    expect_all(all, kBlank);
  });
}

TEST(Registration, FollowsNewPagesAtAnOldAddress) {
  run_connected({}, [](Rank&, Connection& end) {
    Buffer buffer(64 * KiB);
    for (std::size_t round = 0; round < 600; ++round) {
      Memory* memory = end.reg(buffer.bytes());
      move_through(end, buffer.bytes().first(64 * KiB - round), memory);
      end.dereg(memory);
      buffer.remap();
    }
  });
}

TEST(Registration, HoldsAThousandRegionsUsedInTurn) {
  run_connected({.network = {.rails = 2}}, [](Rank&, Connection& end) {
    std::deque<Region> regions;
    for (std::size_t i = 0; i < 1000; ++i) regions.emplace_back(end, 9000 + i, i % 64);
    for (int round = 0; round < 2; ++round) {
      for (const Region& region : regions) move_through(end, region.bytes(), region.all().memory);
    }
  });
}

TEST(Registration, GivesEveryOpenBufferItsOwnRegion) {
  run_connected({.network = {.rails = 8}}, [](Rank&, Connection& end) {
    stream(end, {.groups = std::vector(128, Group(loader::kMaxGroup, {.size = 9000})),
                 .depth = abi::kMaxRequests,
                 .register_each = true});
  });
}

TEST(Registration, EndsOnOneConnectionWithoutDisturbingAnotherThatUsesTheBuffer) {
  run_pair({}, [](Rank& rank) {
    Session session;
    Connection leaving = session.open(rank), staying = session.open(rank);
    const Buffer pool(16 * MiB);
    Memory* first = leaving.reg(pool.bytes());
    Memory* second = staying.reg(pool.bytes());
    move_through(leaving, pool.bytes().first(MiB), first);

    if (staying.sends()) write_payload(pool.bytes(), 1);
    Request* request = staying.post({pool.bytes(), 0, second});
    leaving.dereg(first);
    leaving.close();
    staying.wait(request);
    expect_payload(pool.bytes(), 16 * MiB, 1);
    staying.dereg(second);
  });
}

TEST(Registration, RefusesGpuMemoryAndCarriesOn) {
  run_connected({}, [](Rank&, Connection& end) {
    const Buffer buffer(KiB);
    Memory* memory = nullptr;
    EXPECT_NE(end.plugin().reg_mr(end.comm(), buffer.bytes(), abi::kPtrCuda, memory),
              Result::success);
    EXPECT_EQ(memory, nullptr);
    expect_one_warning();
    transfer(end, KiB);
  });
}

// NCCL 2.20 to 2.23 use version 8 of the ABI. If the plugin reports regIsGlobal to them, they send
// a whole registered buffer to a smaller receive, and expect the network to truncate it.
TEST(Registration, IsNotReportedAsGlobalToTheReleasesThatWouldSendTooMuch) {
  run_alone({}, [](Rank&) {
    EXPECT_EQ(Session(8).devices().at(0).regIsGlobal, 0);
    EXPECT_EQ(Session(9).devices().at(0).regIsGlobal, 1);
  });
}

}  // namespace
}  // namespace weft::test
