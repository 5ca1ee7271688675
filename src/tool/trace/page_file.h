// The file that `weft trace --html` writes.
#pragma once

#include <string>

namespace weft::tool::trace {

// Throws a SetupError if `path` looks like a report. `weft trace --html rank*.sqlite` would
// otherwise overwrite the first rank's report with the page.
void check_page_path(const std::string& path);

// Replaces the file at `path` with `page`. Throws a SetupError that names the file on a failure.
void write_page(const std::string& path, const std::string& page);

}  // namespace weft::tool::trace
