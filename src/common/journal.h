// The process's last few hundred events of set-up, close and recovery, kept for when it fails.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace weft::journal {

// `what` is a literal in which each {} stands for one of the values. `peer` may be empty. Any
// thread may call this, and it allocates nothing.
void note(std::string_view peer, const char* what, std::uint64_t first = 0,
          std::uint64_t second = 0) noexcept;

// Writes the events to this process's file in `folder`, unless that was tried within the last
// second. Gives the file's path, or nothing if there is none.
std::string save(const std::string& folder, std::string_view host) noexcept;

}  // namespace weft::journal
