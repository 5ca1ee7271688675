// Tests how messages are cut into stripes, and how rails are chosen and weighted.
#include "engine/p2p/striping.h"

#include "sim/two_workers.h"

namespace weft::engine {
namespace {

using testing::ElementsAre;

struct Striping : sim::TwoWorkers {
  static constexpr RailMask kAll = first_rails(3);

  Striping() : TwoWorkers({.rails = 3}, {.rails = 3}) {}

  RailSet& connected_rails() {
    connect();
    return sender->peer.rails;
  }

  // Tells the RailSet that each rail i has delivered 10 MiB in passes[i] progress passes, which is
  // how it measures rates. It then calls update_weights for as many of the rail monitor's rounds as
  // a change of weights needs.
  void sample(std::array<std::uint32_t, 3> passes) {
    constexpr std::size_t kStripes = 10, kSize = 1 << 20;
    for (unsigned rail = 0; rail < 3; ++rail) {
      for (std::size_t i = 0; i < kStripes; ++i) set.on_stripe_queued(rail, kSize, 0);
      for (std::size_t i = 0; i < kStripes; ++i) {
        set.on_stripe_delivered(rail, kSize);
        set.on_stripe_dequeued(rail, kSize, passes[rail]);
      }
    }
    for (int round = 0; round < 8; ++round) set.update_weights(0);
  }

  RailSet& set = connected_rails();
};

TEST_F(Striping, StripesCoverTheMessageEvenlyAndNeverDivideALine) {
  for (int i = 0; i < 20000; ++i) {
    const RemoteSpan target{RemoteAddr{random.bits() >> 8},
                            random.below(kMaxMessage + 1) >> random.below(24)};
    const std::uint32_t least = kLine << random.below(14);
    const unsigned rails = random.between(1, kMaxRails);
    const unsigned count = stripe_count(target.size, least, first_rails(rails));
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

TEST_F(Striping, ARailIsSlowOnlyAfterSeveralSamplesAndUntilItReachesHalfTheBestRate) {
  for (int count = 0; count < 4; ++count) sample({100, 1000, 300});
  EXPECT_EQ(set.slow(), 0U);
  for (int count = 0; count < 4; ++count) sample({100, 1000, 300});
  EXPECT_EQ(set.slow(), 0b010U);
  EXPECT_EQ(set.take_changes_of_speed(), 0b010U);
  for (int count = 0; count < 8; ++count) sample({100, 300, 300});
  EXPECT_EQ(set.take_changes_of_speed(), 0U);
  sample({100, 100, 300});
  EXPECT_EQ(set.slow(), 0U);
  EXPECT_EQ(set.take_changes_of_speed(), 0b010U);
}

TEST_F(Striping, IdleRailsTakeTurnsAndABusyOneIsPassedOver) {
  const auto next = [&] { return set.pick(kAll, 1); };
  const auto next_four = [&] { return std::array{next(), next(), next(), next()}; };
  EXPECT_THAT(next_four(), ElementsAre(0, 1, 2, 0));
  set.on_stripe_queued(1, 1, 0);
  EXPECT_THAT(next_four(), ElementsAre(2, 0, 2, 0));
  EXPECT_EQ(set.pick(0b010, 1), 1U);
}

TEST_F(Striping, UnevenCutsAlsoCoverTheMessageAndNeverDivideALine) {
  for (int i = 0; i < 20000; ++i) {
    std::array<unsigned, kMaxRails> weights;
    for (unsigned rail = 0; rail < kMaxRails; ++rail) {
      weights[rail] = random.between(16, 256);
      if (set.in_use(rail)) set.on_stripe_dequeued(rail, set.queued_bytes(rail), 0);
      set.on_stripe_queued(rail, random.below(kMaxMessage) >> random.below(31), 0);
    }
    set.set_weights(weights, true);
    const RemoteSpan target{RemoteAddr{random.bits() >> 8},
                            random.below(kMaxMessage + 1) >> random.below(24)};
    std::vector<Cut> cuts(random.between(1, 3));
    cut_unevenly(set, kAll, target, cuts);
    SCOPED_TRACE(testing::Message() << "case " << i);
    RailMask unused = kAll;
    std::uint32_t begin = 0;
    for (const auto& [rail, end] : cuts) {
      ASSERT_TRUE(has_rail(unused, rail) && end >= begin);
      ASSERT_TRUE(begin == 0 || static_cast<std::uint64_t>(target.start + begin) % kLine == 0);
      unused &= ~rail_bit(rail);
      begin = end;
    }
    ASSERT_EQ(begin, target.size);
  }
}

TEST_F(Striping, ARailAtHalfSpeedGetsHalfAShareUntilItRecovers) {
  const auto shares = [&] {
    std::array<Cut, 3> cuts;
    cut(set, kAll, {RemoteAddr{0}, 15 << 20}, cuts);
    std::array<double, 3> mebibytes{};
    for (std::uint32_t begin = 0; const auto& [rail, end] : cuts)
      mebibytes[rail] = (end - std::exchange(begin, end)) / 1048576.0;
    return mebibytes;
  };
  const auto about = [](double value) { return testing::DoubleNear(value, 0.05); };
  for (int i = 0; i < 8; ++i) sample({1000, 2000, 1000});
  EXPECT_THAT(shares(), ElementsAre(about(6), about(3), about(6)));
  for (int i = 0; i < 8; ++i) sample({1000, 1050, 1000});
  EXPECT_THAT(shares(), testing::Each(about(5)));
}

}  // namespace
}  // namespace weft::engine
