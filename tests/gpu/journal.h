// Tells a process which parts of its GPU memory NICs have written. The writer is often another
// process, so each process with GPU memory has a journal file, to which any process can append
// without a lock.
#pragma once

#include <fcntl.h>

#include <array>

#include "common/unique_fd.h"
#include "gpu/stand_in.h"

namespace weft::gpu {

// One entry of a journal: the NIC that wrote, and the range of backing memory that it wrote.
struct Write {
  std::array<char, 32> nic{};
  Range backing;
  auto operator<=>(const Write&) const = default;
};

inline UniqueFd open_journal(pid_t owner, int flags) {
  const char* folder = std::getenv("STAND_IN_GPU_JOURNALS");
  if (!folder) return {};
  std::array<char, 4096> path{};
  std::snprintf(path.data(), path.size(), "%s/%d", folder, owner);
  return UniqueFd(open(path.data(), flags | O_CLOEXEC, 0600));
}

inline void note_write(pid_t owner, std::string_view nic, Range backing) {
  const UniqueFd journal = open_journal(owner, O_WRONLY | O_APPEND);
  if (!journal.is_open()) return;
  Write entry{.backing = backing};
  nic.copy(entry.nic.data(), entry.nic.size() - 1);
  require(write(journal.number(), &entry, sizeof entry) == sizeof entry, "journal",
          "cannot append: is the folder of STAND_IN_GPU_JOURNALS full?");
}

}  // namespace weft::gpu
