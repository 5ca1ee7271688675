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

// What carries the bytes.
struct TransportInfo {
  std::string name;     // The plugin's own name, or the floor's provider.
  std::string library;  // The plugin's path, or libfabric's version.
  std::string device;
  std::optional<int> abi;
};

struct CollectiveRow {
  struct Result {
    double seconds;  // For one operation.
    double algorithm_gb_per_s;
    double bus_gb_per_s;
    std::uint64_t wrong;
  };
  std::size_t bytes, count;
  Result out_of_place, in_place;
};

struct PairRow {
  std::size_t bytes, messages;
  double seconds;  // For all the messages.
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
  double kib_per_pair() const { return resident_kib() / static_cast<double>(connections); }
};

using Row = std::variant<CollectiveRow, PairRow, ConnectRow>;

// Every rank keeps one, so that all agree on the exit status. Only rank 0's prints.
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
  // These return what begin(), add() and end() print, which may be nothing.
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
