// The collectives that one process asked NCCL for, as NCCL's own NVTX ranges show them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tool/trace/export_file.h"

namespace weft::tool::trace {

// One call that enqueues communication, or all such calls between ncclGroupStart and ncclGroupEnd.
struct NcclCall {
  // The name of the function, such as "ncclAllReduce".
  std::string name;
  // When the call began, on the clock of its report. For a group, this is when ncclGroupEnd began,
  // because NCCL starts nothing earlier. The transfers can come long after the call has returned.
  Nanos time = 0;
  // NCCL's "message size", which it gives from release 2.16.
  std::optional<std::uint64_t> bytes;
  // The id that all ranks of the communicator share, which NCCL gives from release 2.25.
  std::optional<std::uint64_t> communicator;
  // The call's position among the collectives of its communicator, which is the same on every rank.
  // Empty for sends and receives, and if the capture may have missed earlier calls.
  std::optional<std::uint64_t> number;

  bool same_work(const NcclCall& other) const {
    return name == other.name && bytes == other.bytes && communicator == other.communicator;
  }
};

struct NcclCalls {
  // The calls in the order in which they were made.
  std::vector<NcclCall> calls;
  // The number of communicators whose creation was recorded.
  unsigned communicators_created = 0;
  // The process's rank in the largest communicator that it created, and that communicator's size.
  std::optional<unsigned> rank;
  unsigned ranks = 0;
};

// Collects the NCCL ranges of one process, which may come in any order.
class NcclRanges {
 public:
  void add(const ExportedEvent& event);
  // Returns the calls that the ranges show. Call this once, after every add().
  NcclCalls finish();

 private:
  struct Range {
    NcclCall call;
    Nanos end;
    std::int64_t thread;
  };

  // Sets the `number` of each call in `ranges_`, which must be in order.
  void number_calls();

  std::vector<Range> ranges_;
  // When each communicator's creation began. The key is empty where NCCL gives no id.
  std::map<std::optional<std::uint64_t>, Nanos> created_;
  NcclCalls result_;
};

}  // namespace weft::tool::trace
