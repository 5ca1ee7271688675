#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace weft::tuner {

// A text file without its byte-order mark. Throws SetupError, with `remedy` if the file cannot be
// read or holds more than `limit` bytes.
std::string read_text(const std::string& path, std::size_t limit, std::string_view remedy);

// Takes the first line off `text`. LF, CRLF and CR all end one.
std::string_view take_line(std::string_view& text);

}  // namespace weft::tuner
