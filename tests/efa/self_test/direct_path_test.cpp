// Tests what is particular to the direct data path. Most tests of the device's rules run on it too.
#include <sys/resource.h>

#include <map>

#include "efa/self_test/end.h"

namespace efa::test {
namespace {

using namespace std::chrono_literals;

void with_direct_pair(const PairTest& body, const EndOptions& settings = {}) {
  with_one_pair(body, settings, {kDirect});
}

TEST(DirectPath, AWorkRequestWaitsForItsDoorbell) {
  with_direct_pair([](const Machine&, End& a, End&) {
    a.rings->sends.write(a.descriptor_for(kWrite, 8, 0), 7);
    EXPECT_TRUE(a.stays_quiet());
    a.rings->sends.ring_doorbell();
    EXPECT_EQ(a.wait().id, 7U);
  });
}

TEST(DirectPath, ABadDescriptorCompletesWithAnError) {
  with_direct_pair([](const Machine&, End& a, End&) {
    EXPECT_EQ(a.outcome(kInline, kMaxInline + 1), 3U);
    EXPECT_EQ(ibv_destroy_ah(a.address_handle), 0);
    EXPECT_EQ(a.outcome(kWrite, 8), 4U);
  });
}

TEST(DirectPath, RingsAndTheirSixteenBitDoorbellsWrapAround) {
  constexpr std::uint32_t kBatch = 1024;
  with_direct_pair(
      [](const Machine&, End& a, End& b) {
        for (std::uint32_t sent = 0; sent <= UINT16_MAX + 1; sent += kBatch) {
          std::uint64_t sum = 0;
          for (std::uint32_t i = 0; i < kBatch; ++i) b.receive(1, i);
          for (std::uint32_t i = 0; i < kBatch; ++i) a.post(kInline, 1, i);
          for (std::uint32_t i = 0; i < kBatch; ++i) sum += a.wait().id + b.wait().id;
          ASSERT_EQ(sum, kBatch * (kBatch - 1));
        }
        EXPECT_TRUE(a.stays_quiet() && b.stays_quiet());
      },
      {.depth = kBatch, .completions = kBatch});
}

TEST(DirectPath, ASendFindsTheReceivesOfAStoppedProcess) {
  on(kTwoNics, [](const Machine&) {
    End a(0, {.retries = 0});
    auto& address = shared<Address>();
    Child target([&] {
      End end(1);
      address = end.address;
      end.receive();
      raise(SIGSTOP);
      EXPECT_EQ(end.wait().length, 8U);
    });
    waitpid(target.pid(), nullptr, WUNTRACED);
    a.set_peer(address);
    EXPECT_EQ(a.outcome(kSend, 8), 0U);
    EXPECT_EQ(target.end(SIGCONT), 0);
  });
}

TEST(DirectPath, ADestroyedQueuePairLeavesItsCompletionsAndFlushErrors) {
  with_direct_pair([](const Machine& machine, End& a, End&) {
    a.post(kWrite, 8, 1);
    until([&] { return machine.counters(0).writes == 1; });
    a.post(kSend, 8, 2);
    a.receive(8, 3);
    EXPECT_EQ(a.destroy_pair(), 0);
    std::map<std::uint64_t, std::uint32_t> statuses;
    while (const auto done = a.poll()) statuses[done->id] = done->status;
    EXPECT_EQ(statuses, (decltype(statuses){{1, 0}, {2, 1}, {3, 1}}));
  });
}

TEST(DirectPath, AnIdleNicThreadWakesAtMostOnceAMillisecond) {
  with_direct_pair([](const Machine&, End& a, End&) {
    EXPECT_EQ(a.outcome(kWrite, 8), 0U);
    std::this_thread::sleep_for(20ms);
    rusage before{}, after{};
    const auto start = Clock::now();
    getrusage(RUSAGE_SELF, &before);
    std::this_thread::sleep_for(100ms);
    getrusage(RUSAGE_SELF, &after);
    const auto naps = after.ru_nvcsw - before.ru_nvcsw;
    EXPECT_GT(naps, 1);  // A thread that was spinning would never nap.
    EXPECT_LE(naps, (Clock::now() - start) / 1ms + 10);
  });
}

}  // namespace
}  // namespace efa::test
