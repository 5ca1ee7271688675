// Reads Weft's and NCCL's NVTX events from the SQLite database that `nsys export` writes.
#include "tool/trace/export_file.h"

#include <sqlite3.h>

#include <filesystem>
#include <memory>
#include <tuple>
#include <vector>

#include "common/error.h"
#include "common/format.h"
#include "common/text.h"

namespace weft::tool::trace {
namespace {

constexpr const char* kExport =
    "run `nsys export --type sqlite --include-json true REPORT.nsys-rep`, and give its output";
constexpr const char* kRecord =
    "configure Weft --with-nvtx, check in NCCL's log that it is used, and run `nsys profile "
    "--trace nvtx`";

// Selects the marks and ranges of Weft's NVTX domain, and the push/pop ranges of NCCL's. Event
// types 34, 59, 60 and 75 are marks, push/pop ranges, start/end ranges and the creation of a
// domain. The bits of globalTid above the lowest 24 identify the process. The rows are not sorted,
// because SQLite would copy the text of every event to do that.
constexpr const char* kEvents = R"(
  SELECT s.value, e.start, coalesce(e.end, e.start), e.jsonText, e.text, e.globalTid, e.eventType,
         (SELECT max(duration) FROM ANALYSIS_DETAILS),
         (SELECT max(utcEpochNs) FROM TARGET_INFO_SESSION_START_TIME)
  FROM NVTX_EVENTS e LEFT JOIN StringIds s ON s.id = e.textId
  WHERE e.eventType IN (34, 59, 60) AND (e.globalTid >> 24, e.domainId, e.eventType = 59) IN
    (SELECT globalTid >> 24, domainId, text = 'NCCL' FROM NVTX_EVENTS
     WHERE eventType = 75 AND text IN ('weft', 'NCCL')))";
constexpr std::int64_t kPushPopRange = 59;

// The result of the query kEvents on one export, read a row at a time.
class Rows {
 public:
  explicit Rows(const std::string& path) : path_(path) {
    std::error_code error;
    if (!std::filesystem::is_regular_file(path, error)) {
      refuse(error ? formatted("cannot be read ({})", error.message()) : "is not a plain file",
             kExport);
    }
    sqlite3* database = nullptr;
    // The path is made absolute so that SQLite cannot take it for a special name, such as
    // ":memory:".
    const int opened = sqlite3_open_v2(std::filesystem::absolute(path).c_str(), &database,
                                       SQLITE_OPEN_READONLY | SQLITE_OPEN_NOMUTEX, nullptr);
    database_.reset(database);
    check(opened);
    const auto has = [&](const char* table) {
      const int result = sqlite3_table_column_metadata(database, nullptr, table, nullptr, nullptr,
                                                       nullptr, nullptr, nullptr, nullptr);
      if (result != SQLITE_ERROR) check(result);
      return result == SQLITE_OK;
    };
    if (!has("StringIds")) refuse("is not an export of Nsight Systems", kExport);
    if (!has("NVTX_EVENTS")) refuse("has no NVTX events", kRecord);
    sqlite3_stmt* statement = nullptr;
    check(sqlite3_prepare_v2(database, kEvents, -1, &statement, nullptr));
    statement_.reset(statement);
  }

  bool next() {
    const int result = sqlite3_step(statement_.get());
    if (result != SQLITE_ROW && result != SQLITE_DONE) check(result);
    return result == SQLITE_ROW;
  }
  std::int64_t number(int column) const { return sqlite3_column_int64(statement_.get(), column); }
  std::string_view text(int column) const {
    const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement_.get(), column));
    if (!text) return {};
    return {text, static_cast<std::size_t>(sqlite3_column_bytes(statement_.get(), column))};
  }

  [[noreturn]] void refuse(std::string_view cause, const char* remedy) const {
    throw SetupError(Blame::usage, formatted("{} {}", printable(path_), cause), remedy);
  }

 private:
  void check(int result) const {
    if (result == SQLITE_OK) return;
    refuse(formatted("cannot be read as an export of Nsight Systems ({})",
                     printable(sqlite3_errmsg(database_.get()))),
           kExport);
  }

  const std::string& path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_{nullptr, sqlite3_close};
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_{nullptr, sqlite3_finalize};
};

// CUDA 12's NVTX has no structured payloads, so a plugin that was built with it follows each event
// with a nameless mark on the same thread, whose text is the event's fields. This class holds such
// events and marks until the whole export has been read, and then pairs them.
class SeparateFields {
 public:
  // Takes an event that has no fields, or a nameless mark.
  void add(const ExportedEvent& event) {
    const bool named = !event.name.empty();
    held_.push_back({event.thread, event.time, event.finished, named,
                     std::string(named ? event.name : event.json)});
  }

  // Calls `visit` for each event whose fields were found, and returns the number of those events.
  std::size_t visit_pairs(const std::function<void(const ExportedEvent&)>& visit) {
    std::ranges::stable_sort(
        held_, {}, [](const Held& one) { return std::tuple(one.thread, one.time.start); });
    std::size_t pairs = 0;
    for (std::size_t i = 1; i < held_.size(); ++i) {
      const Held &event = held_[i - 1], &mark = held_[i];
      if (!event.named || mark.named || mark.text.empty() || event.thread != mark.thread) continue;
      ++pairs;
      visit({.name = event.text,
             .time = event.time,
             .finished = event.finished,
             .from_nccl = false,
             .thread = event.thread,
             .json = mark.text});
    }
    return pairs;
  }

 private:
  struct Held {
    std::int64_t thread;
    Interval time;
    bool finished, named;
    // The name of an event, or the text of a nameless mark.
    std::string text;
  };
  std::vector<Held> held_;
};

}  // namespace

Capture read_export(const std::string& path,
                    const std::function<void(const ExportedEvent&)>& visit) {
  // Times beyond this limit of 12 years are refused, so that the sum of a few times cannot
  // overflow.
  constexpr Nanos kLongest = INT64_MAX / 24;
  Rows rows(path);
  Capture capture{};
  std::size_t seen = 0, visited = 0;
  SeparateFields separate;
  while (rows.next()) {
    capture = {.duration = rows.number(7), .utc = rows.number(8)};
    const Interval time{rows.number(1), rows.number(2)};
    for (const Nanos instant : {time.start, time.end, capture.duration, capture.utc / 8}) {
      if (instant > kLongest || instant < -kLongest) rows.refuse("has an impossible time", kExport);
    }
    // If a range was still open when the capture stopped, Nsight Systems gives it an end that lies
    // after the capture and comes from another clock. Such a range is cut off at the end of the
    // capture, and is marked as unfinished.
    ExportedEvent event{.name = rows.text(0),
                        .time = {time.start, std::min(time.end, capture.duration)},
                        .finished = time.end < capture.duration,
                        .from_nccl = rows.number(6) == kPushPopRange,
                        .thread = rows.number(5),
                        .json = rows.text(3)};
    if (event.from_nccl) {
      if (event.name.empty()) event.name = rows.text(4);
      visit(event);
      continue;
    }
    if (event.json.empty()) event.json = rows.text(4);
    seen += !event.name.empty();
    if (event.name.empty() || event.json.empty()) {
      separate.add(event);
    } else {
      ++visited;
      visit(event);
    }
  }
  visited += separate.visit_pairs(visit);
  if (seen == 0) rows.refuse("has no events of Weft's", kRecord);
  if (visited == 0) rows.refuse("was exported without the fields of its events", kExport);
  return capture;
}

}  // namespace weft::tool::trace
