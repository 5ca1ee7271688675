// Numbers, sizes and switches as people type them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

std::optional<std::uint64_t> parse_count(std::string_view text);

// 8, 64K, 1m, 1 GiB. Every multiple is a power of 1,024, as in nccl-tests.
std::optional<std::uint64_t> parse_size(std::string_view text);

// 90, 90s, 2 min.
std::optional<std::uint64_t> parse_seconds(std::string_view text);

// 250, 250ms, 2 s.
std::optional<std::uint64_t> parse_milliseconds(std::string_view text);

// yes, on, true, 1, and their opposites.
std::optional<bool> parse_switch(std::string_view text);

// The shortest text that parse_size reads back exactly.
std::string format_size(std::uint64_t bytes);

}  // namespace weft
