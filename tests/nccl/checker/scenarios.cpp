// The checker's scenarios for collectives, sends and receives, the life cycle of communicators, and
// failures.
#include "nccl/checker/scenarios.h"

#include <csignal>
#include <cstdlib>
#include <thread>

#include "common/format.h"

namespace weft::checker {
namespace {

using namespace std::chrono_literals;

// How long a scenario sleeps so that NCCL's proxy thread can post an operation's transfers. NCCL
// offers no way to ask whether it has.
constexpr auto kTimeToPost = 1s;
constexpr std::size_t kSmall = 1000;

void destroy(Rank& rank, const Communicator& comm) {
  // The barrier lets every rank finish its operations before any destroys the communicator. In NCCL
  // 2.14, ncclCommDestroy stops the proxy thread at once, even if it has sends still to post.
  rank.job.synchronize();
  rank.destroy(comm);
}

void abort_comm(Rank& rank, const Communicator& comm) {
  rank.nccl.check(rank.nccl.ncclCommAbort(comm.handle), "ncclCommAbort");
}

void collectives(Rank& rank) {
  const Communicator comm = rank.connect();
  // The counts are odd, so that they do not divide evenly into NCCL's channels and chunks.
  for (std::size_t count = 1; count < rank.max_count; count = 11 * count + 2) {
    every_operation(rank, comm, count);
  }
  every_operation(rank, comm, rank.max_count);
  destroy(rank, comm);
}

// Sends between every pair of ranks, and then runs an all-reduce. With several GPUs on each host,
// this also tests the plugin with connections that NCCL shares between ranks, and with grouped
// receives.
void all_to_all(Rank& rank) {
  const Communicator comm = rank.connect();
  for (const std::size_t count : {kSmall, rank.max_count}) rank.all_to_all(comm, count);
  rank.all_reduce(comm, rank.max_count);
  destroy(rank, comm);
}

// Has NCCL plan all-reduces without running them. A tuner that follows a rule sets the estimated
// time to 0. The job's table must choose rings, and the rule must hold for floats but not for 8-bit
// ones.
void eight_bit_floats(Rank& rank) {
  const Communicator comm = rank.connect();
  rank.all_reduce(comm, kSmall);
  for (std::size_t bytes = 8; bytes <= std::size_t{16} << 30; bytes *= 8) {
    for (const auto& [type, width] : {std::pair{ncclFloat32, 4}, {ncclFloat8e4m3, 1}}) {
      ncclSimInfo_t estimate;
      rank.nccl.check(rank.nccl.ncclGroupStart(), "ncclGroupStart");
      rank.nccl.check(rank.nccl.ncclAllReduce(rank.input, rank.output, bytes / width, type, ncclSum,
                                              comm.handle, rank.stream),
                      "ncclAllReduce");
      rank.nccl.check(rank.nccl.ncclGroupSimulateEnd(&estimate), "ncclGroupSimulateEnd");
      if ((estimate.microseconds == 0) == (type == ncclFloat32)) continue;
      throw std::runtime_error(formatted("NCCL estimates {} us for {} bytes of {}-byte floats",
                                         estimate.microseconds, bytes, width));
    }
  }
  destroy(rank, comm);
}

// Where sends and receives may use LL, NCCL chooses it here for some peers and Simple for others.
void uneven_all_to_all(Rank& rank) {
  const Communicator comm = rank.connect();
  for (const bool uneven : {true, false, true}) rank.all_to_all(comm, rank.max_count, uneven);
  destroy(rank, comm);
}

// The ranks take turns at starting each operation late, so that the others' messages can arrive
// before their receives are posted.
void late_rank(Rank& rank) {
  const Communicator comm = rank.connect();
  int turn = 0;
  for (const std::size_t count : {kSmall, std::size_t{1}, rank.max_count, kSmall, 8 * kSmall}) {
    for (const auto operation :
         {&Rank::all_gather, &Rank::reduce_scatter, &Rank::broadcast_and_reduce}) {
      for (int repeat = 0; repeat < rank.job.ranks; ++repeat) {
        if (turn++ % rank.job.ranks == rank.number) std::this_thread::sleep_for(20ms);
        (rank.*operation)(comm, std::min(count, rank.max_count));
      }
    }
  }
  // No barrier comes before the destroy, so the other ranks may have closed their connections
  // before the last rank, which is the root of the reduce, has received from them.
  rank.broadcast_and_reduce(comm, kSmall);
  rank.destroy(comm);
}

// Splits a communicator, and destroys the parent before the children, which may be sharing the
// parent's connections.
void split(Rank& rank) {
  const Communicator parent = rank.connect();
  every_operation(rank, parent, kSmall);
  const int colour = rank.number % 2;
  ncclComm_t handle = nullptr;
  rank.nccl.check(rank.nccl.ncclCommSplit(parent.handle, colour, rank.number, &handle, nullptr),
                  "ncclCommSplit");
  std::vector<int> members = parent.members;
  std::erase_if(members, [&](int member) { return member % 2 != colour; });
  const Communicator child = rank.adopt(handle, members);
  every_operation(rank, child, rank.max_count);
  every_operation(rank, parent, rank.max_count);
  destroy(rank, parent);
  every_operation(rank, child, rank.max_count);
  destroy(rank, child);
}

// The last rank leaves the job, and the others shrink the communicator and carry on.
void shrink(Rank& rank) {
  const Communicator parent = rank.connect();
  every_operation(rank, parent, kSmall);
  rank.job.synchronize();
  std::vector<int> members = parent.members;
  int leaver = members.back();
  if (rank.number == leaver) return abort_comm(rank, parent);
  members.pop_back();
  ncclComm_t handle = nullptr;
  rank.nccl.check(rank.nccl.ncclCommShrink(parent.handle, &leaver, 1, &handle, nullptr, 0),
                  "ncclCommShrink");
  abort_comm(rank, parent);
  const Communicator child = rank.adopt(handle, members);
  every_operation(rank, child, rank.max_count);
  rank.destroy(child);
}

void communicators(Rank& rank) {
  const std::size_t count = std::min<std::size_t>(rank.max_count, 300'001);
  std::array comms{rank.connect(), rank.connect(), rank.connect()};
  for (const Communicator& comm : comms) every_operation(rank, comm, count);
  destroy(rank, comms[1]);
  comms[1] = rank.connect();
  for (const Communicator& comm : comms) {
    every_operation(rank, comm, count);
    destroy(rank, comm);
  }
  // Newer releases of NCCL unload the plugin once no communicator is left, so the next
  // communicator makes them load it again.
  const Communicator again = rank.connect();
  every_operation(rank, again, count);
  destroy(rank, again);
}

void abort_in_flight(Rank& rank) {
  const Communicator bystander = rank.connect();
  const Communicator comm = rank.connect();
  rank.all_reduce(bystander, kSmall);
  rank.all_reduce(comm, rank.max_count);
  // The last rank never starts the all-reduce and aborts last, so the other ranks abort with their
  // receives open.
  const bool joins = rank.number + 1 < rank.job.ranks;
  if (joins) {
    rank.start_all_reduce(comm, rank.max_count);
    std::this_thread::sleep_for(kTimeToPost);
    abort_comm(rank, comm);
  }
  rank.job.synchronize();
  if (!joins) abort_comm(rank, comm);
  rank.job.synchronize();

  for (const Communicator& survivor : {bystander, rank.connect()}) {
    every_operation(rank, survivor, rank.max_count);
    destroy(rank, survivor);
  }
}

// Kills rank 1 while an all-reduce is under way. The function returns only on rank 0.
Communicator kill_peer_in_all_reduce(Rank& rank) {
  if (rank.job.ranks != 2) throw std::runtime_error("killing a rank takes two ranks");
  Communicator comm = rank.connect();
  rank.all_reduce(comm, rank.max_count);
  rank.job.expected_to_die = 1;
  if (rank.number == 1) rank.start_all_reduce(comm, rank.max_count);
  rank.job.synchronize();
  if (rank.number == 1) {
    rank.wait(comm);
    throw std::runtime_error("the victim finished alone");
  }
  // Rank 1 gets time to grant its buffers and is then stopped, so that it dies while rank 0 is
  // writing to it.
  std::this_thread::sleep_for(kTimeToPost);
  kill(rank.job.pids[1], SIGSTOP);
  rank.start_all_reduce(comm, rank.max_count);
  std::this_thread::sleep_for(kTimeToPost);
  kill(rank.job.pids[1], SIGKILL);
  return comm;
}

void killed_rank(Rank& rank) {
  const Communicator comm = kill_peer_in_all_reduce(rank);
  if (const ncclResult_t error = rank.wait(comm); error != ncclRemoteError) {
    throw std::runtime_error(
        formatted("expected a remote error, and got: {}", rank.nccl.ncclGetErrorString(error)));
  }
  abort_comm(rank, comm);
}

// Kills rank 1 during an all-reduce, while rank 0 waits on its stream and never asks NCCL for
// errors. The wait cannot finish, so the scenario shows whether the plugin ends rank 0's process to
// prevent a hang.
void killed_rank_unwatched(Rank& rank) {
  kill_peer_in_all_reduce(rank);
  rank.cuda.cudaStreamSynchronize(rank.stream);
  throw std::runtime_error("the survivor finished alone");
}

// Rank 0 runs the command given by --interruption while an all-reduce is under way.
void interrupted(Rank& rank) {
  const Communicator comm = rank.connect();
  rank.all_reduce(comm, rank.max_count);
  rank.all_reduce(comm, rank.max_count, [&] {
    rank.job.synchronize();
    if (rank.number == 0 && std::system(rank.setup.interruption.c_str()) != 0) {
      throw std::runtime_error("this failed: " + rank.setup.interruption);
    }
  });
  every_operation(rank, comm, rank.max_count);
  destroy(rank, comm);
}

}  // namespace

void every_operation(Rank& rank, const Communicator& comm, std::size_t count) {
  rank.all_reduce(comm, count);
  rank.all_to_all(comm, count);
  rank.all_gather(comm, count);
  rank.reduce_scatter(comm, count);
  // The stand-in runtime emulates broadcast and reduce only for NCCL 2.22 and later.
  if (rank.nccl.version() >= 2'22'00) rank.broadcast_and_reduce(comm, count);
}

const std::map<std::string, void (*)(Rank&)>& scenarios() {
  static const std::map<std::string, void (*)(Rank&)> all{
      {"collectives", collectives},
      {"all-to-all", all_to_all},
      {"uneven-all-to-all", uneven_all_to_all},
      {"8-bit-floats", eight_bit_floats},
      {"late-rank", late_rank},
      {"split", split},
      {"shrink", shrink},
      {"gin", put_by_gin},
      {"rma", put_from_host},
      {"communicators", communicators},
      {"abort", abort_in_flight},
      {"interrupted", interrupted},
      {"soak", soak},
      {"steady", steady},
      {"killed-rank", killed_rank},
      {"killed-rank-unwatched", killed_rank_unwatched}};
  return all;
}

}  // namespace weft::checker
