// Joins Weft's transfers to the calls of NCCL that caused them.
#pragma once

#include <optional>
#include <vector>

#include "tool/trace/recording.h"

namespace weft::tool::trace {

// What one process did in one collective. The times are on the clock of the process's own report.
struct Member {
  // When the process made its call, first called irecv, and first called isend.
  std::optional<Nanos> called, first_recv, first_send;
  // When the process's last transfer ended. Empty if it had none.
  std::optional<Nanos> end;
};

// One collective and its transfers. Where the transfers of successive calls cannot be told apart,
// it stands for all of those calls.
struct JoinedCollective {
  // The calls, as one of the ranks made them. There is at least one.
  std::vector<NcclCall> calls;
  // The recorded processes that took part, by their index in Recording::processes.
  std::map<std::size_t, Member> members;
  // The transfers, which point into the recording. There is at least one.
  std::vector<TransferRef> transfers;
};

// Returns the collectives that crossed the network. Call this before align_clocks(), because it
// compares each process's transfers with its calls on that process's own clock.
std::vector<JoinedCollective> join_collectives(const Recording& recording);

}  // namespace weft::tool::trace
