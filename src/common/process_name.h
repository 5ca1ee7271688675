// How logs, counters, traces and verdicts name one process of a job.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace weft {

// A random number that tells processes apart. Host and PID cannot, since containers share both.
enum class ProcessId : std::uint64_t {};

// Text in a record of fixed size, which may have come from a peer.
template <std::size_t Size>
struct FixedText {
  FixedText(std::string_view text = {}) { text.copy(letters.data(), Size); }
  std::string text() const;  // Gives the text with unprintable characters replaced.
  bool operator==(const FixedText&) const = default;
  std::array<char, Size> letters{};
};

std::string printable_up_to_nul(std::string_view field);

template <std::size_t Size>
std::string FixedText<Size>::text() const {
  return printable_up_to_nul({letters.data(), Size});
}

struct ProcessName {
  static constexpr std::int32_t kNoRank = -1;

  std::string address() const;  // "node6:4117"
  std::string text() const;     // "node6:4117 (rank 5)", or the address if the rank is unknown.
  std::string title() const;    // "rank 5 on node6", or "process 4117 on node6".

  ProcessId id{};
  FixedText<64> host;           // Linux allows no longer host name.
  std::uint32_t pid = 0;        // Zero if `host` is the whole address.
  std::int32_t rank = kNoRank;  // The rank in the whole job.
};

}  // namespace weft
