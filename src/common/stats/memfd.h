// The nameless file on which a process answers `weft stats`. It is reached through /proc, so only
// by that user, and it goes with the process.
#pragma once

#include <unistd.h>

#include <cstdint>

#include "common/unique_fd.h"

namespace weft::stats::memfd {

inline constexpr const char* kName = "weft-stats";

// A reader raises the first word. The process clears the second, writes its snapshot, and then
// copies the first there.
enum Word : off_t { kAsked = 0, kAnswered = 8 };
inline constexpr off_t kSnapshot = 16;

inline std::uint64_t read(const UniqueFd& file, Word word) {
  std::uint64_t value = 0;
  return pread(file.number(), &value, sizeof value, word) == sizeof value ? value : 0;
}

inline bool write(const UniqueFd& file, Word word, std::uint64_t value) {
  return pwrite(file.number(), &value, sizeof value, word) == sizeof value;
}

}  // namespace weft::stats::memfd
