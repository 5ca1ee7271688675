// Weft's transfers as Nsight Systems exported them, with each send joined to its receive.
#pragma once

#include <compare>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tool/trace/export_file.h"

namespace weft::tool::trace {

// Within a connection, both ends know a transfer by this.
struct Label {
  std::int32_t tag;
  std::int64_t sequence;
  auto operator<=>(const Label&) const = default;
};

// A stripe or an eager packet, or at the receiver the instant of its arrival.
struct Part {
  Interval time;
  unsigned rail;
  std::uint64_t bytes;
  bool eager;
  bool finished;
};

// One end's view of a transfer, on its report's clock.
struct Side {
  std::optional<Interval> whole;  // Missing if the report began part-way through it.
  bool finished = true;
  std::uint64_t bytes = 0;  // For a receive, its capacity.
  std::vector<Part> parts;
};

struct Transfer {
  Side send, recv;
};

struct End {
  std::optional<std::size_t> report;  // Missing if none has this end.
  std::string name;
  std::map<unsigned, std::string> nics;
  std::vector<Interval> back_pressure, flushes;
};

struct Connection {
  End sender, receiver;
  std::map<Label, Transfer> transfers;
};

struct Failure {
  std::string rank, peer, cause;  // The first two may be empty.
};

struct Recording {
  std::vector<Capture> captures;  // By report.
  std::map<std::uint64_t, Connection> connections;
  std::vector<Failure> failures;
  std::uint64_t unlabelled = 0;  // Sends and receives of connections with too many tags.
};

// Throws SetupError, naming the file.
Recording read_reports(const std::vector<std::string>& paths);

}  // namespace weft::tool::trace
