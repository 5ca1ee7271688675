// Random schedules. SIM_SEEDS sets how many, and SIM_FIRST_SEED where they start.
#include <gtest/gtest.h>

#include "common/quantity.h"
#include "common/text.h"
#include "sim/world.h"

namespace weft::sim {
namespace {

struct Totals {
  Tally network;
  Traffic traffic;
};

Totals for_each_seed(Rails rails, unsigned usual_seeds, void (*story)(World&)) {
  const std::uint64_t first = parse_count(environment("SIM_FIRST_SEED")).value_or(1);
  const std::uint64_t seeds = parse_count(environment("SIM_SEEDS")).value_or(usual_seeds);
  Totals totals;
  for (std::uint64_t seed = first; seed < first + seeds; ++seed) {
    World world(seed, rails);
    try {
      story(world);
      world.wind_down();
    } catch (const Violation& violation) {
      ADD_FAILURE() << violation.what() << "; repeat with SIM_FIRST_SEED=" << seed
                    << " SIM_SEEDS=1";
      break;
    }
    totals.network.refused += world.tally().refused;
    totals.network.repeated += world.tally().repeated;
    totals.network.overtaken += world.tally().overtaken;
    totals.network.split += world.tally().split;
    totals.network.reopened += world.tally().reopened;
    totals.network.discarded += world.tally().discarded;
    totals.network.lost_acknowledgements += world.tally().lost_acknowledgements;
    totals.network.late_writes += world.tally().late_writes;
    totals.traffic.eager += world.traffic().eager;
    totals.traffic.striped += world.traffic().striped;
    totals.traffic.flushes += world.traffic().flushes;
    totals.traffic.signals += world.traffic().signals;
    totals.traffic.gets += world.traffic().gets;
    totals.traffic.failures += world.traffic().failures;
  }
  return totals;
}

// Only the usual seeds are known to meet everything.
bool whole_run() {
  return environment("SIM_FIRST_SEED").empty() && environment("SIM_SEEDS").empty() &&
         !testing::Test::HasFailure();
}

TEST(Schedules, EveryMessageArrivesWholeWithNoHelpFromAnIdleEnd) {
  const Totals totals = for_each_seed(Rails::sound, 300, [](World& world) {
    world.connect_flows();
    world.transfer(false);
    world.connect_flows();
    world.transfer(false);
    world.transfer(true);
  });
  if (!whole_run()) return;
  EXPECT_GT(totals.traffic.eager, 0U);
  EXPECT_GT(totals.traffic.striped, 0U);
  EXPECT_GT(totals.traffic.flushes, 0U);
  EXPECT_GT(totals.network.refused, 0U);
  EXPECT_GT(totals.network.repeated, 0U);
  EXPECT_GT(totals.network.overtaken, 0U);
  EXPECT_GT(totals.network.split, 0U);
  EXPECT_EQ(totals.network.reopened, 0U);
}

TEST(Schedules, AnAbortEndsAccessToMemoryAndSparesOtherConnections) {
  const Totals totals = for_each_seed(Rails::sound, 300, [](World& world) {
    for (int round = 0; round < 3; ++round) {
      world.connect_flows();
      world.transfer_and_abort();
    }
    world.transfer(true);
  });
  if (!whole_run()) return;
  EXPECT_GT(totals.network.reopened, 0U);
  EXPECT_GT(totals.traffic.failures, 0U);
}

void expect_no_harm(Rails rails, unsigned usual_seeds) {
  const Totals totals = for_each_seed(rails, usual_seeds, [](World& world) {
    world.connect_flows();
    world.transfer(true);
  });
  if (!whole_run()) return;
  EXPECT_GT(totals.network.reopened, 0U);
  EXPECT_GT(totals.network.discarded, 0U);
  EXPECT_GT(totals.network.lost_acknowledgements, 0U);
  EXPECT_GT(totals.network.late_writes, 0U);
  EXPECT_EQ(totals.traffic.failures, 0U);
}

TEST(Schedules, FailingRailsCostNoByteAndNoConnection) { expect_no_harm(Rails::failing, 400); }

TEST(Schedules, NorDoFlickeringOnes) { expect_no_harm(Rails::flickering, 3000); }

TEST(Schedules, AnAbortAmidFailingRailsEndsOnlyItsOwnConnection) {
  const Totals totals = for_each_seed(Rails::failing, 200, [](World& world) {
    for (int round = 0; round < 2; ++round) {
      world.connect_flows();
      world.transfer_and_abort();
    }
    world.transfer(true);
  });
  if (!whole_run()) return;
  EXPECT_GT(totals.traffic.failures, 0U);
}

void expect_exact_signals(Rails rails, unsigned usual_seeds) {
  const Totals totals = for_each_seed(rails, usual_seeds, [](World& world) {
    world.connect_flows();
    world.invite_party();
    world.transfer(true);
  });
  if (!whole_run()) return;
  EXPECT_GT(totals.traffic.signals, 0U);
  EXPECT_GT(totals.traffic.gets, 0U);
  EXPECT_GT(totals.network.overtaken, 0U);
  EXPECT_EQ(totals.network.discarded > 0, rails != Rails::sound);
}

TEST(OneSided, EachSignalComesOnceAndAfterItsData) { expect_exact_signals(Rails::sound, 100); }
TEST(OneSided, EvenOnFailingRails) { expect_exact_signals(Rails::failing, 100); }
TEST(OneSided, OrFlickeringOnes) { expect_exact_signals(Rails::flickering, 1500); }

TEST(OneSided, AnotherConnectionsAbortCostsNoSignal) {
  for_each_seed(Rails::failing, 50, [](World& world) {
    world.connect_flows();
    world.invite_party();
    world.transfer_and_abort();
  });
}

TEST(OneSided, AnAbortEndsAccessToWindowsAndLeavesNoRankWaiting) {
  for (const Rails rails : {Rails::sound, Rails::failing}) {
    for_each_seed(rails, 100, [](World& world) {
      world.invite_party();
      world.abort_party();
    });
  }
}

}  // namespace
}  // namespace weft::sim
