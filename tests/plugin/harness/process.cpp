// Reads this process's memory, descriptors, threads, mappings and TCP counters from /proc and from
// malloc.
#include "plugin/harness/process.h"

#include <malloc.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

// The sanitizers' runtime defines this function, and GCC installs no header for it.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" std::size_t __sanitizer_get_current_allocated_bytes();

namespace weft::test {
namespace {

using Folder = std::filesystem::directory_iterator;

std::size_t heap_bytes() {
  if constexpr (kSanitized) return __sanitizer_get_current_allocated_bytes();
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace

Usage usage() {
  // Without the trim, tens of MiB that a provider has freed could still count as resident.
  if (!kSanitized) malloc_trim(0);
  // Shared pages are left out of the resident size, because they hold the emulator's queues.
  std::int64_t mapped = 0, resident = 0, shared = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> shared;
  return {.heap_bytes = static_cast<std::int64_t>(heap_bytes()),
          .resident_bytes = (resident - shared) * getpagesize(),
          .descriptors = std::distance(Folder("/proc/self/fd"), Folder())};
}

std::int64_t tcp_connection_attempts() {
  // The file has pairs of lines, of which the first names the columns of the second.
  std::ifstream table("/proc/self/net/snmp");
  for (std::string names, values; std::getline(table, names) && std::getline(table, values);) {
    std::istringstream name_words(names), value_words(values);
    for (std::string name, value; name_words >> name && value_words >> value;) {
      if (name == "ActiveOpens") return std::stoll(value);
    }
  }
  throw std::runtime_error("/proc/self/net/snmp has no ActiveOpens");
}

int backstop_threads() {
  int count = 0;
  for (const auto& task : Folder("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    count += name == "weft-backstop";
  }
  return count;
}

bool has_mapped(const std::string& path_part) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(path_part) != std::string::npos) return true;
  }
  return false;
}

Output shell(const std::string& commands) {
  std::FILE* pipe = popen(("exec 2>&1; export LC_ALL=C; " + commands).c_str(), "r");
  if (pipe == nullptr) return {false, "cannot start a shell"};
  std::string text;
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) text += static_cast<char>(c);
  return {pclose(pipe) == 0, text};
}

}  // namespace weft::test
