// Writes the results of `weft bench` as a table. Every line that is not a result starts with #, as
// in nccl-tests.
#include "common/format.h"
#include "tool/bench/report.h"
#include "tool/output/numbers.h"
#include "tool/output/table.h"

namespace weft::bench {
namespace {

using tool::output::with_decimals;

// Returns one line of a table. `lead` is # for a heading, and a space for a result.
std::string line(char lead, std::span<const tool::output::Column> columns,
                 const tool::output::Cells& cells) {
  return formatted("{}{}\n", lead, tool::output::table_line(columns, cells));
}

constexpr tool::output::Column kCollectiveColumns[] = {{10}, {13}, {9}, {7}, {7}, {8}, {7},
                                                       {7},  {6},  {8}, {7}, {7}, {6}};
constexpr tool::output::Column kPairColumns[] = {{10}, {11}, {12}, {12}, {10}, {7}};
constexpr tool::output::Column kConnectColumns[] = {{11}, {11}, {11}, {11}, {7}};

std::string microseconds(double seconds) {
  const double value = seconds * 1e6;
  return with_decimals(value, value < 100 ? 2 : value < 10000 ? 1 : 0);
}

std::string collective_head() {
  return formatted("#{:51}{:^32}{:>20}\n", "", "out-of-place", "in-place") +
         line('#', kCollectiveColumns,
              {"size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong", "time",
               "algbw", "busbw", "#wrong"}) +
         line('#', kCollectiveColumns,
              {"(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "", "(us)", "(GB/s)",
               "(GB/s)", ""});
}

std::string pair_head(const Options& options) {
  const std::string traffic =
      options.mode == Mode::latency ? "# Ping-pong: the time is half a round trip\n"
      : options.mode == Mode::put
          ? formatted("# Each put has a strong signal, and {} are in flight\n", options.depth)
          : formatted("# {} connection(s), {} receive(s) in flight on each, of {} message(s)\n",
                      options.connections, options.depth, options.group);
  return traffic + "#\n" +
         line('#', kPairColumns, {"size", "messages", "time", "rate", "bandwidth", "#wrong"}) +
         line('#', kPairColumns, {"(B)", "", "(us)", "(msg/s)", "(GB/s)", ""});
}

std::string connect_head() {
  return "#\n" +
         line('#', kConnectColumns, {"connections", "time", "resident", "per pair", "#wrong"}) +
         line('#', kConnectColumns, {"(each way)", "(ms)", "(KiB)", "(KiB)", ""});
}

struct RowFormatter {
  Mode mode;

  std::string operator()(const CollectiveRow& row) const {
    const auto& [bytes, count, out, in] = row;
    return line(' ', kCollectiveColumns,
                {std::to_string(bytes), std::to_string(count), "float",
                 mode == Mode::all_reduce ? "sum" : "none", "-1", microseconds(out.seconds),
                 with_decimals(out.algorithm_gb_per_s, 2), with_decimals(out.bus_gb_per_s, 2),
                 std::to_string(out.wrong), microseconds(in.seconds),
                 with_decimals(in.algorithm_gb_per_s, 2), with_decimals(in.bus_gb_per_s, 2),
                 std::to_string(in.wrong)});
  }

  std::string operator()(const PairRow& row) const {
    return line(' ', kPairColumns,
                {std::to_string(row.bytes), std::to_string(row.messages),
                 with_decimals(row.microseconds_each(), 3), with_decimals(row.per_second(), 0),
                 with_decimals(row.gb_per_s(), 3), std::to_string(row.wrong)});
  }

  std::string operator()(const ConnectRow& row) const {
    return line(' ', kConnectColumns,
                {std::to_string(row.connections), with_decimals(row.seconds * 1e3, 2),
                 with_decimals(row.resident_kib(), 0), with_decimals(row.kib_per_pair(), 2),
                 std::to_string(row.wrong)});
  }
};

class TextReport final : public Report {
 public:
  using Report::Report;

 private:
  std::string head_text() const override;
  std::string row_text(const Row& row) const override;
  std::string foot_text() const override;
};

std::string TextReport::head_text() const {
  std::string head = formatted("# weft bench {}: {} ranks, {} memory", name_of(options_.mode),
                               ranks_, options_.memory == MemoryKind::gpu ? "GPU" : "host");
  if (options_.soak_seconds) {
    head += formatted(", every operation checked for {} s", *options_.soak_seconds);
  } else if (options_.mode != Mode::connect) {
    head += formatted(", {} iterations after {} to warm up", options_.iterations, options_.warmup);
  }
  head += transport_.abi ? formatted("\n# Plugin {} (ABI v{})", transport_.name, *transport_.abi)
                         : formatted("\n# Floor: provider {}", transport_.name);
  head += formatted(" from {}, device {}\n", transport_.library, transport_.device);
  if (is_collective(options_.mode)) return head + "#\n" + collective_head();
  return head + (options_.mode == Mode::connect ? connect_head() : pair_head(options_));
}

std::string TextReport::row_text(const Row& row) const {
  return std::visit(RowFormatter{options_.mode}, row);
}

std::string TextReport::foot_text() const {
  std::string foot =
      formatted("# Out of bounds values : {} {}\n", wrong(), wrong() == 0 ? "OK" : "FAILED");
  if (is_collective(options_.mode)) {
    foot += formatted("# Avg bus bandwidth    : {:g}\n", mean_bus_gb_per_s());
  }
  if (options_.soak_seconds)
    foot += formatted("# Checked operations   : {}\n", checked_operations_);
  return foot + "#\n";
}

}  // namespace

std::unique_ptr<Report> make_text_report(const Options& options, int rank, int ranks) {
  return std::make_unique<TextReport>(options, rank, ranks);
}

}  // namespace weft::bench
