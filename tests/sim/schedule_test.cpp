// Runs whole scenarios under random schedules. SIM_SEEDS sets how many seeds each test runs, and
// SIM_FIRST_SEED sets the first.
#include <gtest/gtest.h>

#include "common/quantity.h"
#include "common/text.h"
#include "sim/scenario.h"

namespace weft::sim {
namespace {

struct Totals {
  FaultCounts network;
  Traffic traffic;
};

Totals for_each_seed(Rails rails, unsigned usual_seeds, void (*steps)(Scenario&),
                     Focus focus = Focus::everything) {
  const std::uint64_t first = parse_count(environment("SIM_FIRST_SEED")).value_or(1);
  const std::uint64_t seeds = parse_count(environment("SIM_SEEDS")).value_or(usual_seeds);
  Totals totals;
  for (std::uint64_t seed = first; seed < first + seeds; ++seed) {
    Scenario scenario(seed, rails, focus);
    try {
      steps(scenario);
      scenario.shut_down();
    } catch (const Violation& violation) {
      ADD_FAILURE() << violation.what() << "; repeat with SIM_FIRST_SEED=" << seed
                    << " SIM_SEEDS=1";
      break;
    }
    totals.network.refused += scenario.fault_counts().refused;
    totals.network.repeated += scenario.fault_counts().repeated;
    totals.network.overtaken += scenario.fault_counts().overtaken;
    totals.network.split += scenario.fault_counts().split;
    totals.network.reopened += scenario.fault_counts().reopened;
    totals.network.discarded += scenario.fault_counts().discarded;
    totals.network.lost_acknowledgements += scenario.fault_counts().lost_acknowledgements;
    totals.network.late_writes += scenario.fault_counts().late_writes;
    totals.network.stalls += scenario.fault_counts().stalls;
    totals.network.failed_closes += scenario.fault_counts().failed_closes;
    totals.network.flushes_without_nic += scenario.fault_counts().flushes_without_nic;
    totals.network.split_mail += scenario.fault_counts().split_mail;
    totals.network.late_mail += scenario.fault_counts().late_mail;
    totals.network.failed_mail += scenario.fault_counts().failed_mail;
    totals.network.gathered += scenario.fault_counts().gathered;
    totals.network.copies_between_nics += scenario.fault_counts().copies_between_nics;
    totals.network.blocked_copies += scenario.fault_counts().blocked_copies;
    totals.traffic.mailed += scenario.traffic().mailed;
    totals.traffic.standing += scenario.traffic().standing;
    totals.traffic.early += scenario.traffic().early;
    totals.traffic.staged += scenario.traffic().staged;
    totals.traffic.eager += scenario.traffic().eager;
    totals.traffic.striped += scenario.traffic().striped;
    totals.traffic.flushes += scenario.traffic().flushes;
    totals.traffic.signals += scenario.traffic().signals;
    totals.traffic.gets += scenario.traffic().gets;
    totals.traffic.failures += scenario.traffic().failures;
  }
  return totals;
}

// True if the default seeds ran and passed. Only those are known to produce every kind of fault, so
// only then can a test require that each kind occurred.
bool whole_run() {
  return environment("SIM_FIRST_SEED").empty() && environment("SIM_SEEDS").empty() &&
         !testing::Test::HasFailure();
}

TEST(Schedules, EveryMessageArrivesWholeWithNoHelpFromAnIdleEnd) {
  const Totals totals = for_each_seed(Rails::healthy, 300, [](Scenario& scenario) {
    scenario.connect_flows();
    scenario.transfer(false);
    scenario.connect_flows();
    scenario.transfer(false);
    require(scenario.fault_counts().reopened == 0, "an endpoint was reopened for no reason");
    scenario.transfer(true);
    // A receiver that gives up its rings before its sender has closed must raise a fence.
    require(scenario.fault_counts().reopened == 0 || scenario.has_rings(),
            "an orderly close reopened an endpoint");
  });
  if (!whole_run()) return;
  EXPECT_GT(totals.traffic.eager, 0U);
  EXPECT_GT(totals.traffic.striped, 0U);
  EXPECT_GT(totals.traffic.flushes, 0U);
  EXPECT_GT(totals.network.refused, 0U);
  EXPECT_GT(totals.network.repeated, 0U);
  EXPECT_GT(totals.network.overtaken, 0U);
  EXPECT_GT(totals.network.split, 0U);
}

TEST(Schedules, AnAbortEndsAccessToMemoryAndSparesOtherConnections) {
  const Totals totals = for_each_seed(Rails::healthy, 300, [](Scenario& scenario) {
    for (int round = 0; round < 3; ++round) {
      scenario.connect_flows();
      scenario.transfer_and_abort();
    }
    scenario.transfer(true);
  });
  if (!whole_run()) return;
  EXPECT_GT(totals.network.reopened, 0U);
  EXPECT_GT(totals.traffic.failures, 0U);
}

void expect_no_harm(Rails rails, unsigned usual_seeds) {
  const Totals totals = for_each_seed(rails, usual_seeds, [](Scenario& scenario) {
    scenario.connect_flows();
    scenario.transfer(true);
  });
  if (!whole_run()) return;
  EXPECT_GT(totals.network.reopened, 0U);
  EXPECT_GT(totals.network.discarded, 0U);
  EXPECT_GT(totals.network.lost_acknowledgements, 0U);
  EXPECT_GT(totals.network.late_writes, 0U);
  EXPECT_GT(totals.network.late_mail, 0U);
  EXPECT_GT(totals.traffic.early, 0U);
  EXPECT_GT(totals.traffic.staged, 0U);
  EXPECT_GT(totals.network.gathered, 0U);
  EXPECT_GT(totals.network.copies_between_nics, 0U);
  EXPECT_GT(totals.network.blocked_copies, 0U);
  EXPECT_GT(totals.network.stalls, 0U);
  EXPECT_GT(totals.network.failed_closes, 0U);
  EXPECT_GT(totals.network.flushes_without_nic, 0U);
  EXPECT_EQ(totals.traffic.failures, 0U);
}

TEST(Schedules, FailingRailsCostNoByteAndNoConnection) { expect_no_harm(Rails::failing, 400); }

TEST(Schedules, FlappingRailsCostNoByteAndNoConnection) { expect_no_harm(Rails::flapping, 2000); }

TEST(Schedules, AnAbortAmidFailingRailsEndsOnlyItsOwnConnection) {
  const Totals totals = for_each_seed(Rails::failing, 200, [](Scenario& scenario) {
    for (int round = 0; round < 2; ++round) {
      scenario.connect_flows();
      scenario.transfer_and_abort();
    }
    scenario.transfer(true);
  });
  if (!whole_run()) return;
  EXPECT_GT(totals.traffic.failures, 0U);
}

TEST(RingSchedules, MailedAndStandingGrantsNeedNoTimer) {
  const auto steps = [](Scenario& scenario) {
    scenario.connect_flows();
    scenario.transfer(false);
    scenario.transfer(false);
  };
  const Totals totals = for_each_seed(Rails::timeless, 100, steps, Focus::rings);
  if (!whole_run()) return;
  EXPECT_GT(totals.traffic.mailed, 0U);
  EXPECT_GT(totals.traffic.standing, 0U);
  EXPECT_GT(totals.traffic.early, 0U);
  EXPECT_GT(totals.traffic.staged, 0U);
  EXPECT_GT(totals.network.split_mail, 0U);
  EXPECT_GT(totals.network.failed_mail, 0U);
}

void expect_no_harm_to_rings(Rails rails, unsigned usual_seeds) {
  const auto steps = [](Scenario& scenario) {
    scenario.connect_flows();
    scenario.transfer(true);
  };
  const Totals totals = for_each_seed(rails, usual_seeds, steps, Focus::rings);
  if (!whole_run()) return;
  EXPECT_GT(totals.traffic.early, 0U);
  EXPECT_GT(totals.traffic.staged, 0U);
  EXPECT_GT(totals.network.discarded, 0U);
  EXPECT_GT(totals.network.lost_acknowledgements, 0U);
}

TEST(RingSchedules, FailingRailsCostNoByteAndNoConnection) {
  expect_no_harm_to_rings(Rails::failing, 150);
}

TEST(RingSchedules, FlappingRailsCostNoByteAndNoConnection) {
  expect_no_harm_to_rings(Rails::flapping, 700);
}

// The second round's connections take over the mailboxes of those that the first has aborted.
TEST(RingSchedules, AnAbortEndsAccessToRingsAndLeavesNoUsableMail) {
  const auto steps = [](Scenario& scenario) {
    for (int round = 0; round < 2; ++round) {
      scenario.connect_flows();
      scenario.connect_flows();
      scenario.transfer(false);
      scenario.transfer_and_abort_all();
    }
  };
  const Totals totals = for_each_seed(Rails::flapping, 200, steps, Focus::rings);
  if (!whole_run()) return;
  EXPECT_GT(totals.traffic.standing, 0U);
  EXPECT_GT(totals.traffic.failures, 0U);
}

TEST(RingSchedules, MisusedRingsMayCostTheirConnectionButNoWrongByte) {
  const auto steps = [](Scenario& scenario) {
    scenario.connect_flows();
    scenario.transfer(false);
    scenario.misuse_rings();
  };
  const Totals totals = for_each_seed(Rails::flapping, 500, steps, Focus::rings);
  if (!whole_run()) return;
  EXPECT_GT(totals.traffic.failures, 0U);
}

void expect_exact_signals(Rails rails, unsigned usual_seeds) {
  const Totals totals = for_each_seed(rails, usual_seeds, [](Scenario& scenario) {
    scenario.connect_flows();
    scenario.add_rma_team();
    scenario.transfer(true);
  });
  if (!whole_run()) return;
  EXPECT_GT(totals.traffic.signals, 0U);
  EXPECT_GT(totals.traffic.gets, 0U);
  EXPECT_GT(totals.network.overtaken, 0U);
  EXPECT_EQ(totals.network.discarded > 0, rails != Rails::healthy);
}

TEST(OneSided, EachSignalComesOnceAndAfterItsData) { expect_exact_signals(Rails::healthy, 100); }
TEST(OneSided, EachSignalComesOnceAndAfterItsDataOnFailingRails) {
  expect_exact_signals(Rails::failing, 100);
}
TEST(OneSided, EachSignalComesOnceAndAfterItsDataOnFlappingRails) {
  expect_exact_signals(Rails::flapping, 1500);
}

TEST(OneSided, AnotherConnectionsAbortLosesNoSignal) {
  for_each_seed(Rails::failing, 50, [](Scenario& scenario) {
    scenario.connect_flows();
    scenario.add_rma_team();
    scenario.transfer_and_abort();
  });
}

TEST(OneSided, AnAbortEndsAccessToWindowsAndLeavesNoRankWaiting) {
  for (const Rails rails : {Rails::healthy, Rails::failing}) {
    for_each_seed(rails, 100, [](Scenario& scenario) {
      scenario.add_rma_team();
      scenario.abort_rma_team();
    });
  }
}

}  // namespace
}  // namespace weft::sim
