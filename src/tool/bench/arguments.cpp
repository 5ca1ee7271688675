// Checks the flags of `weft bench`, alone and in combination.
#include "tool/bench/arguments.h"

#include <algorithm>
#include <charconv>

#include "common/format.h"
#include "common/quantity.h"
#include "tool/loader/one_sided.h"

namespace weft::bench {
namespace {

using Flag = Arguments::Flag;

constexpr std::size_t kMaxIterations = 1'000'000'000;
constexpr std::size_t kMaxFactor = 1 << 20;

template <class T>
std::optional<T> number(const char* name, const Flag& flag, T lowest, T highest) {
  if (!flag) return std::nullopt;
  const std::string_view text = *flag;
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc{} && end == text.end() && value >= lowest && value <= highest)
    return value;
  throw UsageError(formatted("{} is '{}', but must be a {}number from {} to {}", name, text,
                             std::is_integral_v<T> ? "whole " : "", lowest, highest));
}

void read_count(const char* name, const Flag& flag, std::size_t lowest, std::size_t highest,
                std::size_t& count) {
  count = number(name, flag, lowest, highest).value_or(count);
}

std::optional<std::size_t> size(const char* name, const Flag& flag, Mode mode) {
  if (!flag) return std::nullopt;
  const std::size_t limit = is_collective(mode) ? kMaxCollectiveBytes : kMaxMessageBytes;
  const std::optional<std::uint64_t> bytes = parse_size(*flag);
  if (bytes && *bytes <= limit) return bytes;
  throw UsageError(formatted("{} is '{}', but must be a size such as 8, 64K or 16M, up to {}G",
                             name, *flag, limit >> 30));
}

void refuse_inapplicable_flags(const Arguments& arguments, Mode mode) {
  const bool streams = mode == Mode::rate || mode == Mode::bandwidth;
  const auto refuse = [&](bool given, const char* flags, const char* use) {
    if (given) throw UsageError(formatted("{} cannot be used with {}", flags, use));
  };
  refuse(arguments.bare_libfabric && !streams && mode != Mode::latency && mode != Mode::put,
         "--floor", name_of(mode));
  refuse(arguments.bare_libfabric && arguments.plugin, "--plugin", "--floor");
  refuse(arguments.bare_libfabric && arguments.abi, "--abi", "--floor");
  refuse(arguments.soak && !is_collective(mode), "--soak", name_of(mode));
  refuse(arguments.soak && (arguments.iterations || arguments.warmup), "-n and -w", "--soak");
  refuse(arguments.arrivals && mode != Mode::bandwidth, "--arrivals", name_of(mode));
  refuse(arguments.arrivals && arguments.bare_libfabric, "--arrivals", "--floor");
  refuse(arguments.idle && !streams && mode != Mode::connect, "--idle", name_of(mode));
  refuse(arguments.idle && arguments.bare_libfabric, "--idle", "--floor");
  refuse(arguments.group && !streams, "--group", name_of(mode));
  refuse(arguments.connections && !streams && mode != Mode::connect, "--connections",
         name_of(mode));
  refuse(mode == Mode::connect && (arguments.min_bytes || arguments.max_bytes || arguments.factor ||
                                   arguments.iterations || arguments.warmup || arguments.depth),
         "-b, -e, -f, -n, -w and --depth", "connect, which takes --connections");
}

// Sets the smallest and largest sizes from -b and -e. If only -b is given and it is above the
// default for -e, the largest size is raised to equal it. Likewise, -e alone can lower the smallest
// size.
void read_sizes(const Arguments& arguments, Options& options) {
  const auto smallest = size("-b", arguments.min_bytes, options.mode);
  const auto largest = size("-e", arguments.max_bytes, options.mode);
  options.max_bytes = largest.value_or(std::max(options.max_bytes, smallest.value_or(0)));
  options.min_bytes = smallest.value_or(std::min(options.min_bytes, options.max_bytes));
  if (options.min_bytes > options.max_bytes) {
    throw UsageError(formatted("-b ({} bytes) must not exceed -e ({} bytes)", options.min_bytes,
                               options.max_bytes));
  }
}

}  // namespace

Options interpret(const Arguments& arguments) {
  Options options = defaults_for(parse_mode(arguments.mode));
  refuse_inapplicable_flags(arguments, options.mode);
  read_sizes(arguments, options);
  read_count("-f", arguments.factor, 2, kMaxFactor, options.factor);
  read_count("-n", arguments.iterations, 1, kMaxIterations, options.iterations);
  read_count("-w", arguments.warmup, 0, kMaxIterations, options.warmup);
  options.soak_seconds = number("--soak", arguments.soak, 0.1, 86400.0);
  read_count("--depth", arguments.depth, 1, abi::kMaxRequests, options.depth);
  read_count("--connections", arguments.connections, 1, kMaxConnections, options.connections);
  read_count("--idle", arguments.idle, 0, kMaxConnections, options.idle);
  read_count("--group", arguments.group, 1, loader::kMaxGroup, options.group);
  if (arguments.plugin == "") throw UsageError("--plugin is empty, but must be a library's path");
  options.plugin = arguments.plugin.value_or("");
  options.abi = options.mode == Mode::put
                    ? number("--abi", arguments.abi, abi::kOldestGin, abi::kNewestRma)
                    : number("--abi", arguments.abi, abi::kOldestNet, abi::kNewestNet);
  options.device = number("--device", arguments.device, 0, 127).value_or(options.device);
  if (arguments.memory) options.memory = parse_memory(*arguments.memory);
  if (options.memory == MemoryKind::gpu &&
      (arguments.bare_libfabric || options.mode == Mode::connect)) {
    throw UsageError(formatted("--memory gpu cannot be used with {}",
                               arguments.bare_libfabric ? "--floor" : "connect"));
  }
  options.ranks = number("--ranks", arguments.ranks, 2, kMaxRanks);
  options.root = arguments.root;
  options.run_id = arguments.run_id;
  options.timeout_seconds =
      number("--timeout", arguments.timeout, 0.1, 86400.0).value_or(options.timeout_seconds);
  options.bare_libfabric = arguments.bare_libfabric;
  options.json = arguments.json;
  options.arrivals = arguments.arrivals;
  return options;
}

}  // namespace weft::bench
