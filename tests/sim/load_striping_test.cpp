// Tests how the number of a message's stripes follows the sender's load, unless the user has fixed
// their least size.
#include "sim/mail_fixture.h"

namespace weft::sim {
namespace {

class StripingByLoad : public MailWorkers {
 protected:
  static constexpr std::size_t kKiB = 1024;
  // Four rails count as busy once 128 KiB for each is in flight.
  static constexpr std::size_t kBusy = 512 * kKiB;

  StripingByLoad() : MailWorkers(config_with(&NodeConfig::rails, 4)) {
    source = Region(network, kBusy);
    destination = Region(network, kBusy);
  }

  void open(std::optional<std::uint32_t> stripe_min, bool posts_are_costly = false) {
    NodeConfig config = config_with(&NodeConfig::rails, 4);
    config.stripe_min = stripe_min;
    config.posts_are_costly = posts_are_costly;
    a.emplace(network, config);
    connect();
    // Later messages have mailed grants, and so may take the shortest path.
    transfer(8);
    transfer(8);
  }

  // Gives the number of stripes of a message that is sent while `load` bytes are in flight.
  unsigned stripes(std::size_t size, std::size_t load = 0) {
    std::vector<engine::Request*> ins{receive(kBusy)}, outs;
    if (load > 0) ins.push_back(receive(kBusy));
    run_until_quiet();
    if (load > 0) outs.push_back(send(load));
    outs.push_back(send(size));
    require(outs.front() && outs.back(), "a send had no grant");
    const unsigned count = outs.back()->pending;
    run_until_quiet();
    for (std::size_t index = 0; index < ins.size(); ++index) {
      require(b.engine.test(*ins[index]) && a->engine.test(*outs[index]), "a message is not done");
      b.engine.release(*ins[index]);
      a->engine.release(*outs[index]);
    }
    return count;
  }
};

TEST_F(StripingByLoad, IdleRailsGetStripesOf16KiBOrMore) {
  open({});
  EXPECT_EQ(stripes(32 * kKiB - 1), 1U);
  EXPECT_EQ(stripes(32 * kKiB), 2U);
  EXPECT_EQ(stripes(64 * kKiB), 4U);
  EXPECT_EQ(stripes(512 * kKiB), 4U);
}

TEST_F(StripingByLoad, BusyRailsGetFewerStripesUntilTheyAreIdleAgain) {
  open({});
  EXPECT_EQ(stripes(64 * kKiB, kBusy - kKiB), 4U);
  EXPECT_EQ(stripes(64 * kKiB, kBusy), 1U);
  EXPECT_EQ(stripes(128 * kKiB, kBusy), 1U);
  EXPECT_EQ(stripes(128 * kKiB + 1, kBusy), 2U);
  EXPECT_EQ(stripes(384 * kKiB - 1, kBusy), 2U);
  EXPECT_EQ(stripes(384 * kKiB, kBusy), 3U);
  EXPECT_EQ(stripes(64 * kKiB), 4U);
}

TEST_F(StripingByLoad, StripesAreNeverSmallWhereAPostIsCostly) {
  open({}, true);
  EXPECT_EQ(stripes(256 * kKiB - 1), 1U);
  EXPECT_EQ(stripes(256 * kKiB), 2U);
}

TEST_F(StripingByLoad, ASmallFixedSizeHoldsAtAnyLoad) {
  open(4 * kKiB);
  for (const std::size_t load : {std::size_t{0}, kBusy}) {
    EXPECT_EQ(stripes(8 * kKiB - 1, load), 1U);
    EXPECT_EQ(stripes(8 * kKiB, load), 2U);
  }
}

TEST_F(StripingByLoad, ALargeFixedSizeHoldsAtAnyLoad) {
  open(256 * kKiB);
  for (const std::size_t load : {std::size_t{0}, kBusy}) {
    EXPECT_EQ(stripes(512 * kKiB - 1, load), 1U);
    EXPECT_EQ(stripes(512 * kKiB, load), 2U);
  }
}

}  // namespace
}  // namespace weft::sim
