// Files each exported event under its process, connection and transfer.
#include "tool/trace/recording.h"

#include <array>
#include <utility>

#include "common/error.h"
#include "common/format.h"
#include "common/text.h"
#include "tool/output/terminal.h"
#include "tool/trace/event_fields.h"
#include "tool/trace/export_file.h"
#include "tracing_impl/events.h"

namespace weft::tool::trace {
namespace {

class Reader {
 public:
  explicit Reader(const std::vector<std::string>& paths) : paths_(paths) {}

  // Reads the report at paths_[report]. The reports must be read in order.
  void read(std::size_t report) {
    report_ = report;
    recording_.captures.push_back(
        read_export(paths_[report], [&](const ExportedEvent& event) { take(event); }));
    // NCCL's ranges do not name their process, so those of a process that has no transfers are
    // dropped.
    for (auto& [nsight_process, ranges] : std::exchange(nccl_ranges_, {})) {
      if (const auto found = by_nsight_process_.find(nsight_process);
          found != by_nsight_process_.end())
        recording_.processes[found->second].nccl = ranges.finish();
    }
    by_nsight_process_.clear();
    by_own_name_.clear();
    std::ranges::stable_sort(failures_, {}, &std::pair<Nanos, Failure>::first);
    for (auto& [time, failure] : std::exchange(failures_, {}))
      recording_.failures.push_back(std::move(failure));
  }

  Recording finish() {
    identify_peers();
    name_processes(recording_.processes, names_);
    for (auto& [id, connection] : recording_.connections) {
      for (auto& [label, transfer] : connection.transfers) {
        for (Side* side : {&transfer.send, &transfer.recv})
          std::ranges::sort(side->parts, {}, [](const Part& part) { return part.time.start; });
      }
    }
    return std::move(recording_);
  }

 private:
  // What the events at one end of a connection call the process at the other end.
  struct PeerName {
    // The `peer` field of the latest event, which is parsed only when it changes.
    std::string escaped;
    std::optional<ProcessName> name;
  };

  void take(const ExportedEvent& event) {
    if (event.from_nccl) return nccl_ranges_[event.process()].add(event);
    // These two phases make up a good part of a report, and follow from the other events.
    if (event.name == weft::trace::Wire::name || event.name == weft::trace::WaitForGrant::name)
      return;
    fields_.parse(event.json);
    if (event.name == weft::trace::Error::name) {
      failures_.emplace_back(event.time.start, Failure{fields_.text("self"), fields_.text("peer"),
                                                       fields_.text("cause")});
    } else if (fields_.schema() == weft::trace::Transfer::schema ||
               fields_.schema() == weft::trace::Part::schema) {
      take_of_transfer(event);
    }
  }

  void take_of_transfer(const ExportedEvent& event) {
    // Puts are left out, because a put has no receive to be joined with.
    if (fields_.has("protocol") && fields_.text("protocol") == "rma") return;
    const bool sending = fields_.number<int>("sending") != 0;
    const auto id = fields_.number<std::uint64_t>("connection");
    Connection& connection = recording_.connections[id];
    End& end = sending ? connection.sender : connection.receiver;
    if (!end.report) {
      end.report = report_;
      end.process = own_process(event);
    } else if (*end.report != report_) {
      throw SetupError(
          Blame::usage,
          formatted("{} and {} both hold the same connection of {}", printable(paths_[*end.report]),
                    printable(paths_[report_]), names_[end.process].host_and_pid()),
          "give one report for each rank");
    }
    if (event.name == weft::trace::BackPressure::name) {
      end.back_pressure.push_back(event.time);
    } else if (event.name == weft::trace::Flush::name) {
      end.flushes.push_back(event.time);
    } else {
      take_of_message(event, connection, sending);
    }
    PeerName& peer = peer_names_[id][sending];
    if (peer.name && peer.escaped == fields_.escaped_text("peer")) return;
    peer.escaped = fields_.escaped_text("peer");
    const ProcessName name(fields_.text("peer"));
    if (!peer.name) peer.name = name;
    peer.name->complete_from(name);
  }

  void take_of_message(const ExportedEvent& event, Connection& connection, bool sending) {
    const bool whole =
        event.name == weft::trace::Send::name || event.name == weft::trace::Recv::name;
    const Label label{fields_.number<std::int32_t>("tag"),
                      fields_.number<std::int64_t>("sequence")};
    // The plugin numbers the messages of only the first 16 tags on a connection, and gives the
    // others a sequence of -1. Their sends cannot be joined to their receives, so they are only
    // counted.
    if (label.sequence < 0) {
      recording_.unlabelled += whole;
      return;
    }
    Transfer& transfer = connection.transfers[label];
    Side& side = sending ? transfer.send : transfer.recv;
    const auto bytes = fields_.number<std::uint64_t>("bytes");
    if (whole) {
      side.whole = event.time;
      side.finished &= event.finished;
      side.bytes = bytes;
    } else if (event.name == weft::trace::Abandon::name) {
      side.finished = false;
    } else if (fields_.has("rail")) {
      const auto rail = fields_.number<unsigned>("rail");
      side.parts.push_back(
          {event.time, rail, bytes, event.name == weft::trace::Eager::name, event.finished});
      auto& nics = (sending ? connection.sender : connection.receiver).nics;
      if (!nics.contains(rail)) nics[rail] = fields_.text("nic");
    }
  }

  std::size_t add_process(const ProcessName& name, std::optional<std::size_t> report) {
    names_.push_back(name);
    recording_.processes.push_back({.report = report});
    return names_.size() - 1;
  }

  // Returns the index of the process that emitted `event`, whose fields are in `fields_`.
  std::size_t own_process(const ExportedEvent& event) {
    const ProcessName name(fields_.text("self"));
    // A name that was cut before its pid is the same for every process of a node.
    const auto [known, added] = by_own_name_.try_emplace({event.process(), name.host_and_pid()});
    if (added) known->second = add_process(name, report_);
    names_[known->second].complete_from(name);
    by_nsight_process_.try_emplace(event.process(), known->second);
    return known->second;
  }

  // Gives a process to each end that no report recorded. Where both ends were recorded, each end's
  // name for its peer completes the name that the peer gives itself.
  void identify_peers() {
    std::map<std::string, std::size_t> by_name;
    for (std::size_t i = 0; i < names_.size(); ++i)
      by_name.try_emplace(names_[i].host_and_pid(), i);
    // The recorded ends come first, so that every name of a recorded process is known by the time
    // that the other ends are looked up.
    for (const bool recorded : {true, false}) {
      for (auto& [id, connection] : recording_.connections) {
        for (const bool sending : {true, false}) {
          End& peer = sending ? connection.receiver : connection.sender;
          const std::optional<ProcessName>& name = peer_names_[id][sending].name;
          if (!name || peer.report.has_value() != recorded) continue;
          const auto [known, added] = by_name.try_emplace(name->host_and_pid(), peer.process);
          if (!recorded) {
            if (added) known->second = add_process(*name, {});
            peer.process = known->second;
          }
          names_[peer.process].complete_from(*name);
        }
      }
    }
  }

  const std::vector<std::string>& paths_;
  Recording recording_;
  // The name of each process in recording_.processes.
  std::vector<ProcessName> names_;
  // For each connection, the receiver's name for its peer and then the sender's.
  std::map<std::uint64_t, std::array<PeerName, 2>> peer_names_;
  EventFields fields_;

  // The index of the report that is being read. The members below hold only what is in that report.
  std::size_t report_ = 0;
  std::map<std::pair<std::int64_t, std::string>, std::size_t> by_own_name_;
  std::map<std::int64_t, std::size_t> by_nsight_process_;
  std::map<std::int64_t, NcclRanges> nccl_ranges_;
  std::vector<std::pair<Nanos, Failure>> failures_;
};

}  // namespace

std::vector<TransferRef> Recording::transfers() const {
  std::vector<TransferRef> all;
  for (const auto& [id, connection] : connections) {
    for (const auto& [label, transfer] : connection.transfers) {
      if (transfer.send.whole || transfer.recv.whole) all.push_back({&connection, &transfer});
    }
  }
  return all;
}

Recording read_reports(const std::vector<std::string>& paths) {
  Reader reader(paths);
  for (std::size_t report = 0; report < paths.size(); ++report) {
    output::show_progress(formatted("Reading report {} of {}", report + 1, paths.size()));
    try {
      reader.read(report);
    } catch (const DamagedEvent& error) {
      throw SetupError(Blame::usage,
                       formatted("{} has an event that is damaged or not Weft's ({})",
                                 printable(paths[report]), error.what()),
                       "export it again");
    }
  }
  return reader.finish();
}

}  // namespace weft::tool::trace
