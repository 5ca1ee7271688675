// Tests the verdicts that a job's processes reach together, on simulated time.
#include <gmock/gmock.h>

#include "diagnosis/communicators.h"
#include "unit/simulated_job.h"

namespace weft::diagnosis {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;
using Simulated = SimulatedJob::Process;

void make_absent(SimulatedJob& job, int rank) {
  job.at(rank).entered[SimulatedJob::kWorld] = 1041;
  job.at(rank).awaits.clear();
}

// Runs the job until its warnings are due, and gives the distinct verdicts of the running
// processes.
std::set<std::string> verdicts_of(SimulatedJob& job, Duration time = 11s) {
  job.run(time);
  std::set<std::string> verdicts;
  for (const Simulated& process : job.processes) {
    if (process.state == Contact::State::running) verdicts.insert(process.verdict());
  }
  return verdicts;
}

TEST(Inquiry, EveryRankLogsOnceWhichRankHasNotEnteredTheCollective) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    const int per_host = 1 << seed % 3, culprit = static_cast<int>(seed * 7 % 16);
    SimulatedJob job(16, per_host, seed);
    make_absent(job, culprit);
    const std::string verdict =
        formatted("rank {} on node{} has not entered AllReduce 1,042 of communicator 0x3f", culprit,
                  culprit / per_host);
    ASSERT_THAT(verdicts_of(job, 45s), ElementsAre(verdict));
    for (const Simulated& process : job.processes)
      ASSERT_THAT(process.warnings, ElementsAre(HasSubstr(" 10 s: " + verdict + ". Remedy: ")));
  }
}

TEST(Inquiry, Gives4096StalledRanksTheirVerdictWithABoundedNumberOfMessagesEach) {
  for (const int per_host : {1, 8}) {
    SimulatedJob job(4096, per_host);
    make_absent(job, 2900);
    EXPECT_THAT(verdicts_of(job), ElementsAre(StartsWith("rank 2900 on node")));
    for (const Simulated& process : job.processes) {
      ASSERT_LE(process.sent, 50 * process.contacts.size());
      ASSERT_EQ(process.warnings.size(), 1U);
    }
  }
}

TEST(Inquiry, AsksOnlyAFewOfManyPeers) {
  SimulatedJob job(200, 1);
  for (int rank = 0; rank < 200; ++rank) {
    for (int other = 0; other < rank; ++other) job.connect(rank, other);
  }
  make_absent(job, 77);
  EXPECT_THAT(verdicts_of(job), ElementsAre(StartsWith("rank 77 on node77 has not entered")));
  for (const Simulated& process : job.processes)
    ASSERT_LE(process.sent, 20 * Inquiry::kMostPeersAsked);
}

TEST(Inquiry, FollowsTheWaitsIntoAnotherCommunicatorWithinAHost) {
  SimulatedJob job(12, 4);
  for (int rank = 4; rank < 8; ++rank) {
    make_absent(job, rank);
    job.at(rank).entered[0x77] = rank == 6 ? 8 : 9;
  }
  EXPECT_THAT(verdicts_of(job), ElementsAre(StartsWith("rank 6 on node1 has not entered")));
}

TEST(Inquiry, DoesNotBlameRanksThatWaitInAnAllToAllWithinTheirHost) {
  for (unsigned seed = 0; seed < 8; ++seed) {
    SimulatedJob job(12, 4, seed);
    for (int rank = 0; rank < 12; ++rank) {
      job.connect(rank, (rank + 4) % 12);
      job.at(rank).awaits.clear();
      job.at(rank).entered = {{0x70 + rank % 4, rank / 4 == 1 ? 1041 : 1042}};
      job.at(rank).sent_last = rank / 4 == 1 && rank != 5;
    }
    job.at(8).awaits.insert(4);
    EXPECT_THAT(verdicts_of(job), ElementsAre(StartsWith("rank 5 on node1 has not entered")));
  }
}

TEST(Inquiry, IsNotCertainOfARankThatMayBeWaitingOverNvlink) {
  SimulatedJob job(8, 4);
  for (Simulated& process : job.processes) process.entered.clear();
  EXPECT_THAT(verdicts_of(job),
              ElementsAre(StartsWith("probably rank 3 on node0 and rank 7 on node1")));
}

TEST(Inquiry, IsNotCertainOfTheNeighboursOfARankThatHasMadeACallTooMany) {
  SimulatedJob job(8, 1);
  for (int rank = 0; rank < 8; ++rank) {
    if (rank != 5) make_absent(job, rank);
  }
  for (const std::string& verdict : verdicts_of(job)) EXPECT_THAT(verdict, StartsWith("probably "));
}

TEST(Inquiry, NamesAnIdleRankWithoutTheProfiler) {
  SimulatedJob job(8, 1);
  for (Simulated& process : job.processes) process.entered.clear();
  job.at(5).awaits.clear();
  EXPECT_THAT(verdicts_of(job), ElementsAre(StartsWith("rank 5 on node5 has not posted")));
}

TEST(Inquiry, NamesTheRankWhoseCollectiveDiffersFromItsNeighbours) {
  SimulatedJob job(8, 2);
  job.at(3).unusual[1040] = {{"AllGather"}, {"ncclInt8"}, 0, 5};
  EXPECT_THAT(
      verdicts_of(job),
      ElementsAre("rank 3 on node1 has entered AllGather of 5 ncclInt8 as collective 1,040 of "
                  "communicator 0x3f, where the ranks around it have entered AllReduce of 1,024 "
                  "ncclFloat32"));
}

TEST(Inquiry, CannotTellWhichOfTwoRanksHasTheWrongCollective) {
  SimulatedJob job(2, 1);
  job.at(1).unusual[1042] = {{"AllReduce"}, {"ncclFloat32"}, 0, 5};
  EXPECT_THAT(verdicts_of(job), ElementsAre(StartsWith("probably ")));
}

TEST(Inquiry, FindsTwoCommunicatorsThatAreUsedInOppositeOrders) {
  SimulatedJob job(4, 1);
  for (Simulated& process : job.processes) process.entered[0x77] = 8;
  job.at(2).entered = {{SimulatedJob::kWorld, 1041}, {0x77, 9}};
  EXPECT_THAT(verdicts_of(job), ElementsAre(HasSubstr("in opposite orders")));
}

TEST(Inquiry, SaysThatTheEvidenceRunsOutWhenAllRanksWaitAlike) {
  SimulatedJob job(8, 1);
  EXPECT_THAT(verdicts_of(job), ElementsAre(StartsWith("the evidence runs out")));
}

TEST(Inquiry, TellsAStoppedProcessFromASilentHostAndFromADeadPath) {
  SimulatedJob shared(8, 2), single(8, 1), cut(8, 1);
  shared.at(5).state = single.at(5).state = Contact::State::stopped;
  cut.cut(4, 5);
  EXPECT_THAT(verdicts_of(shared),
              ElementsAre("rank 5 on node2 is stopped, by a signal or a debugger"));
  EXPECT_THAT(verdicts_of(single),
              ElementsAre("rank 5 on node5 is stopped, or cut off from the network"));
  EXPECT_THAT(verdicts_of(cut),
              ElementsAre(testing::MatchesRegex(
                  "the path between rank [45] on node[45] and rank [45] on node[45] is dead.*")));
}

TEST(Inquiry, ARankThatIsCutOffDoesNotBlameItsNeighbours) {
  SimulatedJob job(8, 1);
  job.cut(4, 5);
  job.cut(5, 6);
  EXPECT_THAT(verdicts_of(job), ElementsAre(StartsWith("probably rank 5 on node5 is cut off"),
                                            StartsWith("rank 5 on node5 is stopped, or cut off")));
}

TEST(Inquiry, RanksThatEndBecauseOfAnotherAreNotTakenForTheCause) {
  SimulatedJob job(8, 1);
  job.run(1s);
  for (int rank = 2; rank < 6; ++rank) {
    job.at(rank).state = Contact::State::ended;
    Simulated& next = job.at(rank + 1);
    next.inquiry.on_failure(job.at(rank).name, Finding::Kind::ended, job.now);
    job.run(SimulatedJob::kTick);
  }
  EXPECT_THAT(verdicts_of(job, 60s), ElementsAre("rank 2 on node2 has ended"));
}

TEST(Inquiry, ForgetsAnEndedRankOnceTheJobMovesAgain) {
  SimulatedJob job(8, 1);
  job.at(3).inquiry.on_failure({ProcessId{1}, {"gone"}, 1, 9}, Finding::Kind::ended, job.now);
  ASSERT_THAT(verdicts_of(job), ElementsAre("rank 9 on gone has ended"));
  for (Simulated& process : job.processes) process.moving = true;
  job.run(10s);
  EXPECT_FALSE(job.at(0).inquiry.verdict());
  for (Simulated& process : job.processes) process.moving = false;
  job.stalled_at = job.now;
  make_absent(job, 6);
  EXPECT_THAT(verdicts_of(job), ElementsAre(StartsWith("rank 6 on node6 has not entered")));
}

TEST(Inquiry, ARankThatIsOftenLateIsLoggedEverMoreRarelyButAHangAlwaysIs) {
  SimulatedJob job(4, 1);
  make_absent(job, 2);
  for (int stall = 0; stall < 6; ++stall) {
    job.stalled_at = job.now;
    job.run(12s);
  }
  EXPECT_EQ(job.at(0).warnings.size(), 3U);
  job.run(20s);
  EXPECT_EQ(job.at(0).warnings.size(), 4U);
}

struct RunningJob : testing::Test {
  RunningJob() {
    for (Simulated& process : job.processes) {
      process.moving = true;
      for (std::uint8_t rail = 0; process.name.rank % 2 == 1 && rail < 2; ++rail) {
        process.links.push_back({job.at((process.name.rank + 1) % 8).name,
                                 {formatted("eth{}", rail)},
                                 rail,
                                 false,
                                 10 << 20,
                                 20,
                                 1500ms,
                                 100ms});
      }
    }
  }
  std::string ask(int rank) {
    job.at(rank).inquiry.ask(++requests);
    job.run(4s);
    EXPECT_EQ(job.at(rank).inquiry.answered(), requests);
    return job.at(rank).verdict();
  }

  SimulatedJob job{8, 2};
  std::uint64_t requests = 0;
};

TEST_F(RunningJob, SendsNothingUnaskedAndGivesNoVerdictWhenAsked) {
  job.run(10min);
  for (const Simulated& process : job.processes) EXPECT_EQ(process.sent, 0U);
  EXPECT_EQ(ask(3), "none");
  for (const Simulated& process : job.processes) EXPECT_THAT(process.warnings, IsEmpty());
}

TEST_F(RunningJob, NamesAStraggler) {
  job.at(5).lateness = 10ms;
  EXPECT_EQ(ask(0), "none");
  job.at(5).lateness = 60ms;
  EXPECT_THAT(ask(0), StartsWith("probably rank 5 on node2 holds the job up"));
}

TEST_F(RunningJob, NamesTheEndOfASlowLinkOnlyIfASecondLinkShowsIt) {
  job.at(5).links[1].busy = 1400ms;
  EXPECT_THAT(ask(0),
              StartsWith("probably the NIC of rail 1 (eth1) is slow, which rank 5 on node2 uses"));
  job.at(3).links[1].busy = 1400ms;
  EXPECT_EQ(ask(0),
            "the NIC of rail 1 (eth1) is slow, which rank 4 on node2 and rank 5 on node2 use");
  job.at(3).links[0].busy = job.at(5).links[0].busy = 1400ms;
  EXPECT_THAT(ask(0), StartsWith("the network of node2 is slow"));
}

TEST_F(RunningJob, DoesNotTakeSmallTransfersOrASharedNicForASlowLink) {
  Link& small = job.at(1).links[0];
  small.busy = 1400ms;
  small.transfers *= 16;
  Link shared = job.at(3).links[0];
  shared.busy = 1400ms;
  job.at(3).links.assign(14, shared);
  EXPECT_EQ(ask(0), "none");
}

TEST(Inquiry, SurvivesDamagedMessages) {
  SimulatedJob job(4, 2);
  std::mt19937 random(1);
  const std::array intact{Message{1, Status{}}.encode(), Message{1, SentHistory{}}.encode(),
                          Message{1, Finding{}}.encode(), Message{1, BestLink{}}.encode()};
  for (int count = 0; count < 3000; ++count) {
    std::string bytes = intact[random() % intact.size()];
    for (unsigned changes = random() % 200; changes > 0; --changes)
      bytes[8 + random() % (bytes.size() - 8)] = static_cast<char>(random());
    if (random() % 8 == 0) bytes.resize(random() % bytes.size());
    job.at(0).inquiry.on_message(job.at(1).name.id, bytes, job.now);
    job.run(count % 10 == 0 ? SimulatedJob::kTick : 0ms);
  }
  job.run(1s);
  const std::string verdict = job.at(0).verdict();
  EXPECT_TRUE(std::ranges::all_of(verdict, [](char letter) { return letter >= ' '; })) << verdict;
}

TEST(Communicators, RememberTheLatestCollectivesOfTheRankThatIsFurthestBehind) {
  Communicators all;
  Communicator &ahead = all.open(), &behind = all.open();
  ahead.name(7, 0, 4);
  behind.name(7, 1, 4);
  for (std::uint64_t count = 1; count <= 1000; ++count)
    ahead.enter({"AllReduce", "ncclInt8", count, 0}, {});
  EXPECT_EQ(all.positions().at(0).rank, 1);
  all.close(behind);
  EXPECT_EQ(all.positions().at(0).entered, 1000U);
  EXPECT_EQ(all.history(7, 2000).first, 985U);
  EXPECT_EQ(all.history(7, 990).find(990)->collective.count, 990U);
  EXPECT_THAT(all.history(7, 100).entries, IsEmpty());
}

TEST(Communicators, AreNotCountedOnceALaunchMayHaveComeFromACudaGraph) {
  Communicators all;
  Communicator& one = all.open();
  one.name(7, 0, 4);
  const Communicator::Call call{"AllReduce", "ncclInt8", 1, 0};
  one.launch(call, 0, {});
  one.launch(call, 1, {});
  EXPECT_EQ(all.positions().at(0).counted, 1U);
  std::thread([&] { one.launch(call, 2, {}); }).join();
  EXPECT_EQ(all.positions().at(0).counted, 0U);
  one.launch(call, 2, {});
  one.launch(call, 3, {});
  EXPECT_EQ(all.positions().at(0).counted, 0U);
}

}  // namespace
}  // namespace weft::diagnosis
