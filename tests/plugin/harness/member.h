// One rank of a one-sided team, which calls the plugin as NCCL does. A function that returns no
// Result fails the test if the plugin gives an error.
#pragma once

#include "plugin/harness/session.h"
#include "tool/loader/one_sided.h"

namespace weft::test {

using loader::OneSided;
using loader::Place;
using loader::Signal;
using loader::Window;

struct Roster;  // Memory that the ranks share, for exchanging handles and for barriers.

class Member {
 public:
  Member(Roster& roster, int rank, int version);
  Member(const Member&) = delete;
  ~Member() { close(); }

  OneSided& rma() const { return *rma_; }
  int ranks() const;

  // Registers a window. Every rank of the team must call this function.
  Window* share(Bytes bytes, std::uint64_t flags = 0, int type = abi::kPtrHost);
  Window* share_signals(Bytes bytes, int type = abi::kPtrHost) {
    return share(bytes, abi::kMemoryForceStrongOrder, type);
  }
  Request* put(Place from, Place to, std::size_t size, int rank, std::optional<Signal> signal = {});
  bool done(Request* request);
  void wait(Request* request, Where where = Where::current());
  // await waits until `holds` is true, and meet is a barrier among all the team's ranks. Both keep
  // calling the plugin's progress function as they wait.
  void await(const char* what, const std::function<bool()>& holds, Where where = Where::current());
  void meet(Where where = Where::current());

  // Deregisters every window and leaves the team. Call close before the windows' memory is freed.
  void close();

 private:
  Roster& roster_;
  Session net_;
  std::unique_ptr<OneSided> rma_;
  std::vector<Window*> windows_;
  int meetings_ = 0;
};

// Reads the 64-bit signal with this index from a window in host memory.
std::uint64_t word_at(Bytes signals, std::size_t index);

// Runs `role` in each of `ranks` processes, once they have formed a team.
void run_group(const Job& job, int ranks, const std::function<void(Rank&, Member&)>& role,
               int version = abi::kNewestRma);

}  // namespace weft::test
