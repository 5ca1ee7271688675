// Writes the page, and keeps it from replacing a report.
#include "tool/trace/page_file.h"

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "common/error.h"
#include "common/format.h"
#include "common/text.h"

namespace weft::tool::trace {

void check_page_path(const std::string& path) {
  if (path.empty() || path.starts_with('-')) {
    throw SetupError(Blame::usage,
                     formatted("--html needs a file's name, and got \"{}\"", printable(path)),
                     "give one, as in `weft trace --html page.html rank*.sqlite`");
  }
  constexpr std::string_view kSqliteHeader = "SQLite format 3";
  std::string header(kSqliteHeader.size(), '\0');
  if (std::error_code error; std::filesystem::is_regular_file(path, error))
    std::ifstream(path).read(header.data(), static_cast<std::streamsize>(header.size()));
  if (header != kSqliteHeader && !path.ends_with(".sqlite") && !path.ends_with(".nsys-rep")) return;
  throw SetupError(
      Blame::usage,
      formatted("--html would write the page to {}, which looks like a report", printable(path)),
      "give the page's name first, as in `weft trace --html page.html rank*.sqlite`");
}

void write_page(const std::string& path, const std::string& page) {
  std::FILE* file = std::fopen(path.c_str(), "w");
  bool written = file && std::fwrite(page.data(), 1, page.size(), file) == page.size();
  if (file) written &= std::fclose(file) == 0;
  if (written) return;
  const std::string reason = std::generic_category().message(errno);
  throw SetupError(Blame::usage, formatted("{} cannot be written ({})", printable(path), reason),
                   "give --html a file in a folder that exists, is writable and has room");
}

}  // namespace weft::tool::trace
