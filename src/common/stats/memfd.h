// The layout of the memfds through which a process answers `weft stats` and `weft drill`. The tool
// opens them through /proc, so only the process's own user can, and they disappear with the
// process.
#pragma once

#include <unistd.h>

#include <cstdint>

#include "common/unique_fd.h"

namespace weft::stats::memfd {

inline constexpr const char* kName = "weft-stats";
// The second memfd is empty until the tool writes a DrillRequest to it. The process takes the
// request out when it is next asked for a snapshot, and acts on it before taking that snapshot.
inline constexpr const char* kDrillName = "weft-drill";

// The offsets of the first memfd's 64-bit words. To ask for a snapshot, the tool increases the word
// at kAsked. The process then clears the word at kAnswered, writes its snapshot at the offset
// kSnapshot, and copies the word at kAsked to kAnswered, which tells the tool that the snapshot is
// whole. To ask for an inquiry as well, the tool first increases the word at kWhy.
enum Word : off_t { kAsked = 0, kAnswered = 8, kWhy = 16 };
// The process keeps its Identity at this offset, so that the tool can name it while it is stopped.
inline constexpr off_t kIdentity = 24;
inline constexpr off_t kSnapshot = 512;

inline std::uint64_t read(const UniqueFd& file, Word word) {
  std::uint64_t value = 0;
  return pread(file.number(), &value, sizeof value, word) == sizeof value ? value : 0;
}

inline bool write(const UniqueFd& file, Word word, std::uint64_t value) {
  return pwrite(file.number(), &value, sizeof value, word) == sizeof value;
}

}  // namespace weft::stats::memfd
