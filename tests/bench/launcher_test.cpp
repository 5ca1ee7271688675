// Tests that ranks started by mpirun, srun or torchrun find their places in the job, and find each
// other.
#include "tool/bench/launcher.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>

#include "bench/command.h"
#include "tool/bench/options.h"
#include "tool/bench/socket_address.h"

namespace weft::bench::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

// Returns the placement that `variables` give as "RANK/SIZE at ROOT", or "alone" if there is none,
// or the text of the error.
std::string place(const Variables& variables, const std::optional<std::string>& root = {}) {
  const auto lookup = [&](const char* name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  };
  try {
    const std::optional<Placement> found = find_placement(lookup, root);
    if (!found) return "alone";
    return std::to_string(found->rank) + "/" + std::to_string(found->size) + " at " +
           found->root.text();
  } catch (const UsageError& error) {
    return error.what();
  }
}

Variables operator+(Variables first, Variables second) {
  first.merge(second);
  return first;
}

Variables slurm_job() { return {{"SLURM_PROCID", "2"}, {"SLURM_NTASKS", "4"}}; }

Variables slurm_step(const std::string& hosts) {
  return slurm_job() + Variables{{"SLURM_STEP_ID", "0"}, {"SLURM_STEP_NODELIST", hosts}};
}

Variables torchrun(int rank, int size, int port) {
  return {{"RANK", std::to_string(rank)},
          {"WORLD_SIZE", std::to_string(size)},
          {"MASTER_ADDR", "127.0.0.1"},
          {"MASTER_PORT", std::to_string(port)},
          {"NCCL_SOCKET_IFNAME", "lo"}};
}

TEST(Placement, AvoidsThePortOfTorchrun) {
  EXPECT_EQ(place(torchrun(1, 8, 29500)), "1/8 at 127.0.0.1:29501");
}

TEST(Placement, FollowsTorchrunInsideSrun) {
  EXPECT_THAT(place(torchrun(5, 8, 29500) + slurm_step("a")), StartsWith("5/8 at 127.0.0.1"));
}

TEST(Placement, TakesTheFirstHostOfASlurmStep) {
  EXPECT_THAT(place(slurm_step("gpu[07-09,12]-ib,other")), StartsWith("2/4 at gpu07-ib:"));
  EXPECT_THAT(place(slurm_step("r[1,3]n[2-4]")), StartsWith("2/4 at r1n2:"));
  EXPECT_THAT(place(slurm_step("ip-10-0-0-1,ip-10-0-0-2")), StartsWith("2/4 at ip-10-0-0-1:"));
}

TEST(Placement, IgnoresABatchScriptAndTheShellOfSalloc) {
  EXPECT_EQ(place(slurm_job()), "alone");
  EXPECT_EQ(place(slurm_job() + Variables{{"SLURM_STEP_ID", "4294967290"}}), "alone");
}

TEST(Placement, IgnoresALauncherOfOneProcess) { EXPECT_EQ(place(torchrun(0, 1, 29500)), "alone"); }

TEST(Placement, NeedsARootWhenMpirunSpansHosts) {
  const Variables mpirun{{"OMPI_COMM_WORLD_RANK", "3"}, {"OMPI_COMM_WORLD_SIZE", "4"}};
  EXPECT_THAT(place(mpirun + Variables{{"OMPI_COMM_WORLD_LOCAL_SIZE", "4"}}),
              StartsWith("3/4 at 127.0.0.1:"));
  EXPECT_THAT(place(mpirun + slurm_step("second")), HasSubstr("pass --root HOST:PORT"));
  EXPECT_EQ(place(mpirun, "[fd00::1]:7000"), "3/4 at [fd00::1]:7000");
}

TEST(Placement, RefusesABadRankSizeOrRoot) {
  EXPECT_THAT(place(torchrun(2, 2, 1)), HasSubstr("RANK is '2', but must be a number from 0 to 1"));
  EXPECT_THAT(place(torchrun(0, 5000, 1)), HasSubstr("WORLD_SIZE is '5000'"));
  for (const char* root : {"node1", ":7000", "fd00::1", "tcp://node1:7000"}) {
    EXPECT_THAT(place(torchrun(0, 2, 1), root), HasSubstr("must be HOST:PORT")) << root;
  }
  EXPECT_THAT(place(torchrun(0, 2, 1), "node1:70000"), HasSubstr("from 1 to 65535"));
}

std::string run_of(const Variables& variables, const std::optional<std::string>& run_id = {}) {
  const auto lookup = [&](const char* name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  };
  return find_placement(lookup, "node1:7000", run_id)->run;
}

TEST(Placement, TakesTheRunsIdFromTheLauncherUnlessOneIsGiven) {
  const Variables step = slurm_step("a") + Variables{{"SLURM_JOB_ID", "71"}};
  EXPECT_EQ(run_of(step), "Slurm step 71.0");
  EXPECT_EQ(run_of(step, "mine"), "mine");
  EXPECT_THROW(run_of(step, ""), UsageError);
  EXPECT_EQ(run_of(step + Variables{{"OMPI_COMM_WORLD_RANK", "1"},
                                    {"OMPI_COMM_WORLD_SIZE", "4"},
                                    {"PMIX_NAMESPACE", "prterun-a-9@1"}}),
            "prterun-a-9@1");
  EXPECT_EQ(run_of(step + torchrun(1, 8, 29500) + Variables{{"TORCHELASTIC_RUN_ID", "x"}}),
            "torchrun x, port 29500");
}

TEST(Placement, GivesRanksStartedByHandASlurmStepsIdOnlyIfTheStepHoldsThemAll) {
  const Variables step = slurm_step("a") + Variables{{"SLURM_JOB_ID", "71"}};
  EXPECT_EQ(run_of(step + torchrun(1, 4, 29500)), "Slurm step 71.0");
  EXPECT_EQ(run_of(step + torchrun(1, 8, 29500)), "");
}

TEST(Placement, IdentifiesARunOfMpichOnOneHostByTheProcessThatStartedIt) {
  const auto [ours, theirs] = Socket::pair();
  const Variables mpich{
      {"PMI_RANK", "1"}, {"PMI_SIZE", "2"}, {"PMI_FD", std::to_string(theirs.descriptor())}};
  EXPECT_EQ(run_of(mpich + Variables{{"MPI_LOCALNRANKS", "2"}}),
            "PMI proxy " + std::to_string(getpid()));
  EXPECT_EQ(run_of(mpich + Variables{{"MPI_LOCALNRANKS", "1"}}), "");
}

class Rendezvous : public testing::Test {
 protected:
  Variables rank(int number, int size) const { return torchrun(number, size, port - 1); }

  // Connects to rank 0 as some other program would, once rank 0 listens.
  Socket connect_stray() const {
    const SocketAddress address = resolve(Address::parse(root)).front();
    for (int tries = 0; tries < 6000; ++tries) {
      Socket stray = address.open_socket();
      if (connect(stray.descriptor(), address.raw(), address.length()) == 0) return stray;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    throw std::runtime_error("rank 0 never listened");
  }

  const std::string brief = "bench latency -b 8 -e 8 -n 1 -w 0";
  const int port = free_loopback_port();
  const std::string root = "127.0.0.1:" + std::to_string(port);
};

TEST_F(Rendezvous, JoinsRanksOfEveryLauncherInAnyOrder) {
  const std::string arguments = "bench all-reduce -b 1K -e 1K -n 2 -w 0 --root " + root;
  const Variables loopback{{"NCCL_SOCKET_IFNAME", "lo"}};
  Command pmi(arguments, loopback + Variables{{"PMI_RANK", "3"}, {"PMI_SIZE", "4"}});
  Command srun(arguments, loopback + slurm_step("localhost"));
  Command mpirun(arguments, loopback + Variables{{"OMPI_COMM_WORLD_RANK", "1"},
                                                 {"OMPI_COMM_WORLD_SIZE", "4"}});
  const Outcome first = weft(arguments, rank(0, 4));
  EXPECT_EQ(first.status, 0) << first.err;
  EXPECT_THAT(first.out, testing::AllOf(HasSubstr("4 ranks"), HasSubstr(": 0 OK")));
  for (Command* other : {&pmi, &srun, &mpirun}) {
    const Outcome outcome = other->finish();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(outcome.out, "");
  }
}

TEST_F(Rendezvous, TimeoutNamesTheRankThatNeverJoined) {
  EXPECT_THAT(weft("bench rate --timeout 0.5", rank(0, 2)).err,
              HasSubstr("waiting for rank 1 to join at " + root));
  EXPECT_THAT(weft("bench rate --timeout 0.5", rank(1, 2)).err,
              HasSubstr("waiting for rank 0 to listen at " + root));
}

TEST_F(Rendezvous, EndsARunWhoseRanksHaveDifferentFlags) {
  Command second("bench rate -n 7 --run-id a", rank(1, 2));
  for (const Outcome& outcome : {weft("bench rate -n 9 --run-id a", rank(0, 2)), second.finish()}) {
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, testing::ContainsRegex("rank 1 runs .*-n 7.* but rank 0 runs .*-n 9"));
  }
}

TEST_F(Rendezvous, RefusesRanksOfOtherRunsAndGoesOnWithItsOwn) {
  Command first(brief, rank(0, 2));
  const Outcome with_other_id = weft(brief + " --run-id b", rank(1, 2));
  EXPECT_EQ(with_other_id.status, 1);
  EXPECT_THAT(with_other_id.err, HasSubstr("rank 1 is of run 'b', but rank 0 at " + root));
  const Outcome with_other_command = weft("doctor", rank(1, 2));
  EXPECT_EQ(with_other_command.status, 1);
  EXPECT_THAT(with_other_command.err, HasSubstr("rank 1 runs 'doctor"));
  EXPECT_EQ(weft(brief, rank(1, 2)).status, 0);
  EXPECT_EQ(first.finish().status, 0);
}

TEST_F(Rendezvous, EndsARunInWhichTwoProcessesClaimOneRank) {
  const std::string arguments = "bench all-reduce -e 8";
  const Command one(arguments, rank(1, 3)), other(arguments, rank(1, 3));
  EXPECT_THAT(weft(arguments, rank(0, 3)).err, HasSubstr("a second process claims rank 1"));
}

TEST_F(Rendezvous, IsNotHeldUpByConnectionsThatSendNothingOrSomethingElse) {
  Command first(brief, rank(0, 2));
  std::vector<Socket> strays(200);
  for (Socket& stray : strays) stray = connect_stray();
  for (const std::string_view bytes : {"G", "GET / HTTP/1.1\r\n\r\n"}) {
    strays.push_back(connect_stray());
    ASSERT_EQ(write(strays.back().descriptor(), bytes.data(), bytes.size()), std::ssize(bytes));
  }
  ASSERT_TRUE(connect_stray().send("a whole message of another program"));
  EXPECT_EQ(weft(brief, rank(1, 2)).status, 0);
  EXPECT_EQ(first.finish().status, 0);
}

// This test uses --floor because on bare libfabric the receiver gets no error when the sender dies.
// The receiver can then learn of the death only from the closing of its bootstrap socket.
TEST_F(Rendezvous, EndsTheSurvivorOfAKilledRank) {
  const std::string endless = "bench rate --floor -e 8 -n 1000000000 --timeout 600";
  Command first(endless, rank(0, 2));
  Command second(endless, rank(1, 2));
  first.await_output("#wrong");
  kill(first.pid(), SIGKILL);
  const Outcome survivor = second.finish();
  EXPECT_EQ(survivor.status, 1);
  EXPECT_THAT(survivor.err, HasSubstr("rank 0 left the run"));
}

TEST_F(Rendezvous, RefusesRanksThatContradictTheLauncher) {
  const Outcome run = weft("bench all-reduce --ranks 3", rank(0, 2));
  EXPECT_EQ(run.status, 2);
  EXPECT_THAT(run.err, HasSubstr("--ranks is 3, but the launcher started 2"));
}

}  // namespace
}  // namespace weft::bench::test
