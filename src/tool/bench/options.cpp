// The names and the defaults of the benchmark's modes.
#include "tool/bench/options.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "common/format.h"
#include "common/text.h"

namespace weft::bench {
namespace {

constexpr std::array kModeNames{"all-reduce", "all-to-all", "latency", "rate",
                                "bandwidth",  "connect",    "put"};

std::string plain_spelling(std::string_view text) {
  std::string plain;
  for (const unsigned char c : text) {
    if (c != '-' && c != '_') plain += static_cast<char>(std::tolower(c));
  }
  return plain;
}

}  // namespace

const char* name_of(Mode mode) { return kModeNames.at(static_cast<std::size_t>(mode)); }

Mode parse_mode(std::string_view text) {
  for (std::size_t i = 0; i < kModeNames.size(); ++i) {
    if (plain_spelling(text) == plain_spelling(kModeNames[i])) return static_cast<Mode>(i);
  }
  throw UsageError(formatted("'{}' is not a mode: choose from {}", text, joined(kModeNames, ", ")));
}

bool is_collective(Mode mode) { return mode == Mode::all_reduce || mode == Mode::all_to_all; }

const char* name_of(MemoryKind memory) { return memory == MemoryKind::gpu ? "gpu" : "host"; }

MemoryKind parse_memory(std::string_view text) {
  for (const MemoryKind memory : {MemoryKind::host, MemoryKind::gpu}) {
    if (iequals(trim(text), name_of(memory))) return memory;
  }
  throw UsageError(formatted("--memory is '{}', but must be host or gpu", text));
}

Options defaults_for(Mode mode) {
  constexpr std::size_t kKiB = 1024;
  constexpr std::size_t kMiB = kKiB * kKiB;
  switch (mode) {
    case Mode::all_reduce:
    case Mode::all_to_all:
      return {.mode = mode, .min_bytes = 8, .max_bytes = 16 * kMiB, .iterations = 20, .warmup = 5};
    case Mode::latency:
      return {
          .mode = mode, .min_bytes = 8, .max_bytes = 4 * kKiB, .iterations = 2000, .warmup = 200};
    case Mode::rate:
      return {
          .mode = mode, .min_bytes = 8, .max_bytes = 4 * kKiB, .iterations = 10000, .warmup = 1000};
    case Mode::put:
      return {.mode = mode,
              .min_bytes = 8,
              .max_bytes = 4 * kKiB,
              .iterations = 10000,
              .warmup = 1000,
              .depth = 32};
    case Mode::bandwidth:
      return {.mode = mode,
              .min_bytes = 64 * kKiB,
              .max_bytes = 4 * kMiB,
              .iterations = 200,
              .warmup = 20};
    case Mode::connect:
      break;
  }
  return {.mode = mode, .connections = 256};
}

std::vector<std::size_t> sizes_of(const Options& options) {
  std::vector<std::size_t> sizes;
  for (std::size_t size = options.min_bytes; size <= options.max_bytes;
       size = std::max<std::size_t>(size * options.factor, 1)) {
    sizes.push_back(size);
  }
  return sizes;
}

std::string workload_of(const Options& options) {
  return formatted("{} -b {} -e {} -f {} -n {} -w {} --depth {} --connections {} --group {}{}{}{}",
                   name_of(options.mode), options.min_bytes, options.max_bytes, options.factor,
                   options.iterations, options.warmup, options.depth, options.connections,
                   options.group, options.idle > 0 ? formatted(" --idle {}", options.idle) : "",
                   options.bare_libfabric ? " --floor" : "", options.soak_seconds ? " --soak" : "");
}

}  // namespace weft::bench
