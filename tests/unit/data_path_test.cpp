// The arithmetic under the data path.
#include <gmock/gmock.h>

#include <set>

#include "base/pool.h"
#include "base/serial.h"
#include "link/connection.h"
#include "rdma/placement.h"
#include "rdma/striping.h"
#include "sim/random.h"

namespace weft::rdma {
namespace {

TEST(Striping, StripesCoverTheMessageEvenlyAndNeverDivideALine) {
  sim::Random random(1);
  for (int i = 0; i < 20000; ++i) {
    const RemoteSpan target{RemoteAddr{random.bits() >> 8},
                            random.below(kMaxMessage + 1) >> random.below(24)};
    const std::uint32_t least = kLine << random.below(14);
    const unsigned rails = random.between(1, kMaxRails);
    const unsigned count = stripe_count(target.size, least, rails);
    SCOPED_TRACE(testing::Message() << "case " << i);
    ASSERT_EQ(count, std::clamp(target.size / least, 1U, rails));
    std::uint32_t begin = 0;
    for (unsigned index = 0; index < count; ++index) {
      const std::uint32_t end = stripe_end(target, index, count);
      ASSERT_TRUE(end > begin || target.size == 0);
      ASSERT_NEAR(end - begin, 1.0 * target.size / count, kLine + 1);
      ASSERT_TRUE(index == 0 || static_cast<std::uint64_t>(target.start + begin) % kLine == 0);
      begin = end;
    }
    ASSERT_EQ(begin, target.size);
  }
}

TEST(Striping, IdleRailsTakeTurnsAndABusyOneIsPassedOver) {
  List<link::Link, link::Talking> talking;
  link::Link link(wire::WorkerId{1}, talking);
  link.rails = 3;
  const auto next_four = [&] {
    return std::array{pick_rail(link), pick_rail(link), pick_rail(link), pick_rail(link)};
  };
  EXPECT_THAT(next_four(), testing::ElementsAre(0, 1, 2, 0));
  link.routes[1].queued_bytes = 1;
  EXPECT_THAT(next_four(), testing::ElementsAre(2, 0, 2, 0));
  EXPECT_EQ(pick_rail(link, 0b101), 1U);
}

TEST(Placement, CopiesEveryLengthAtEveryAlignmentAndNothingElse) {
  std::array<std::byte, 40> payload;
  for (std::size_t i = 0; i < payload.size(); ++i) payload[i] = static_cast<std::byte>(i + 1);
  for (std::size_t offset = 0; offset <= 8; ++offset) {
    for (std::size_t size = 0; size <= payload.size(); ++size) {
      alignas(8) std::array<std::byte, 64> actual{};
      std::array<std::byte, 64> expected{};
      std::copy_n(payload.begin(), size, expected.begin() + offset);
      place_in_order(std::span(payload).first(size), &actual[offset]);
      ASSERT_EQ(actual, expected) << size << " bytes at " << offset;
    }
  }
}

TEST(Serial, OrderHoldsAcrossTheWrap) {
  EXPECT_TRUE(precedes<std::uint16_t>(0xFFFF, 0));
  EXPECT_FALSE(precedes<std::uint16_t>(0, 0xFFFF));
  EXPECT_TRUE(precedes(near_wrap<std::uint32_t>(3), 3U));
  EXPECT_FALSE(precedes(3U, 3U));
}

TEST(Pool, EveryClaimIsHonouredWithDistinctRecords) {
  struct Record {
    std::uint64_t value;
  };
  constexpr std::size_t kEach = 5000;  // Two of these need a second chunk.
  Pool<Record> pool;
  Pool<Record>::Claim first(pool, kEach), second(pool, kEach);
  std::set<Record*> taken;
  for (std::size_t i = 0; i < kEach; ++i) taken.insert({&first.take(), &second.take()});
  EXPECT_EQ(taken.size(), 2 * kEach);
  first.give_back(**taken.begin());
  EXPECT_EQ(&first.take(), *taken.begin());
}

}  // namespace
}  // namespace weft::rdma
