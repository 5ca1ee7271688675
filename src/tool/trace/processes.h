// The processes of a job, and the names that the events give them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tool/trace/nccl_calls.h"

namespace weft::tool::trace {

// A process's name, which events give as "host:pid" or as "host:pid (rank 5)".
struct ProcessName {
  explicit ProcessName(std::string_view text);

  // Adds what `other`, another name for the same process, knows and this name lacks: the rank, or
  // more of the host's name.
  void complete_from(const ProcessName& other);
  // Returns the name without its rank.
  std::string host_and_pid() const;

  std::string host;
  // Empty if the name has no pid, as when it was cut to fit its field.
  std::string pid;
  std::optional<unsigned> rank;
};

struct Process {
  // The fullest name that any event gave the process.
  std::string name;
  // The name of the process's node. Processes are on one node if they have the same `host`.
  std::string host;
  // The rank in the process's name, or else the one that NCCL's ranges give.
  std::optional<unsigned> rank;
  // The index of the report that recorded the process. Empty if only its peers name it.
  std::optional<std::size_t> report;
  NcclCalls nccl;

  // Returns the name with the rank if that is known, for a sentence.
  std::string label() const;
  // Returns a name such as "rank 5 (node1)" for a table, or `name` if the rank is unknown.
  std::string short_label() const;
};

// Sets `name`, `host` and `rank` of each process. `names` has one entry for each process.
void name_processes(std::vector<Process>& processes, const std::vector<ProcessName>& names);

}  // namespace weft::tool::trace
