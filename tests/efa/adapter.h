// One process's private state for one emulated NIC, and the verbs objects that the process creates
// on that NIC.
#pragma once

#pragma GCC visibility push(default)
#include <infiniband/efadv.h>
#pragma GCC visibility pop

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "efa/state.h"

namespace efa {

struct Adapter;
struct QueuePair;

// The value of rnr_retry that verbs defines as "retry without limit".
inline constexpr std::uint32_t kRetryForever = 7;

struct Device : ibv_device {
  int nic;
};

struct Domain : ibv_pd {
  Adapter* adapter;
  std::atomic<int> users;
};

struct AddressHandle : ibv_ah {
  int nic;
};

// A work request on a send queue.
struct Operation {
  Operation* next;
  QueuePair* queue_pair;
  std::uint64_t id;
  dma::Kind kind;
  bool has_immediate, is_inline;
  bool unsupported;  // The descriptor asked for something that the queue pair cannot do.
  std::uint32_t immediate;
  std::uint64_t length;
  std::uint32_t count;
  std::array<Segment, kMaxSendSegments> segments;
  std::array<std::byte, kMaxInline> inline_bytes;
  // The index of the NIC that the operation goes to. It is negative if the work request has no
  // address handle, or has one from another protection domain.
  int target_nic;
  std::uint32_t target_queue_pair, target_key;
  std::uint32_t remote_key;
  std::uint64_t remote_address;

  // How many more times Adapter::advance skips the operation, so that later ones overtake it.
  std::uint32_t turns_to_wait;
  // A long read or write is divided into bursts of `burst_size` bytes, and each attempt to execute
  // it moves one burst. It starts with burst number `first_burst` and wraps around. `burst_size` is
  // zero until the first burst is moved.
  std::uint32_t burst_size, first_burst, bursts_done;
  // How many times the target has had no receive posted for this operation.
  std::uint32_t refusals;
  // Two times in steady-clock nanoseconds, each zero if it does not apply. `retry_at` is when to
  // try again after finding no receive posted at the target. `unreachable_since` is when the
  // operation first found that its own NIC or the target's had failed or was cut off.
  std::int64_t retry_at, unreachable_since;
};

class OperationList {
 public:
  bool empty() const { return first_ == nullptr; }
  void push_back(Operation& operation) {
    operation.next = nullptr;
    (empty() ? first_ : last_->next) = &operation;
    last_ = &operation;
  }
  void push_front(Operation& operation) {
    if (empty()) last_ = &operation;
    operation.next = std::exchange(first_, &operation);
  }
  Operation& pop_front() { return *std::exchange(first_, first_->next); }

 private:
  Operation *first_ = nullptr, *last_ = nullptr;
};

struct Completion {
  std::uint64_t id;
  QueuePair* queue_pair;  // Null once the queue pair has been destroyed.
  bool inbound;
  Arrival details;
};

// The rings of the direct path. `entries` is empty until the provider asks for the ring.
struct SendRing {
  std::vector<SendDescriptor> entries;
  // How many entries the provider has posted, and how many the NIC has read, both modulo 65,536.
  std::uint32_t doorbell;
  std::uint16_t fetched;
};
struct CompletionRing {
  std::vector<CompletionDescriptor> entries;
  std::uint32_t published;
  std::uint32_t doorbell;  // The provider writes it to ask for interrupts, which are not emulated.
};

struct CompletionQueue : ibv_cq_ex, efadv_cq {
  Adapter* adapter;
  CompletionQueueEntry* entry;
  CompletionRings* rings;
  std::atomic<int> users;
  // How many entries of the shared arrivals ring have been moved to `ready`.
  std::uint32_t collected;
  // A ring of the completions that can be polled, from `first_ready` up to `end_ready`.
  std::unique_ptr<Completion[]> ready;
  std::uint32_t first_ready, end_ready;
  // The completion that was polled last, which the ibv_wc_read_* calls describe.
  Completion polled;
  CompletionRing ring;

  Completion& ready_at(std::uint32_t position) { return ready[position & (cqe - 1)]; }
};

struct QueuePair : ibv_qp_ex {
  Adapter* adapter;
  QueuePairEntry* entry;
  CompletionQueue *send_queue, *receive_queue;
  ibv_qp_cap capacity;
  std::uint64_t allowed_operations;
  bool signals_all;
  std::uint32_t rnr_retries;
  // One bit for each NIC that has ever answered this queue pair. A timeout reports a different
  // status for a NIC that has never answered.
  std::uint64_t answered;
  // The number of work requests in each queue. A request counts until its completion is polled. On
  // the direct path only sends are counted, and only until their completions are published.
  std::uint32_t sends_open, receives_open;
  // The wr_id of each receive that was posted through verbs, by the id in its descriptors. It is
  // null on the direct path, where the provider keeps such a table itself.
  std::unique_ptr<std::uint64_t[]> receive_ids;
  SendRing ring;

  std::unique_ptr<Operation[]> operations;
  // How many of `operations` have ever been used. Records are reused from `spare` first, so that a
  // deep queue does not touch all its pages.
  std::uint32_t operations_touched;
  // `spare` holds finished records for reuse. `batch` holds the work requests that have been
  // started since ibv_wr_start, until ibv_wr_complete submits them.
  OperationList spare, batch;
  // The work request that the ibv_wr_set_* calls fill in. It is null once the batch has an error.
  Operation* building;
  int batch_error;

  // Copies a work request into a free record. The send queue must have room.
  Operation& open_operation(const Operation& request);
};

struct Adapter {
  Adapter(State& machine, int nic_index, ProcessToken owner);

  // Takes ownership of the first free entry of a table that the machine's processes share,
  // searching from index `from` and wrapping around. An entry whose owner has died counts as free.
  // Returns null if the table is full.
  template <class Entry, std::size_t size>
  Entry* claim(std::array<Entry, size>& table, std::size_t from = 0) {
    for (std::size_t i = 0; i < size; ++i) {
      Entry& entry = table[(from + i) % size];
      ProcessToken previous = entry.owner;
      if (state.alive(previous) || !entry.owner.compare_exchange_strong(previous, token)) continue;
      if (previous != 0) await_accesses_to(previous);
      return &entry;
    }
    return nullptr;
  }
  // Waits until no process is still accessing the queues or memory of a process that has died, so
  // that the dead process's table entries can be reused.
  void await_accesses_to(ProcessToken dead);

  std::uint32_t random_below(std::uint64_t bound) {
    return static_cast<std::uint32_t>(random() % bound);
  }

  // Executes a newly posted operation, or leaves it in `waiting` for later. The caller must hold
  // `mutex`, as must the callers of the methods that follow.
  void submit(Operation& operation);
  // Visits up to kTurnsPerAdvance of the waiting operations, and tries once to execute each that is
  // not being held back for reordering. Returns true if any operation moved data, finished, or came
  // closer to the end of its delay.
  bool advance();
  // Calls `advance` until it returns true, or every waiting operation has had a turn.
  bool advance_any();
  // Moves the inbound completions that senders have left for the queue into its `ready` ring, and
  // copies staged payloads into their receive buffers.
  void collect_arrivals(CompletionQueue& queue);
  // Removes one of the oldest completions from the queue. Ends the process if the queue has
  // overrun.
  std::optional<Completion> take_completion(CompletionQueue& queue);
  // Cancels the unfinished operations and unused receives of a queue pair that is being destroyed.
  // Each leaves a flush error in its completion queue, behind the completions that are there.
  void flush(QueuePair& queue_pair);

  State& state;
  const int index;
  Nic& nic;
  const ProcessToken token;
  NicUsage& usage;

  std::mutex mutex;
  std::minstd_rand random;
  std::atomic<std::uint32_t> waiting_count = 0;
  OperationList waiting;
  std::array<QueuePair*, kMaxQueuePairs> queue_pairs{};
  std::vector<CompletionQueue*> completion_queues;
  // The queue pairs, and the number of completion queues, that are on the direct path.
  std::vector<QueuePair*> direct_queue_pairs;
  std::atomic<int> completion_rings = 0;
  // The index in Nic::regions at which the next registration starts to search for a free entry. It
  // is only a hint, because other processes claim entries of the same table.
  std::size_t first_free_region = 0;
};

// Each overload fills in the function pointers through which verbs.h posts and polls.
void install_data_path(ibv_context& context);
void install_data_path(QueuePair& queue_pair);
void install_data_path(CompletionQueue& queue);

ibv_gid gid_of(const State& state, int nic);

// Each overload converts a pointer to a verbs structure into the emulator's object that contains
// it.
inline Domain& object(ibv_pd* domain) { return *static_cast<Domain*>(domain); }
inline QueuePair& object(ibv_qp_ex* pair) { return *static_cast<QueuePair*>(pair); }
inline QueuePair& object(ibv_qp* pair) { return object(reinterpret_cast<ibv_qp_ex*>(pair)); }
inline CompletionQueue& object(ibv_cq_ex* queue) { return *static_cast<CompletionQueue*>(queue); }
inline CompletionQueue& object(efadv_cq* queue) { return *static_cast<CompletionQueue*>(queue); }
inline CompletionQueue& object(ibv_cq* queue) {
  return object(reinterpret_cast<ibv_cq_ex*>(queue));
}

}  // namespace efa
