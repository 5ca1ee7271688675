// Reads what `weft stats --json` has printed on several hosts back into one report.
#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <tuple>

#include "common/quantity.h"
#include "common/text.h"
#include "tool/stats/names.h"
#include "tool/stats/report.h"

namespace weft::tool::stats {
namespace {

// Thrown with the reason why a file is not what `weft stats --json` prints.
struct BadDocument : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A value in a JSON document. Each accessor throws BadDocument, with the value's path as jq would
// write it, if the value has another type or is out of range.
class Field {
 public:
  Field(const nlohmann::json& value, std::string path) : value_(&value), path_(std::move(path)) {}

  bool null() const { return value_->is_null(); }

  Field operator[](const char* key) const {
    require(value_->is_object(), "an object");
    const auto found = value_->find(key);
    if (found == value_->end()) throw BadDocument(formatted("{}.{} is missing", path_, key));
    return {*found, formatted("{}.{}", path_, key)};
  }

  std::vector<Field> items(std::size_t most = SIZE_MAX) const {
    require(value_->is_array(), "a list");
    if (value_->size() > most) refuse(formatted("a list of at most {} items", most));
    std::vector<Field> fields;
    for (const nlohmann::json& item : *value_)
      fields.emplace_back(item, formatted("{}[{}]", path_, fields.size()));
    return fields;
  }

  std::string text() const {
    require(value_->is_string(), "text");
    return printable(value_->get_ref<const std::string&>());
  }
  std::string text_or_empty() const { return null() ? "" : text(); }

  bool flag() const {
    require(value_->is_boolean(), "true or false");
    return value_->get<bool>();
  }

  template <class Number = std::uint64_t>
  Number whole(Number most = std::numeric_limits<Number>::max()) const {
    if (!value_->is_number_unsigned() || std::cmp_greater(value_->get<std::uint64_t>(), most))
      refuse(formatted("a whole number from 0 to {}", most));
    return value_->get<Number>();
  }

  // Converts a time in seconds to a count of ticks.
  template <class Number>
  Number ticks(double per_second) const {
    const double count = value_->is_number() ? std::round(value_->get<double>() * per_second) : -1;
    require(count >= 0 && count < std::exp2(std::numeric_limits<Number>::digits),
            "a time in seconds");
    return static_cast<Number>(count);
  }

  std::uint64_t id() const {
    const std::string digits = text();
    const char* const end = digits.data() + digits.size();
    std::uint64_t number = 0;
    require(digits.starts_with("0x"), "an id such as 0x1f");
    const auto [stop, error] = std::from_chars(digits.data() + 2, end, number, 16);
    require(stop == end && error == std::errc(), "an id such as 0x1f");
    return number;
  }

  template <class Enum>
  Enum one_of(const auto& names) const {
    const auto found = std::find(names.begin(), names.end(), text());
    if (found == names.end()) refuse("one of " + joined(names, ", "));
    return static_cast<Enum>(found - names.begin());
  }

 private:
  [[noreturn]] void refuse(std::string_view expected) const {
    throw BadDocument(formatted("{} is not {}", path_.empty() ? "the document" : path_, expected));
  }
  void require(bool holds, const char* expected) const {
    if (!holds) refuse(expected);
  }

  const nlohmann::json* value_;
  std::string path_;
};

ProcessName parse_name(const Field& address, const Field& rank, const Field& id) {
  const std::string text = address.text_or_empty();
  ProcessName name{.id = ProcessId{id.null() ? 0 : id.id()},
                   .host = {text},
                   .rank = rank.null() ? ProcessName::kNoRank : rank.whole<std::int32_t>()};
  const std::size_t colon = text.rfind(':');
  if (colon == std::string::npos) return name;
  if (const auto pid = parse_count(text.substr(colon + 1)); pid && *pid > 0 && *pid <= UINT32_MAX) {
    name.host = {text.substr(0, colon)};
    name.pid = static_cast<std::uint32_t>(*pid);
  }
  return name;
}

Traffic parse_traffic(const Field& object) {
  Traffic traffic;
  for (const TrafficCounter& counter : kTrafficCounters)
    traffic.*counter.field = object[counter.name].whole();
  const Field latency = object["send_latency"];
  traffic.latency_ns = latency["sum_s"].ticks<std::uint64_t>(1e9);
  for (std::size_t i = 0; const Field& bucket : latency["buckets"].items(kBuckets))
    traffic.latencies[i++] = bucket.whole();
  return traffic;
}

EfaReading parse_efa(const Field& object) {
  EfaReading reading{.answered = object["answered"].flag()};
  for (std::size_t i = 0; i < kEfaCounters.size(); ++i) {
    if (const Field value = object[kEfaCounters[i].name]; !value.null())
      reading.values[i] = value.whole();
  }
  return reading;
}

Pending parse_pending(const Field& object) {
  Pending one{.peer = parse_name(object["peer"], object["peer_rank"], object["peer_id"]),
              .connection = object["connection"].whole<std::uint32_t>(),
              .stalled_ms = object["stalled_s"].ticks<std::uint32_t>(1e3),
              .bytes = object["bytes"].whole<std::uint32_t>(),
              .work = object["operation"].one_of<Work>(kWorkNames),
              .awaited = object["waits_for"].one_of<Awaited>(kAwaitedNames),
              .peer_silent = object["peer_silent"].flag()};
  for (const Field& rail : object["rails"].items())
    one.rails |= rail_bit(rail.whole(kMaxRails - 1));
  return one;
}

// Also adds the counters of the device's EFA NICs to `process`.
Device parse_device(const Field& object, ProcessReport& process) {
  Device device{.totals = {.name = {object["name"].text()},
                           .registered_bytes = object["registered_bytes"].whole(),
                           .registered_buffers = object["registered_buffers"].whole(),
                           .pending_omitted = object["pending_omitted"].whole(),
                           .stuck = object["stuck"].flag()}};
  Failover& failover = device.failover;
  failover.failed_connections = object["failed_connections"].whole<std::uint32_t>();
  for (const Field& rail : object["rails"].items(kMaxRails)) {
    const RailMask bit = rail_bit(device.rails.size());
    const auto state = rail["state"].one_of<RailState>(kRailStateNames);
    if (state == RailState::out) failover.down |= bit;
    if (state == RailState::slow) failover.slow |= bit;
    if (rail["standby"].flag()) failover.standby |= bit;
    device.rails.push_back({{rail["name"].text()}, parse_traffic(rail)});
    if (!rail["efa"].null()) process.nics[device.rails.back().name.text()] = parse_efa(rail["efa"]);
  }
  for (const Field& peer : object["peers"].items()) {
    device.peers.push_back(
        {parse_name(peer["name"], peer["rank"], peer["id"]), parse_traffic(peer)});
    device.peers.back().traffic.receiver_wait_ns =
        peer["receiver_wait_s"].ticks<std::uint64_t>(1e9);
  }
  for (const Field& one : object["pending"].items()) device.pending.push_back(parse_pending(one));
  return device;
}

ProcessReport parse_process(const Field& object) {
  ProcessReport process;
  process.host = object["host"].text();
  process.pid = object["pid"].whole<pid_t>();
  process.command = object["command"].text();
  process.identity = {parse_name(object["name"], object["rank"], object["id"]),
                      {object["job"].text_or_empty()},
                      {object["version"].text_or_empty()}};
  process.problem = object["problem"].text_or_empty();
  if (!process.problem.empty()) return process;
  Snapshot snapshot{process.identity};
  for (const Field& one : object["communicators"].items()) {
    snapshot.communicators.push_back(
        {.id = one["id"].id(),
         .collectives = one["collectives"].whole(),
         .rank = one["rank"].whole<std::int32_t>(),
         .ranks = one["ranks"].null() ? 0 : one["ranks"].whole<std::int32_t>()});
  }
  for (const Field& device : object["devices"].items())
    snapshot.devices.push_back(parse_device(device, process));
  process.snapshot = std::move(snapshot);
  return process;
}

void add_document(const Field& document, Report& report) {
  for (const Field& process : document["processes"].items())
    report.processes.push_back(parse_process(process));
  for (const Field& host : document["hosts"].items()) {
    Unseen& unseen = report.hosts[host["name"].text()];
    unseen.proc_hides_others |= host["proc_hides_others"].flag();
    for (const Field& field : host["unreadable_pids"].items()) {
      const auto pid = field.whole<pid_t>();
      if (std::ranges::count(unseen.pids, pid) == 0) unseen.pids.push_back(pid);
    }
  }
}

// A stream may hold several documents, one after another, as the output of a loop over hosts does.
void add_documents(std::istream& stream, Report& report) {
  const auto at_end = [&] {
    return (stream >> std::ws).peek() == std::istream::traits_type::eof();
  };
  if (at_end()) throw BadDocument("it is empty");
  while (!at_end()) {
    nlohmann::json document;
    try {
      stream >> document;
    } catch (const nlohmann::json::exception& error) {
      // The library's message begins with its own code in brackets, and ends with the bad input.
      constexpr std::size_t kLongestMessage = 160;
      const std::string_view message = error.what();
      throw BadDocument(printable(message.substr(message.find(' ') + 1, kLongestMessage)));
    }
    add_document({document, ""}, report);
  }
}

void add_file(const std::string& path, Report& report) try {
  if (path == "-") return add_documents(std::cin, report);
  std::error_code ignored;
  const bool folder = std::filesystem::is_directory(path, ignored);
  std::ifstream file(path);
  if (folder || !file) {
    const char* const cause = std::strerror(folder ? EISDIR : errno);
    throw std::runtime_error(
        formatted("cannot read {}: {}. Remedy: name files that `weft stats --json` has written",
                  printable(path), cause));
  }
  add_documents(file, report);
} catch (const BadDocument& error) {
  throw std::runtime_error(
      formatted("{} is not the output of `weft stats --json`: {}. Remedy: write it again with this "
                "release of weft, and keep standard error, other hosts' lines and a launcher's "
                "labels, as from `srun -l`, out of it",
                path == "-" ? "standard input" : printable(path), error.what()));
}

}  // namespace

Report merge_files(const std::vector<std::string>& paths) {
  Report report;
  for (const std::string& path : paths) add_file(path, report);
  // A process that appears more than once keeps its last entry. Host and PID identify a process
  // only if its id is unknown, because containers can share both.
  std::set<std::tuple<ProcessId, std::string, pid_t>> seen;
  std::vector<ProcessReport> distinct;
  for (auto one = report.processes.rbegin(); one != report.processes.rend(); ++one) {
    const ProcessId id = one->identity.process.id;
    const bool known = id != ProcessId{};
    if (seen.emplace(id, known ? "" : one->host, known ? 0 : one->pid).second)
      distinct.push_back(std::move(*one));
  }
  report.processes.assign(std::make_move_iterator(distinct.rbegin()),
                          std::make_move_iterator(distinct.rend()));
  report.sort();
  return report;
}

}  // namespace weft::tool::stats
