// Executes a send, write or read: checks keys and queue pairs at both NICs, applies injected faults
// and speed limits, moves the bytes, and delivers the target's completion.
#include "efa/wire.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <optional>

#include "efa/nic_thread.h"
#include "efa/process.h"

namespace efa {
namespace {

using dma::Kind;

constexpr std::int64_t kRetryNanoseconds = 100'000;
// A speed-limited link that has been idle may exceed its limit until it has made up for this much
// of the idle time. The emulator moves bytes only when a thread polls or wakes, so without this
// allowance the link would fall short of its limit.
constexpr std::int64_t kCatchUpNanoseconds = 4'000'000;
constexpr std::uint32_t kBurst = 256 << 10, kSlowBurst = 16 << 10;

std::int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Attempt finished(Status status) { return {Step::finished, status}; }

// Locates a segment's memory. Returns nothing unless the segment's key names a live region in the
// queue pair's domain that covers the whole segment and allows the access.
std::optional<dma::Place> find(State& state, int nic, const QueuePairEntry& pair,
                               const Segment& segment, std::uint32_t access) {
  const RegionEntry& region = state.nic(nic).regions[segment.key % kMaxRegions];
  const bool remote = (access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)) != 0;
  const std::uint32_t key = region.key, compared = remote ? UINT32_MAX : kLocalKeyMask;
  if (key == 0 || ((key ^ segment.key) & compared) != 0 || region.owner != pair.owner ||
      region.domain != pair.domain || (region.access & access) != access) {
    return std::nullopt;
  }
  const std::uint64_t offset = segment.address - region.start, length = region.memory.length;
  if (offset > length || segment.length > length - offset) return std::nullopt;
  return dma::Place{nic, region.memory, offset};
}

// Locates the memory of a segment that `find` has already validated.
dma::Place place_of(State& state, int nic, const Segment& segment) {
  const RegionEntry& region = state.nic(nic).regions[segment.key % kMaxRegions];
  return {nic, region.memory, segment.address - region.start};
}

// One attempt to take an operation further, acting as both the initiating and the target NIC.
class OperationAttempt {
 public:
  OperationAttempt(Adapter& adapter, Operation& operation)
      : adapter_(adapter),
        state_(adapter.state),
        operation_(operation),
        source_(*operation.queue_pair->entry),
        target_nic_(state_.nic(operation.target_nic)),
        target_(target_nic_.queue_pairs[operation.target_queue_pair % kMaxQueuePairs]),
        sender_(operation.kind == Kind::read ? target_nic_ : adapter.nic),
        receiver_(operation.kind == Kind::read ? adapter.nic : target_nic_) {}

  Attempt run() {
    if (const Status status = check_locally(); status != Status::ok) return finished(status);
    if (adapter_.nic.health != Health::working || target_nic_.health != Health::working) {
      return wait_while_unreachable();
    }
    operation_.unreachable_since = 0;
    if (operation_.retry_at != 0 && now() < operation_.retry_at) return {Step::blocked};
    if (is_busy(sender_, sender_.sending_until)) {
      return {operation_.kind == Kind::read ? Step::blocked : Step::link_busy};
    }
    if (is_busy(receiver_, receiver_.receiving_until)) return {Step::blocked};

    operation_.queue_pair->answered |= 1ULL << operation_.target_nic;
    const std::unique_lock access_lock(adapter_.usage.access_lock, std::try_to_lock);
    if (!access_lock) return {Step::blocked};
    owner_ = target_.opened_by;
    adapter_.usage.accessing = {owner_, operation_.target_nic};
    if (!state_.alive(owner_) || !target_is_open()) return finished(Status::no_queue_pair);
    return operation_.kind == Kind::send ? send() : access_memory();
  }

  // Wakes the NIC thread of a target that `run` left a completion for. This comes after `run` has
  // released the target's lock, because the woken thread may take the caller's processor.
  void wake_target() const {
    if (to_wake_ != nullptr) wake_nic_thread(*to_wake_);
  }

 private:
  std::span<const Segment> segments() const {
    return std::span(operation_.segments).first(operation_.count);
  }

  Status check_locally() const {
    if (adapter_.nic.health == Health::failed) return Status::local_fault;
    if (operation_.length > (operation_.kind == Kind::send ? kMaxSend : kMaxRdma)) {
      return Status::too_long;
    }
    const std::uint32_t access = operation_.kind == Kind::read ? IBV_ACCESS_LOCAL_WRITE : 0;
    for (const Segment& segment : segments()) {
      if (!find(state_, adapter_.index, source_, segment, access)) return Status::bad_local_key;
    }
    return Status::ok;
  }

  // Blocks the operation while its own NIC or the target's is out of service, and fails it once
  // Limits::timeout_ms has passed.
  Attempt wait_while_unreachable() {
    if (operation_.unreachable_since == 0) operation_.unreachable_since = now();
    const auto waited =
        static_cast<std::uint64_t>(now() - operation_.unreachable_since) / 1'000'000;
    if (waited < current(state_.limits.timeout_ms)) return {Step::blocked};
    const bool answered = (operation_.queue_pair->answered >> operation_.target_nic & 1) != 0;
    return finished(answered ? Status::stopped_answering : Status::never_answered);
  }

  // Only a send is checked against the target's qkey. No source says that hardware checks the qkey
  // of RDMA, so a late write reaches whichever queue pair has its target's number now.
  bool target_is_open() const {
    return operation_.target_queue_pair < kMaxQueuePairs && target_.opened_by == owner_ &&
           (operation_.kind != Kind::send || target_.key == operation_.target_key);
  }
  std::unique_lock<RobustLock> try_locking_target_queues() const {
    return {target_nic_.usage(owner_).queue_lock, std::try_to_lock};
  }
  bool target_has_our_address() const {
    return target_nic_.domains[target_.domain].address_handles[adapter_.index] > 0;
  }

  static bool is_busy(const Nic& nic, const std::atomic<std::int64_t>& until) {
    return nic.megabits != 0 && now() < until;
  }
  static void occupy(const Nic& nic, std::atomic<std::int64_t>& until, std::uint64_t bytes) {
    const std::uint64_t megabits = nic.megabits;
    if (megabits == 0) return;
    until = std::max(until.load(), now() - kCatchUpNanoseconds) +
            static_cast<std::int64_t>(bytes * 8000 / megabits);
  }
  void account(std::uint64_t bytes) {
    sender_.count(kBytesSent, bytes);
    receiver_.count(kBytesReceived, bytes);
    occupy(sender_, sender_.sending_until, bytes);
    occupy(receiver_, receiver_.receiving_until, bytes);
  }

  Receive next_receive() const {
    return target_nic_.receive_at(operation_.target_queue_pair, target_.taken);
  }

  // Handles a target with no receive posted: schedules a retry, or fails once retries run out.
  Attempt refuse() {
    if (operation_.refusals == 0) adapter_.nic.count(kNotReady);
    const std::uint32_t retries = operation_.queue_pair->rnr_retries;
    if (operation_.refusals++ >= retries && retries != kRetryForever) {
      return finished(Status::not_ready);
    }
    operation_.retry_at = now() + kRetryNanoseconds;
    return {Step::blocked};
  }

  Arrival arrival() const {
    return {.length = static_cast<std::uint32_t>(operation_.length),
            .immediate = operation_.immediate,
            .queue_pair = static_cast<std::uint16_t>(operation_.target_queue_pair),
            .receive = target_.taken,
            .source_queue_pair = static_cast<std::uint16_t>(operation_.queue_pair->qp_base.qp_num),
            .source_nic = static_cast<std::uint8_t>(adapter_.index),
            .write = operation_.kind == Kind::write,
            .has_immediate = operation_.has_immediate,
            .unsolicited = operation_.kind == Kind::write && target_.unsolicited,
            .source_known = target_has_our_address()};
  }

  void deliver_completion(const Arrival& inbound) {
    // The target may have destroyed its queue pair while a signal had this process stopped, because
    // RobustLock::await_holder does not wait for a stopped holder.
    if (!target_is_open()) return;
    CompletionQueueEntry& queue = state_.completion_queues[target_.completion_queue];
    if (!inbound.unsolicited) target_.taken += next_receive().count;
    if (!reserve_completion(queue)) return;
    const std::uint32_t position = queue.arrived.load(std::memory_order_relaxed);
    state_.rings[target_.completion_queue].arrivals[position & (queue.depth - 1)] = inbound;
    queue.arrived.store(position + 1, std::memory_order_release);
    if (queue.direct) to_wake_ = &state_.processes[owner_ % kMaxProcesses];
  }

  Status check(const Receive& receive) const {
    std::uint64_t room = 0;
    for (const Segment& segment : std::span(receive.segments).first(receive.count)) {
      if (!find(state_, operation_.target_nic, target_, segment, IBV_ACCESS_LOCAL_WRITE)) {
        return Status::bad_local_key;
      }
      room += segment.length;
    }
    return room < operation_.length ? Status::too_long : Status::ok;
  }

  void gather(std::span<std::byte> message) const {
    if (operation_.is_inline) {
      std::memcpy(message.data(), operation_.inline_bytes.data(), message.size());
    }
    const dma::Memory buffer = dma::buffer(message);
    std::uint64_t offset = 0;
    for (const Segment& segment : segments()) {
      const dma::Piece whole{0, segment.length};
      dma::copy(Kind::send, place_of(state_, adapter_.index, segment),
                {adapter_.index, buffer, offset}, {&whole, 1});
      offset += segment.length;
    }
  }

  // Copies a send's payload into the target's staging ring. Returns false if the ring is too full.
  bool stage(Arrival& inbound) {
    constexpr std::uint32_t kSize = CompletionRings::kStaging;
    CompletionQueueEntry& queue = state_.completion_queues[target_.completion_queue];
    std::uint32_t start = queue.staging_used;
    if (start % kSize + inbound.length > kSize) start += kSize - start % kSize;
    if (start + inbound.length - queue.staging_freed > kSize) return false;
    gather(std::span(state_.rings[target_.completion_queue].staging)
               .subspan(start % kSize, inbound.length));
    inbound.staged = true;
    inbound.staged_end = queue.staging_used = start + inbound.length;
    return true;
  }

  Attempt send() {
    const auto lock = try_locking_target_queues();
    if (!lock) return {Step::blocked};
    if (!target_.has_receive()) return refuse();
    const Receive receive = next_receive();
    Arrival inbound = arrival();
    inbound.status = check(receive);
    if (inbound.status != Status::ok) {
      deliver_completion(inbound);
      return finished(inbound.status == Status::too_long ? Status::too_long_for_peer
                                                         : Status::bad_peer_status);
    }
    if (!stage(inbound)) {
      std::array<std::byte, kMaxSend> bytes;
      const std::span message = std::span(bytes).first(inbound.length);
      gather(message);
      if (!scatter(state_, operation_.target_nic, message, receive)) {
        return finished(Status::no_queue_pair);
      }
    }
    account(inbound.length);
    deliver_completion(inbound);
    return finished(Status::ok);
  }

  // Cuts bytes [begin, end) of a transfer whose destination starts at `address` into pieces, and
  // returns their number. If Hardware::shuffle is set, the cuts and the order of the pieces are
  // random, to model packets that arrive out of order. Otherwise there is one piece.
  std::size_t cut(std::uint64_t address, std::uint64_t begin, std::uint64_t end,
                  std::span<dma::Piece, dma::kMaxPieces> pieces) {
    const Hardware& hardware = state_.hardware;
    const std::uint64_t grain = hardware.in_order_128 ? 128 : 1;
    std::size_t count = 0;
    for (int cuts = hardware.shuffle ? 3 : 0; cuts > 0 && end - begin > 1; --cuts) {
      const std::uint64_t point = begin + 1 + adapter_.random_below(end - begin - 1);
      const std::uint64_t excess = (address + point) % grain;
      if (excess >= point - begin) continue;
      pieces[count++] = {begin, point - excess - begin};
      begin = point - excess;
    }
    pieces[count++] = {begin, end - begin};
    for (std::size_t i = 1; i < count; ++i) {
      std::swap(pieces[i], pieces[adapter_.random_below(i + 1)]);
    }
    if (hardware.shuffle && hardware.repeats && adapter_.random_below(16) == 0) {
      pieces[count++] = pieces[0];
    }
    return count;
  }

  // Moves the next burst of a read or write. A long transfer is divided into bursts, so that other
  // operations can run between them, and it may start with any burst. Bursts meet at destination
  // addresses that are multiples of 128, so that no aligned 128-byte block is split.
  Attempt move_burst(const dma::Place& remote) {
    const bool read = operation_.kind == Kind::read;
    const Segment& local = operation_.segments[0];
    const std::uint64_t address = read ? local.address : operation_.remote_address;
    const bool starting = operation_.burst_size == 0;
    if (starting) {
      const bool slow = sender_.megabits != 0 || receiver_.megabits != 0;
      operation_.burst_size = slow ? kSlowBurst : state_.hardware.shuffle ? kBurst : kMaxRdma;
    }
    const std::uint64_t size = operation_.burst_size, skew = address % 128;
    const std::uint64_t bursts = std::max<std::uint64_t>(1, (operation_.length + size - 1) / size);
    if (operation_.bursts_done == bursts) return finished(Status::ok);
    if (starting && state_.hardware.shuffle) operation_.first_burst = adapter_.random_below(bursts);

    const std::uint64_t burst = (operation_.first_burst + operation_.bursts_done) % bursts;
    const std::uint64_t begin = burst == 0 ? 0 : burst * size - skew;
    const std::uint64_t end = burst + 1 == bursts ? operation_.length : (burst + 1) * size - skew;
    std::array<dma::Piece, dma::kMaxPieces> room;
    const std::span pieces = std::span(room).first(cut(address, begin, end, room));
    const dma::Place near = place_of(state_, adapter_.index, local);
    errno = 0;
    if (!dma::copy(operation_.kind, read ? remote : near, read ? near : remote, pieces)) {
      if (errno == EPERM || errno == ENOSYS) {
        die("process_vm_writev is refused; run every rank as one user, and allow ptrace");
      }
      return finished(errno == ESRCH ? Status::no_queue_pair : Status::bad_remote_key);
    }
    account(end - begin);
    return ++operation_.bursts_done == bursts ? finished(Status::ok) : Attempt{Step::moved};
  }

  Attempt access_memory() {
    if (!target_has_our_address()) return finished(Status::unknown_to_peer);
    if (operation_.has_immediate && source_.unsolicited != target_.unsolicited) {
      return finished(Status::feature_mismatch);
    }
    const Segment range{operation_.remote_address, static_cast<std::uint32_t>(operation_.length),
                        operation_.remote_key};
    const auto remote =
        find(state_, operation_.target_nic, target_, range,
             operation_.kind == Kind::read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE);
    if (!remote) return finished(Status::bad_remote_key);

    const Attempt attempt = move_burst(*remote);
    if (attempt.step == Step::finished && attempt.status == Status::ok &&
        operation_.has_immediate) {
      const auto lock = try_locking_target_queues();
      if (!lock) return {Step::blocked};
      if (!target_.unsolicited && !target_.has_receive()) return refuse();
      deliver_completion(arrival());
    }
    return attempt;
  }

  Adapter& adapter_;
  State& state_;
  Operation& operation_;
  const QueuePairEntry& source_;
  Nic& target_nic_;
  QueuePairEntry& target_;
  // The NICs that send and receive the payload. For a read, the sender is the target NIC.
  Nic &sender_, &receiver_;
  ProcessToken owner_ = 0;  // The process whose queue pair was the target when the attempt began.
  ProcessEntry* to_wake_ = nullptr;
};

}  // namespace

Attempt execute(Adapter& adapter, Operation& operation) {
  if (operation.unsupported) return finished(Status::unsupported);
  if (operation.target_nic < 0) return finished(Status::bad_address_handle);
  OperationAttempt attempt(adapter, operation);
  const Attempt outcome = attempt.run();
  attempt.wake_target();
  return outcome;
}

bool scatter(State& state, int nic, std::span<std::byte> message, const Receive& receive) {
  const dma::Memory buffer = dma::buffer(message);
  std::uint64_t offset = 0;
  for (const Segment& segment : std::span(receive.segments).first(receive.count)) {
    const dma::Piece piece{0, std::min<std::uint64_t>(segment.length, message.size() - offset)};
    if (!dma::copy(Kind::receive, {nic, buffer, offset}, place_of(state, nic, segment),
                   {&piece, 1})) {
      return false;
    }
    offset += piece.length;
  }
  return true;
}

bool reserve_completion(CompletionQueueEntry& queue) {
  if (queue.unread++ < queue.depth) return true;
  queue.overrun = true;
  return false;
}

}  // namespace efa
