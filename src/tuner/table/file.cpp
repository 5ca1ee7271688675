// Reads a text file with limits on its size and encoding.
#include "tuner/table/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <vector>

#include "common/error.h"
#include "common/format.h"
#include "common/quantity.h"
#include "common/text.h"
#include "common/unique_fd.h"

namespace weft::tuner {

std::string read_text(const std::string& path, std::size_t limit, std::string_view remedy) {
  const auto failure = [&](std::string_view cause, std::string_view advice) {
    return SetupError(Blame::usage, formatted("{}: {}", printable(path), cause), advice);
  };
  const auto unreadable = [&] { return failure(std::generic_category().message(errno), remedy); };
  const auto check_size = [&](std::size_t size) {
    if (size <= limit) return;
    throw failure(formatted("larger than the limit of {}iB", format_size(limit)), remedy);
  };

  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat facts{};
  if (!file.is_open() || fstat(file.number(), &facts) != 0) throw unreadable();
  check_size(facts.st_size);

  std::string text;
  std::vector<char> block(1 << 16);
  while (const ssize_t count = read(file.number(), block.data(), block.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw unreadable();
    const std::string_view piece(block.data(), count);
    if (text.empty() && piece.substr(0, 64).find('\0') != std::string_view::npos) {
      throw failure("not UTF-8 text", "unpack it, or save it as plain text in UTF-8");
    }
    check_size(text.append(piece).size());
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

std::string_view take_line(std::string_view& text) {
  const auto end = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; });
  const std::string_view line(text.begin(), end);
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
  return line;
}

}  // namespace weft::tuner
