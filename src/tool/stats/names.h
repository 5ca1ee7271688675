// The names that JSON, Prometheus and text give to the counters and enums of a snapshot.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "common/format.h"
#include "tool/stats/report.h"

namespace weft::tool::stats {

struct TrafficCounter {
  const char* name;
  std::uint64_t Traffic::* field;
  const char* help;
};
inline constexpr TrafficCounter kTrafficCounters[] = {
    {"sent_bytes", &Traffic::sent_bytes, "Payload handed to the NIC, repeated stripes included"},
    {"received_bytes", &Traffic::received_bytes, "Payload that has arrived"},
    {"sent_messages", &Traffic::sent_messages,
     "Messages sent; on a rail, stripes and eager packets"},
    {"received_messages", &Traffic::received_messages,
     "Messages received; on a rail, stripes and eager packets"},
    {"retries", &Traffic::retries, "Stripes and packets that were sent again"},
    {"failovers", &Traffic::failovers, "Times that a rail to a peer was given up"}};

// Each of these lists is in the order of its enum.
inline constexpr std::array kRailStateNames{"up", "slow", "out"};
inline constexpr std::array kWorkNames{"connect", "send", "receive", "flush",
                                       "put",     "get",  "signal",  "window"};
inline constexpr std::array kAwaitedNames{"answer", "receive", "queue", "completion", "repair",
                                          "send",   "rest",    "room",  "receipt",    "part"};

inline const char* name_of(RailState state) {
  return kRailStateNames.at(static_cast<std::size_t>(state));
}
inline const char* name_of(Work work) { return kWorkNames.at(static_cast<std::size_t>(work)); }
inline const char* name_of(Awaited awaited) {
  return kAwaitedNames.at(static_cast<std::size_t>(awaited));
}

// Writes a 64-bit id as NCCL's log writes a `commId`. It is text in JSON too, because many parsers
// would round so large a number.
inline std::string id_text(auto id) { return formatted("{:#x}", static_cast<std::uint64_t>(id)); }

inline double in_seconds(std::uint64_t nanoseconds) {
  return static_cast<double>(nanoseconds) / 1e9;
}

}  // namespace weft::tool::stats
