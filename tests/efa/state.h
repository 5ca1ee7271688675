// The state of an emulated machine, laid out as the file that all the machine's processes map. The
// file is sparse and starts as zeros, so a table costs memory only where it is used.
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "efa/descriptors.h"
#include "efa/dma.h"

namespace efa {

// The environment variable that names the folder of the machine that a process runs on.
inline constexpr const char* kMachineVariable = "EFA_EMULATOR_MACHINE";

inline constexpr int kMaxNics = 64;
inline constexpr std::uint32_t kMaxProcesses = 256;
inline constexpr std::uint32_t kMaxCompletionQueues = 1024;
// The most resources of each kind that one NIC can hold.
inline constexpr std::uint32_t kMaxDomains = 256;
inline constexpr std::uint32_t kMaxQueuePairs = 256;
inline constexpr std::uint32_t kMaxRegions = 1 << 16;
// The most entries that one send, receive or completion queue can hold.
inline constexpr std::uint32_t kMaxSendDepth = 4096;
inline constexpr std::uint32_t kMaxReceiveDepth = 8192;
inline constexpr std::uint32_t kMaxReceiveDescriptors = 4 * kMaxReceiveDepth;
inline constexpr std::uint32_t kMaxCompletions = 1 << 17;
// The limits of one operation: its number of segments, and its size in bytes.
inline constexpr std::uint32_t kMaxSendSegments = 2;
inline constexpr std::uint32_t kMaxReceiveSegments = 3;
inline constexpr std::uint32_t kMaxInline = 32;
inline constexpr std::uint32_t kMaxSend = 8928;
inline constexpr std::uint32_t kMaxRdma = 1 << 30;

inline constexpr std::uint64_t kUnlimited = UINT64_MAX;

// The status of a completed operation, with EFA's values. libfabric reports it as prov_errno.
enum class Status : std::uint8_t {
  ok = 0,
  flushed = 1,
  local_fault = 2,
  unsupported = 3,
  bad_address_handle = 4,
  bad_local_key = 5,
  too_long = 6,
  bad_remote_key = 7,
  no_queue_pair = 9,
  not_ready = 10,
  too_long_for_peer = 11,
  bad_peer_status = 12,
  stopped_answering = 13,
  unknown_to_peer = 14,
  never_answered = 15,
  feature_mismatch = 18,
};

// A lock that the kernel frees when its holder dies.
class RobustLock {
 public:
  void initialize();
  bool try_lock();
  void unlock() { pthread_mutex_unlock(&mutex_); }
  // Returns once the thread that now holds the lock has released it, died or been stopped by a
  // signal. The caller does not hold the lock afterwards.
  void await_holder();
  pid_t holder() const;  // The id of the thread that holds the lock, or zero if it is free.

 private:
  pthread_mutex_t mutex_;
};

// Identifies one process on the machine, and is never reused. Zero means no process. The token
// modulo kMaxProcesses is the process's index in State::processes.
using ProcessToken = std::uint32_t;

struct ProcessEntry {
  // The process holds this lock until it dies, so other processes can tell without a system call
  // whether it is alive.
  RobustLock alive_lock;
  std::atomic<ProcessToken> token;
  // The futex on which the process's NIC thread naps. To wake it, others set this to zero.
  std::atomic<std::uint32_t> nic_thread_may_nap;
};

enum Resource : std::uint8_t { kDomains, kQueuePairs, kRegions, kResources };

// One process's use of one NIC.
struct alignas(64) NicUsage {
  // Another process holds this lock while it takes one of this process's receives, or leaves a
  // completion for it.
  RobustLock queue_lock;
  // This process holds `access_lock` during each attempt at one of its own operations, and
  // `accessing` then names the target. Long copies happen under this lock alone, so a process that
  // is stopped in one does not keep other senders from the target.
  RobustLock access_lock;
  struct alignas(8) Target {
    ProcessToken process;
    std::int32_t nic;
    bool operator==(const Target&) const = default;
  };
  std::atomic<Target> accessing;
  // How many resources of each kind the process now holds on the NIC.
  std::array<std::atomic<std::uint32_t>, kResources> held;
};

// A protection domain. As in each of the machine's tables, an entry is free if its `owner` is zero
// or is a process that has died.
struct DomainEntry {
  std::atomic<ProcessToken> owner;
  // How many address handles the domain holds for each NIC. An RDMA read or write fails unless the
  // target's domain has a handle for the initiator's NIC.
  std::array<std::atomic<std::uint32_t>, kMaxNics> address_handles;
};

// A registered memory region.
struct RegionEntry {
  std::atomic<ProcessToken> owner;
  // The region's local and remote key, or zero once the region is deregistered. The key holds the
  // entry's index and a value derived from `generation`, so a stale key does not match.
  std::atomic<std::uint32_t> key;
  std::uint32_t generation, domain, access;
  std::uint64_t start;  // The address by which work requests name the region's first byte.
  dma::Memory memory;
};

struct Segment {
  std::uint64_t address;
  std::uint32_t length, key;
};

// A posted receive work request, as read from its descriptors.
struct Receive {
  std::uint16_t id, count;
  std::array<Segment, kMaxReceiveSegments> segments;
};

// The part of a queue pair that the processes which send to it need to see.
struct QueuePairEntry {
  std::atomic<ProcessToken> owner;
  // The owner's token while the queue pair accepts operations, which is from its move to the RTR
  // state until it is destroyed. Otherwise it is zero. A plain flag would not do, because it would
  // stay set when an owner died, and the entry's next owner would inherit it.
  std::atomic<ProcessToken> opened_by;
  // True if a write with immediate data to this queue pair consumes no posted receive.
  bool unsolicited;
  std::uint32_t key, domain, completion_queue;
  std::uint32_t descriptors;  // The size of the queue pair's ring in Nic::receives.
  // How many receive descriptors the owner has posted, and how many senders have consumed, both
  // modulo 65,536. On the direct path, `posted` is the doorbell that the provider writes.
  alignas(64) std::uint32_t posted;
  alignas(64) std::uint16_t taken;

  bool has_receive() { return taken != std::atomic_ref(posted).load(std::memory_order_acquire); }
};

// The completion that a send, or a write with immediate data, produces at its target. The
// initiator's process writes it into the target's CompletionRings.
struct Arrival {
  std::uint32_t length, immediate;
  // If `staged` is set, the send's payload is waiting in CompletionRings::staging, and this is the
  // position in that ring at which the payload ends.
  std::uint32_t staged_end;
  std::uint16_t queue_pair, receive, source_queue_pair;
  std::uint8_t source_nic;
  Status status;
  bool write : 1, has_immediate : 1, unsolicited : 1, source_known : 1, staged : 1;
};

// The part of a completion queue that other processes need to see.
struct CompletionQueueEntry {
  std::atomic<ProcessToken> owner;
  std::uint32_t depth;
  std::atomic<bool> overrun;
  std::atomic<bool> direct;  // True if the queue is on the direct path.
  // `unread` counts the completions that the owner has yet to poll, or on the direct path to
  // publish, and `arrived` all those ever put in CompletionRings::arrivals. `staging_freed` is the
  // position in CompletionRings::staging up to which the owner has copied payloads out, so that
  // senders may reuse the space.
  std::atomic<std::uint32_t> unread, arrived, staging_freed;
  // The position in the staging ring up to which senders have written payloads.
  std::uint32_t staging_used;
};

struct CompletionRings {
  // The size of the staging ring in bytes. A send's payload waits in that ring until the target
  // collects it and copies it into the receive buffer, which saves the sender a system call.
  static constexpr std::uint32_t kStaging = 1 << 18;
  std::array<std::byte, kStaging> staging;
  std::array<Arrival, kMaxCompletions> arrivals;
};

enum class Health : std::uint8_t { working, cut_off, failed };

enum Event : std::uint8_t {
  kBytesSent,
  kBytesReceived,
  kSends,
  kWrites,
  kReads,
  kErrors,
  kNotReady,
  kEvents
};

// The faults of a NIC's admin queue.
struct AdminQueue {
  // Stalls are numbered from one. `current_stall` is zero while the NIC answers admin commands.
  std::atomic<std::uint32_t> current_stall, last_stall;
  std::atomic<std::int64_t> timeout_ms;  // How long a command waits during the current stall.
  std::atomic<bool> refuses_addresses;
};

struct Nic {
  std::array<char, 32> name;
  std::uint64_t guid;
  std::atomic<Health> health;
  AdminQueue admin;
  std::atomic<std::uint64_t> megabits;  // The speed limit of the link. Zero means no limit.
  // While `megabits` limits the link, these are the times, in steady-clock nanoseconds, before
  // which the NIC may send no more bytes and receive no more bytes.
  std::atomic<std::int64_t> sending_until, receiving_until;
  alignas(64) std::array<std::atomic<std::uint64_t>, kEvents> events;

  std::array<NicUsage, kMaxProcesses> usages;
  std::array<DomainEntry, kMaxDomains> domains;
  std::array<QueuePairEntry, kMaxQueuePairs> queue_pairs;
  std::array<RegionEntry, kMaxRegions> regions;
  std::array<std::array<ReceiveDescriptor, kMaxReceiveDescriptors>, kMaxQueuePairs> receives;

  NicUsage& usage(ProcessToken token) { return usages[token % kMaxProcesses]; }
  // Returns the receive whose first descriptor is at this position in a queue pair's ring.
  Receive receive_at(std::uint32_t queue_pair, std::uint16_t position) const;
  void count(Event event, std::uint64_t amount = 1) {
    events[event].fetch_add(amount, std::memory_order_relaxed);
  }
};

// The capabilities of the machine's NICs, which are fixed when the machine is made.
struct Hardware {
  std::uint32_t device_id = 0, gigabits = 0;
  bool read = false, write = false, unsolicited = false;
  bool in_order_128 = false;  // Each aligned 128 bytes of a write land in order.
  bool confirms_128 = false;  // ibv_query_qp_data_in_order reports 128-byte ordering.
  bool repeats = false;       // Bytes of an unfinished write may land twice.
  bool dmabuf = true;
  bool direct_path = true;  // The provider may map the rings, and so bypass verbs.
  bool fork_safe = true;    // The kernel needs no ibv_fork_init.
  // If set, operations, pieces of writes and completions are reordered at random.
  bool shuffle = true;
  std::uint32_t send_depth = kMaxSendDepth, receive_depth = kMaxReceiveDepth;
  std::uint64_t seed = 1;
  // One bit for each NIC that is on the PCI bus but that ibv_get_device_list omits, as in a
  // container that was not given the NIC.
  std::uint64_t hidden_nics = 0;
};

// The machine's resource limits, which `tests/efa/control limit` may change while it runs.
struct Limits {
  std::uint64_t domains = kMaxDomains, queue_pairs = kMaxQueuePairs, registrations = kMaxRegions;
  std::uint64_t memlock = kUnlimited;
  // The hard RLIMIT_MEMLOCK. It is ignored unless it is above `memlock`.
  std::uint64_t memlock_hard = 0;
  // How long an operation waits for an unreachable NIC before it fails.
  std::uint64_t timeout_ms = 500;
};

// Reads a field of Limits atomically, because another process may be changing it.
inline std::uint64_t current(std::uint64_t& limit) { return std::atomic_ref(limit).load(); }

struct State {
  // A random number in every GID and GUID, so that another machine's addresses are refused.
  std::uint32_t identity;
  int nic_count;
  Hardware hardware;
  Limits limits;
  std::array<ProcessEntry, kMaxProcesses> processes;
  std::array<CompletionQueueEntry, kMaxCompletionQueues> completion_queues;
  std::array<CompletionRings, kMaxCompletionQueues> rings;
  Nic first_nic;  // The other NICs follow this one, at the end of the file.

  Nic& nic(int index) { return (&first_nic)[index]; }
  bool alive(ProcessToken token) const;
  // Waits for the attempts that are now touching a process's queues or memory on a NIC. To destroy
  // a queue pair or a region, its owner marks it closed and then calls this, so that no bytes land
  // afterwards.
  void await_accesses_to(NicUsage::Target target);
  // How many resources of one kind all living processes together hold on the NIC.
  std::uint64_t held(int nic, Resource resource);
};

struct Unmap {
  std::size_t size;
  void operator()(State* state) const;
};
using Mapping = std::unique_ptr<State, Unmap>;

// create_state and open_state map the state file in a machine's folder. On failure they return null
// and set errno.
Mapping create_state(const std::string& folder, int nics);
Mapping open_state(const std::string& folder);

}  // namespace efa
