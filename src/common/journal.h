// Records the process's last 512 set-up, close and recovery events in memory, so that they can be
// written to a file when a connection fails.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace weft::journal {

// Records one event. `what` is a string literal, in which each {} stands for `first` or `second`.
// `peer` may be empty. Any thread may call this function, and it allocates nothing.
void note(std::string_view peer, const char* what, std::uint64_t first = 0,
          std::uint64_t second = 0) noexcept;

// Writes the recorded events to this process's file in `folder`, unless a write was tried within
// the last second. Returns the file's path, or an empty string if no file could be written.
// If `folder` is TMPDIR or /tmp, the first call also deletes this user's oldest event files there.
std::string save(const std::string& folder, std::string_view host) noexcept;

}  // namespace weft::journal
