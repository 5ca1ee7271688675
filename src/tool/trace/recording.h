// Weft's transfers as Nsight Systems exported them, with each send joined to its receive.
#pragma once

#include <compare>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tool/trace/export_file.h"
#include "tool/trace/processes.h"

namespace weft::tool::trace {

// Something unfinished counts as stuck only after 100 ms, because even the capture of a healthy job
// may end while younger transfers are in flight.
inline constexpr Nanos kStuck = 100'000'000;

// Identifies a transfer within its connection. `sequence` counts the connection's messages with
// that tag from 0, so a send and its receive have the same label.
struct Label {
  std::int32_t tag;
  std::int64_t sequence;
  auto operator<=>(const Label&) const = default;
};

// One stripe or eager packet of a transfer. At the receiver, `time` is the instant of its arrival.
struct Part {
  Interval time;
  unsigned rail;
  std::uint64_t bytes;
  bool eager;
  bool finished;
};

// What the sender or the receiver recorded of one transfer. The times are on the clock of that
// end's report, until align_clocks() moves the receiver's onto the sender's clock.
struct Side {
  // The interval from NCCL's first call of isend or irecv until the transfer ended. Empty if this
  // end has no report, or if its capture missed the start of the transfer.
  std::optional<Interval> whole;
  bool finished = true;
  // The size of a send, or the capacity of a receive.
  std::uint64_t bytes = 0;
  // The parts in the order in which they started.
  std::vector<Part> parts;
};

struct Transfer {
  Side send, recv;

  // Returns the size of the message, which without the send is what has been seen to arrive.
  std::uint64_t bytes() const {
    if (send.whole) return send.bytes;
    std::uint64_t arrived = 0;
    for (const Part& part : recv.parts) arrived += part.bytes;
    return arrived;
  }
};

// The sending or the receiving end of a connection.
struct End {
  // The index of the report that recorded this end. Empty if no report did.
  std::optional<std::size_t> report;
  // The index of this end's process in Recording::processes.
  std::size_t process = 0;
  // The name of this end's NIC on each rail.
  std::map<unsigned, std::string> nics;
  std::vector<Interval> back_pressure, flushes;
};

struct Connection {
  End sender, receiver;
  std::map<Label, Transfer> transfers;
};

struct TransferRef {
  const Connection* connection;
  const Transfer* transfer;
};

// An error that the plugin reported. `rank` and `peer` are empty if it did not concern a
// connection.
struct Failure {
  std::string rank, peer, cause;
};

struct Recording {
  // The time span of each report, in the order of the command line.
  std::vector<Capture> captures;
  std::vector<Process> processes;
  std::map<std::uint64_t, Connection> connections;
  std::vector<Failure> failures;
  // The number of sends and receives that were left out because the plugin gave them no sequence
  // number, which happens beyond the first 16 tags on a connection.
  std::uint64_t unlabelled = 0;

  // Returns every transfer whose send or receive was recorded, a connection at a time.
  std::vector<TransferRef> transfers() const;
};

// Reads the SQLite exports at `paths`. Throws a SetupError that names the file if one cannot be
// used.
Recording read_reports(const std::vector<std::string>& paths);

}  // namespace weft::tool::trace
