// Tests the small building blocks of the data path: the ordered copy, serial numbers and pools.
#include <gmock/gmock.h>

#include <set>

#include "common/pool.h"
#include "common/serial.h"
#include "engine/p2p/placement.h"

namespace weft::engine {
namespace {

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
  // Two claims of this size need more records than one of the pool's chunks holds, so the test also
  // covers the pool's growth.
  constexpr std::size_t kEach = 5000;
  Pool<Record> pool;
  Pool<Record>::Claim first(pool, kEach), second(pool, kEach);
  std::set<Record*> taken;
  for (std::size_t i = 0; i < kEach; ++i) taken.insert({&first.take(), &second.take()});
  EXPECT_EQ(taken.size(), 2 * kEach);
  first.give_back(**taken.begin());
  EXPECT_EQ(&first.take(), *taken.begin());
}

}  // namespace
}  // namespace weft::engine
