// Reads the text files that people give the tuner and `weft tune`.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace weft::tuner {

// Returns a text file's contents without any byte-order mark. Throws SetupError if the file is not
// text. If the file cannot be read or holds more than `limit` bytes, the error's remedy is
// `remedy`.
std::string read_text(const std::string& path, std::size_t limit, std::string_view remedy);

// Removes the first line from `text` and returns it. A line may end with LF, CRLF or CR.
std::string_view take_line(std::string_view& text);

}  // namespace weft::tuner
