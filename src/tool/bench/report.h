// Prints results as a table, row by row, or as one JSON document at the end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tool/bench/options.h"

namespace weft::bench {

// Describes what carries the bytes, for the heading of a report.
struct TransportInfo {
  // The plugin's own name, or the provider's name on bare libfabric.
  std::string name;
  // The plugin's path, or libfabric's version on bare libfabric.
  std::string library;
  std::string device;
  // The version of the plugin's table. Empty on bare libfabric.
  std::optional<int> abi;
};

struct CollectiveRow {
  struct Result {
    // The mean time of one operation.
    double seconds;
    double algorithm_gb_per_s;
    double bus_gb_per_s;
    std::uint64_t wrong;
  };
  std::size_t bytes, count;
  Result out_of_place, in_place;
};

struct PairRow {
  std::size_t bytes, messages;
  // The total time for all the messages.
  double seconds;
  std::uint64_t wrong;

  double per_second() const { return static_cast<double>(messages) / seconds; }
  double microseconds_each() const { return 1e6 / per_second(); }
  double gb_per_s() const { return per_second() * static_cast<double>(bytes) / 1e9; }
};

struct ConnectRow {
  std::size_t connections;
  double seconds;
  std::int64_t resident_bytes;
  std::uint64_t wrong;

  double resident_kib() const { return static_cast<double>(resident_bytes) / 1024; }
  // Returns the growth in resident memory for one connection in each direction.
  double kib_per_pair() const { return resident_kib() / static_cast<double>(connections); }
};

using Row = std::variant<CollectiveRow, PairRow, ConnectRow>;

// The results of a run. Every rank keeps a Report, so that all agree on the exit status, but only
// rank 0's prints.
class Report {
 public:
  Report(const Options& options, int rank, int ranks)
      : options_(options), prints_(rank == 0), ranks_(ranks) {}
  virtual ~Report() = default;

  void begin(TransportInfo transport);
  void add(const Row& row);
  void set_checked_operations(std::uint64_t operations) { checked_operations_ = operations; }
  void end() const;

  std::uint64_t wrong() const;

 protected:
  double mean_bus_gb_per_s() const;
  // head_text(), row_text() and foot_text() return what begin(), add() and end() print, which may
  // be nothing.
  virtual std::string head_text() const = 0;
  virtual std::string row_text(const Row& row) const = 0;
  virtual std::string foot_text() const = 0;

  const Options& options_;
  bool prints_;
  int ranks_;
  TransportInfo transport_;
  std::vector<Row> rows_;
  std::uint64_t checked_operations_ = 0;
};

std::unique_ptr<Report> make_text_report(const Options& options, int rank, int ranks);
std::unique_ptr<Report> make_json_report(const Options& options, int rank, int ranks);

}  // namespace weft::bench
