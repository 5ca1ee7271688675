// Records the plugin's log, and parses the lines that tests ask about.
#include "plugin/harness/log.h"

#include <gtest/gtest.h>

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <map>
#include <mutex>
#include <utility>

namespace weft::test {
namespace {

std::mutex mutex;
// The recorded lines are never destroyed, because the plugin may log while the process exits.
Lines& warnings = *new Lines;
Lines& gpu_warnings = *new Lines;
auto& info = *new std::map<unsigned long, Lines>;
bool keeping_info = true;

Totals parse_totals(const std::string& line) {
  const auto closes = [&](const char* kind) {
    return line.starts_with(std::string("NET/Weft closed ") + kind);
  };
  Totals totals{.sending = closes("send connection to ") || closes("one-sided connection to ")};
  EXPECT_TRUE(totals.sending || closes("receive connection from ") ||
              closes("one-sided connection from "))
      << line;
  const char* rest = &line.at(line.rfind(": ", line.find(" bytes, ")));
  int used = 0;
  EXPECT_EQ(std::sscanf(rest, ": %" SCNu64 " bytes, %" SCNu64 " messages (%" SCNu64 " eager)%n",
                        &totals.bytes, &totals.messages, &totals.eager, &used),
            3)
      << line;
  while (*(rest += used) != '\0') {
    Totals::Rail rail{};
    std::size_t index = 0;
    char name[64] = {};
    used = 0;
    std::sscanf(rest, "; rail %zu %63[^:]: %" SCNu64 " bytes, %" SCNu64 " transfers%n", &index,
                name, &rail.bytes, &rail.transfers, &used);
    EXPECT_TRUE(used > 0 && index == totals.rails.size()) << line;
    rail.name = name;
    totals.rails.push_back(rail);
  }
  return totals;
}

}  // namespace

void record_log(abi::LogLevel level, unsigned long flags, const char* file, int /*line*/,
                const char* format, ...) {
  char text[4096];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  EXPECT_NE(file, nullptr) << text;

  const std::scoped_lock lock(mutex);
  if (level == abi::LogLevel::warn) {
    std::fprintf(stderr, "WARN %s\n", text);
    EXPECT_EQ(flags, abi::kLogAll) << "NCCL would hide this warning by default";
    const bool about_gpu = contains(text, "GPU memory cannot be used directly");
    (about_gpu ? gpu_warnings : warnings).emplace_back(text);
  } else if (level == abi::LogLevel::info && keeping_info) {
    info[flags].emplace_back(text);
  }
}

Lines take_warnings() {
  const std::scoped_lock lock(mutex);
  return std::exchange(warnings, {});
}

Lines take_gpu_warnings() {
  const std::scoped_lock lock(mutex);
  return std::exchange(gpu_warnings, {});
}

Lines take_info(unsigned long flags) {
  const std::scoped_lock lock(mutex);
  return std::exchange(info[flags], {});
}

void expect_one_warning(const Lines& parts) {
  const Lines lines = take_warnings();
  ASSERT_EQ(lines.size(), 1U) << "warnings";
  for (const std::string& part : parts) EXPECT_PRED2(contains, lines[0], part);
}

std::vector<RailEvent> take_rail_events() {
  std::vector<RailEvent> events;
  const auto take_from = [&](Lines& lines) {
    std::erase_if(lines, [&](const std::string& line) {
      for (const std::string_view words : {"lost rail ", "took back rail "}) {
        const std::size_t at = line.find(words);
        if (at == std::string::npos) continue;
        events.push_back({.line = line,
                          .rail = std::stoi(line.substr(at + words.size())),
                          .lost = words.starts_with("lost"),
                          .warned = &lines == &warnings});
        return true;
      }
      return false;
    });
  };
  const std::scoped_lock lock(mutex);
  take_from(warnings);
  for (auto& [flags, lines] : info) take_from(lines);
  return events;
}

std::size_t take_fences() {
  const std::scoped_lock lock(mutex);
  return std::erase_if(info[abi::kLogNet], [](const std::string& line) {
    return contains(line, "reopened its ingress");
  });
}

void stop_keeping_info() {
  const std::scoped_lock lock(mutex);
  keeping_info = false;
}

std::vector<Totals> take_all_totals() {
  std::vector<Totals> all;
  for (const std::string& line : take_info(abi::kLogNet)) {
    if (contains(line, "NET/Weft closed")) all.push_back(parse_totals(line));
    if (contains(line, " of them under standing grants"))
      all.at(all.size() - 1).standing = std::stoull(line.substr(line.find(" sent ") + 6));
  }
  return all;
}

Totals take_totals() {
  const std::vector<Totals> all = take_all_totals();
  EXPECT_EQ(all.size(), 1U);
  return all.at(0);
}

}  // namespace weft::test
