// The snapshot that a process gives `weft stats`: its counters so far, and the operations that are
// still pending.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/deadline.h"
#include "common/limits.h"
#include "common/process_name.h"

namespace weft::stats {

// The number of buckets in a latency histogram. Bucket i counts latencies of up to 2^i microseconds
// that no earlier bucket counts, and the last bucket counts all longer ones.
inline constexpr unsigned kBuckets = 24;

// How long taking one snapshot may wait, in all, for the locks of devices and workers. A device
// whose lock is still held after that is reported as stuck.
inline constexpr std::chrono::seconds kLongestWaitForLocks{2};

// The counters of one rail or one peer.
struct Traffic {
  std::uint64_t sent_bytes = 0, received_bytes = 0;
  // The numbers of whole messages for a peer. For a rail they count stripes and eager packets
  // instead, because one message may use several rails.
  std::uint64_t sent_messages = 0, received_messages = 0;
  std::uint64_t retries = 0, failovers = 0;
  // The time that sends have waited for the peer to post its receives. It is zero for a rail.
  std::uint64_t receiver_wait_ns = 0;
  // The sum of all the latencies that the histogram `latencies` counts. A latency is the time from
  // the start of a send to its completion, and only a sample of sends is timed.
  std::uint64_t latency_ns = 0;
  std::array<std::uint64_t, kBuckets> latencies{};

  void add_latency(std::chrono::nanoseconds time);
  Traffic& operator+=(const Traffic& other);
  // Subtracts an earlier reading of the same counters. Each difference is clamped at zero, because
  // a process's counters can restart between snapshots.
  Traffic& operator-=(const Traffic& other);
};

using Name = FixedText<64>;

struct RailTraffic {
  Name name;  // The name of the rail's NIC.
  Traffic traffic;
};

struct PeerTraffic {
  ProcessName name;
  Traffic traffic;
};

// The kind of a pending operation.
enum class Work : std::uint8_t { connect, send, receive, flush, put, get, signal, window };
// What a pending operation is waiting for. Each name is a `waits_for` value of `weft stats`.
enum class Awaited : std::uint8_t {
  // The peer's reply to a connect request.
  answer,
  // The peer to post the matching receive.
  receive,
  // Room in a local queue, or libfabric's own connection to the peer. A receive is in this state
  // until its grant has been put into a packet.
  queue,
  // The NIC's completion.
  completion,
  // The peer's ArrivalReport, which says which stripes to retransmit after a rail has failed or an
  // endpoint has been reopened.
  repair,
  // The peer to send the data.
  send,
  // The remaining stripes of a message that has partly arrived.
  rest,
  // The peer to retire earlier RMA operations.
  room,
  // The peer's acknowledgement of an RMA operation.
  receipt,
  // The peer to register its part of an RMA window.
  part
};

// One operation that has started and not yet finished.
struct Pending {
  ProcessName peer;
  std::uint32_t connection = 0;
  std::uint32_t stalled_ms = 0;  // The time since the operation's connection last moved a message.
  std::uint32_t bytes = 0;  // The message's size. For a receive, this is the buffer's capacity.
  std::uint8_t rails = 0;   // A mask of the rails that the operation is waiting on.
  Work work{};
  Awaited awaited{};
  std::uint8_t peer_silent = 0;
};

// The state of a device's rails, and what `weft drill` needs to decide whether a drill is safe.
struct Failover {
  Name why_off;  // Empty unless the settings or the provider rule failover out.
  std::chrono::milliseconds rail_timeout{}, peer_timeout{};
  std::uint32_t connections = 0, failed_connections = 0;
  // The number of connections whose peer has failover off, or has only one rail.
  std::uint32_t unprotected_connections = 0;
  RailMask standby = 0;
  RailMask down = 0;      // The rails that are out of service to at least one connected peer.
  RailMask slow = 0;      // The rails that are far slower than the others to at least one peer.
  RailMask silenced = 0;  // The rail that a drill is silencing now, if there is one.
};

struct Device {
  struct Totals {
    Name name;
    std::uint64_t registered_bytes = 0, registered_buffers = 0;
    // The number of pending operations that are left out of `pending`, because that list already
    // holds kMostPending.
    std::uint64_t pending_omitted = 0;
    // 1 if a call held one of the device's locks for too long, so that the device's figures are
    // incomplete.
    std::uint64_t stuck = 0;
  } totals;
  std::vector<RailTraffic> rails;
  std::vector<PeerTraffic> peers;
  std::vector<Pending> pending;
  Failover failover;

  static constexpr std::size_t kMostPending = 100'000;
  void add(const Pending& one) {
    pending.size() < kMostPending ? pending.push_back(one) : void(++totals.pending_omitted);
  }
};

// One rank of an NCCL communicator. Only Weft's profiler plugin learns of these.
struct Communicator {
  std::uint64_t id = 0;           // The `commId` of NCCL's log, which is the same on every rank.
  std::uint64_t collectives = 0;  // How many collectives this rank has entered.
  std::int32_t rank = 0;
  std::int32_t ranks = 0;  // Zero if NCCL does not say.
};

// What does not change while a process runs, once NCCL has told it its rank.
struct Identity {
  ProcessName process;
  Name job;  // The launcher's name for the job, or the id of its largest communicator, or empty.
  Name version;
  // Tells apart launches that share a job's name, such as the steps of one Slurm job. It is zero
  // without a launcher.
  std::uint64_t launch = 0;
};

// The outcome of the latest inquiry that `weft why` has asked for.
struct Answer {
  std::uint64_t request = 0;  // The latest request that an inquiry has answered.
  std::string findings;       // Its findings, from diagnosis::Findings::encode.
};

struct Snapshot : Identity {
  std::vector<Communicator> communicators;
  std::vector<Device> devices;
  Answer answer;
  Time taken_at{};  // When the snapshot was finished, by the process's own clock.
};

std::string encode(const Snapshot& snapshot);
// Returns nothing if the bytes are damaged, or come from a release of Weft with another encoding.
std::optional<Snapshot> decode(std::string_view bytes);

}  // namespace weft::stats
