// Parses numbers, sizes, times and switches as people type them. Each parser returns nothing if the
// text is not valid.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

std::optional<std::uint64_t> parse_count(std::string_view text);

// Parses a number of bytes, such as 8, 64K, 1m or 1 GiB. Every multiple is a power of 1,024, as in
// nccl-tests.
std::optional<std::uint64_t> parse_size(std::string_view text);

// Parses a time such as 90, 90s or 2 min, and returns seconds.
std::optional<std::uint64_t> parse_seconds(std::string_view text);

// Parses a time such as 250, 250ms or 2 s, and returns milliseconds.
std::optional<std::uint64_t> parse_milliseconds(std::string_view text);

// Parses yes, y, on, true or 1 as true, and no, n, off, false or 0 as false. Case is ignored.
std::optional<bool> parse_switch(std::string_view text);

// Returns the shortest text that parse_size reads back as exactly `bytes`.
std::string format_size(std::uint64_t bytes);

}  // namespace weft
