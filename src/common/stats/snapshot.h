// What a process tells `weft stats`: its counts so far, and what it is waiting for.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::stats {

// Bucket i holds latencies of up to 2^i microseconds, and the last all the rest.
inline constexpr unsigned kBuckets = 24;

inline constexpr std::chrono::seconds kLongestWaitForLocks{2};

struct Traffic {
  std::uint64_t sent_bytes = 0, received_bytes = 0;
  std::uint64_t sent_messages = 0, received_messages = 0;  // On a rail: stripes and eager packets.
  std::uint64_t retries = 0, failovers = 0;
  std::uint64_t receiver_wait_ns = 0;  // Only of a peer.
  std::uint64_t latency_ns = 0;        // The sum of those in the buckets.
  std::array<std::uint64_t, kBuckets> latencies{};

  void add_latency(std::chrono::nanoseconds time);
  Traffic& operator+=(const Traffic& other);
  Traffic& operator-=(const Traffic& other);  // Stops at zero, since counts can start again.
};

struct Name {
  Name(std::string_view text = {}) { text.copy(letters.data(), letters.size()); }
  std::string text() const;  // Printable.
  std::array<char, 64> letters{};
};

struct Account {
  Name name;  // A NIC's, or a peer's host:pid.
  Traffic traffic;
};

enum class Work : std::uint8_t { connect, send, receive, flush, put, get, signal, window };
enum class Awaited : std::uint8_t {
  answer,
  receive,
  queue,
  completion,
  repair,
  send,
  rest,
  room,
  receipt,
  part
};

struct Pending {
  Name peer;
  std::uint32_t connection = 0;
  std::uint32_t stalled_ms = 0;  // Since its connection last moved a message.
  std::uint32_t bytes = 0;       // Of a receive, its room.
  std::uint8_t rails = 0;        // Those that hold it up.
  Work work{};
  Awaited awaited{};
  std::uint8_t peer_silent = 0;
};

struct Device {
  struct Totals {
    Name name;
    std::uint64_t registered_bytes = 0, registered_buffers = 0;
    std::uint64_t pending_omitted = 0;
    std::uint64_t stuck = 0;  // A call holds its lock, so the rest is incomplete.
  } totals;
  std::vector<Account> rails, peers;
  std::vector<Pending> pending;

  static constexpr std::size_t kMostPending = 100'000;
  void add(const Pending& one) {
    pending.size() < kMostPending ? pending.push_back(one) : void(++totals.pending_omitted);
  }
};

struct Snapshot {
  Name process, version;
  std::vector<Device> devices;
};

std::string encode(const Snapshot& snapshot);
// Nothing if it is damaged, or from a release with other records.
std::optional<Snapshot> decode(std::string_view bytes);

}  // namespace weft::stats
