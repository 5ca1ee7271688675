// What a process has gathered in one round of an inquiry, and the rules that turn it into findings.
// Each rule compares the process with its neighbours only, so no process needs the whole job's
// state.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "diagnosis/messages.h"

namespace weft::diagnosis {

// A process with which this one has exchanged, or has tried to exchange, messages in this round.
struct Neighbour {
  bool was_told = false;                       // True once we have sent it our status.
  std::optional<Status> status;                // Its latest. Empty if it has not answered.
  std::map<std::uint64_t, History> histories;  // By communicator.
};

// A neighbour's part in one of this process's communicators.
struct Fellow {
  const Status& status;
  const Position& position;
  const History* history;  // Null if none has come.
  bool on_this_host;
};

struct Evidence {
  // The neighbours whose count of collectives in this communicator can be compared with ours.
  std::vector<Fellow> fellows(const Position& ours) const;
  const Contact* contact(ProcessId id) const;

  Time now;
  const Observation& own;
  const std::map<ProcessId, Neighbour>& neighbours;
  std::span<const Link> links;
  BestLink best_link;
  // Gives this process's latest collectives in a communicator, up to the one with this number.
  std::function<History(std::uint64_t communicator, std::uint64_t last)> history;
};

void find_stalls(const Evidence& evidence, std::vector<Finding>& findings);
void find_slowness(const Evidence& evidence, std::vector<Finding>& findings);

BestLink best_of(std::span<const Link> links);

}  // namespace weft::diagnosis
