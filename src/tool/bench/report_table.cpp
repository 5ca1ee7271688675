// The tables. Every line that is not a result starts with #, as in nccl-tests.

#include <array>

#include "common/format.h"
#include "tool/bench/report.h"

namespace weft::bench {
namespace {

// A line of cells, each right-aligned in its column.
template <std::size_t N>
std::string line(char lead, const std::array<int, N>& widths,
                 const std::array<std::string, N>& cells) {
  std::string text(1, lead);
  for (std::size_t i = 0; i < N; ++i) text += formatted(" {:>{}}", cells[i], widths[i]);
  text.erase(text.find_last_not_of(' ') + 1);
  return text + '\n';
}

constexpr std::array kCollectiveWidths{10, 13, 9, 7, 7, 8, 7, 7, 6, 8, 7, 7, 6};
constexpr std::array kPairWidths{10, 11, 12, 12, 10, 7};
constexpr std::array kConnectWidths{11, 11, 11, 11, 7};

std::string fixed(double value, int decimals) { return formatted("{:.{}f}", value, decimals); }

std::string microseconds(double seconds) {
  const double value = seconds * 1e6;
  return fixed(value, value < 100 ? 2 : value < 10000 ? 1 : 0);
}

std::string collective_head() {
  return formatted("#{:51}{:^32}{:>20}\n", "", "out-of-place", "in-place") +
         line('#', kCollectiveWidths,
              {"size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong", "time",
               "algbw", "busbw", "#wrong"}) +
         line('#', kCollectiveWidths,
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
         line('#', kPairWidths, {"size", "messages", "time", "rate", "bandwidth", "#wrong"}) +
         line('#', kPairWidths, {"(B)", "", "(us)", "(msg/s)", "(GB/s)", ""});
}

std::string connect_head() {
  return "#\n" +
         line('#', kConnectWidths, {"connections", "time", "resident", "per pair", "#wrong"}) +
         line('#', kConnectWidths, {"(each way)", "(ms)", "(KiB)", "(KiB)", ""});
}

struct RowFormatter {
  Mode mode;

  std::string operator()(const CollectiveRow& row) const {
    const auto& [bytes, count, out, in] = row;
    return line(
        ' ', kCollectiveWidths,
        {std::to_string(bytes), std::to_string(count), "float",
         mode == Mode::all_reduce ? "sum" : "none", "-1", microseconds(out.seconds),
         fixed(out.algorithm_gb_per_s, 2), fixed(out.bus_gb_per_s, 2), std::to_string(out.wrong),
         microseconds(in.seconds), fixed(in.algorithm_gb_per_s, 2), fixed(in.bus_gb_per_s, 2),
         std::to_string(in.wrong)});
  }

  std::string operator()(const PairRow& row) const {
    return line(
        ' ', kPairWidths,
        {std::to_string(row.bytes), std::to_string(row.messages), fixed(row.microseconds_each(), 3),
         fixed(row.per_second(), 0), fixed(row.gb_per_s(), 3), std::to_string(row.wrong)});
  }

  std::string operator()(const ConnectRow& row) const {
    return line(
        ' ', kConnectWidths,
        {std::to_string(row.connections), fixed(row.seconds * 1e3, 2), fixed(row.resident_kib(), 0),
         fixed(row.kib_per_pair(), 2), std::to_string(row.wrong)});
  }
};

}  // namespace

std::string Report::table_head() const {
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

std::string Report::table_row(const Row& row) const {
  return std::visit(RowFormatter{options_.mode}, row);
}

std::string Report::table_foot() const {
  std::string foot =
      formatted("# Out of bounds values : {} {}\n", wrong(), wrong() == 0 ? "OK" : "FAILED");
  if (is_collective(options_.mode)) {
    foot += formatted("# Avg bus bandwidth    : {:g}\n", mean_bus_gb_per_s());
  }
  if (options_.soak_seconds) foot += formatted("# Checked operations   : {}\n", soaked_);
  return foot + "#\n";
}

}  // namespace weft::bench
