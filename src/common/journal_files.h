// The names of the journal's event files, and the limit on how many stay in a temporary folder.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace weft::journal {

// An event file's name is kFilePrefix, the host, "-", the process ID, "-", six random letters or
// digits, and kFileSuffix.
inline constexpr std::string_view kFilePrefix = "weft-events-", kFileSuffix = ".log";
// The number of event files that one user keeps for one host.
inline constexpr std::size_t kFilesKept = 100;

// Returns whether `folder` is TMPDIR or /tmp. Any other folder was chosen to hold event files, and
// keeps them all.
bool is_temporary(const std::string& folder);

// Deletes this user's oldest event files of `host`, so that kFilesKept remain once another has been
// written. Files of other hosts, or of containers with other host names, are limited to kFilesKept
// in all, but stay for at least a day, because a large job may share the folder. Errors are
// ignored.
void remove_old_files(const std::string& folder, std::string_view host);

}  // namespace weft::journal
