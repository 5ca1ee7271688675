// Parses the fields of exported events, and files each event under its connection and transfer.
#include "tool/trace/recording.h"

#include <nlohmann/json.hpp>

#include "common/error.h"
#include "common/format.h"
#include "common/text.h"
#include "tool/output/terminal.h"
#include "tool/trace/export_file.h"
#include "tracing_impl/events.h"

namespace weft::tool::trace {
namespace {

using Json = nlohmann::json;

// Returns a text field up to its first NUL, because Nsight exports the zeros that pad the field.
std::string text_of(const Json& fields, const char* name) {
  return printable(fields.at(name).get_ref<const std::string&>().c_str());
}

class Reader {
 public:
  Reader(Recording& recording, const std::vector<std::string>& paths, std::size_t report)
      : recording_(recording), paths_(paths), report_(report) {}

  void take(const ExportedEvent& event) {
    const Json document = Json::parse(event.json);
    if (event.name == weft::trace::Error::name) {
      const Json& fields = document.at(weft::trace::Failure::schema);
      recording_.failures.push_back(
          {text_of(fields, "self"), text_of(fields, "peer"), text_of(fields, "cause")});
    } else if (document.contains(weft::trace::Transfer::schema)) {
      take_of_transfer(event, document.at(weft::trace::Transfer::schema));
    } else if (document.contains(weft::trace::Part::schema)) {
      take_of_transfer(event, document.at(weft::trace::Part::schema));
    }
  }

 private:
  void take_of_transfer(const ExportedEvent& event, const Json& fields) {
    if (fields.contains("protocol") && text_of(fields, "protocol") == "rma")
      // Puts are left out, because a put has no receive to be joined with.
      return;
    const bool sending = fields.at("sending").get<int>() != 0;
    Connection& connection = recording_.connections[fields.at("connection").get<std::uint64_t>()];
    End& end = sending ? connection.sender : connection.receiver;
    if (!end.report) {
      end.report = report_;
      end.name = text_of(fields, "self");
      (sending ? connection.receiver : connection.sender).name = text_of(fields, "peer");
    } else if (*end.report != report_) {
      throw SetupError(
          Blame::usage,
          formatted("{} and {} both hold the same connection of {}", printable(paths_[*end.report]),
                    printable(paths_[report_]), end.name),
          "give one report for each rank");
    }
    if (event.name == weft::trace::BackPressure::name)
      return end.back_pressure.push_back(event.time);
    if (event.name == weft::trace::Flush::name) return end.flushes.push_back(event.time);

    const bool whole =
        event.name == weft::trace::Send::name || event.name == weft::trace::Recv::name;
    const Label label{fields.at("tag").get<std::int32_t>(),
                      fields.at("sequence").get<std::int64_t>()};
    // The plugin numbers the messages of only the first 16 tags on a connection, and gives the
    // others a sequence of -1. Their sends cannot be joined to their receives, so they are only
    // counted.
    if (label.sequence < 0) {
      recording_.unlabelled += whole;
      return;
    }
    Transfer& transfer = connection.transfers[label];
    Side& side = sending ? transfer.send : transfer.recv;
    const auto bytes = fields.at("bytes").get<std::uint64_t>();
    if (whole) {
      side.whole = event.time;
      side.finished &= event.finished;
      side.bytes = bytes;
    } else if (event.name == weft::trace::Abandon::name) {
      side.finished = false;
    } else if (fields.contains("rail")) {
      const auto rail = fields.at("rail").get<unsigned>();
      side.parts.push_back(
          {event.time, rail, bytes, event.name == weft::trace::Eager::name, event.finished});
      if (!end.nics.contains(rail)) end.nics[rail] = text_of(fields, "nic");
    }
  }

  Recording& recording_;
  const std::vector<std::string>& paths_;
  const std::size_t report_;
};

}  // namespace

Recording read_reports(const std::vector<std::string>& paths) {
  Recording recording;
  for (std::size_t report = 0; report < paths.size(); ++report) {
    output::show_progress(formatted("Reading report {} of {}", report + 1, paths.size()));
    Reader reader(recording, paths, report);
    try {
      recording.captures.push_back(
          read_export(paths[report], [&](const ExportedEvent& event) { reader.take(event); }));
    } catch (const Json::exception& error) {
      throw SetupError(Blame::usage,
                       formatted("{} has an event that is damaged or not Weft's ({})",
                                 printable(paths[report]), printable(error.what())),
                       "export it again");
    }
  }
  return recording;
}

}  // namespace weft::tool::trace
