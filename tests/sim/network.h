// A simulated network. It reorders, duplicates, delays and refuses as much as engine/transport.h
// allows, and is as strict about the engine's own conduct as efa-direct is.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <set>
#include <stdexcept>
#include <vector>

#include "engine/transport.h"
#include "sim/random.h"

namespace weft::sim {

// Thrown when the engine breaks a rule. require() throws it unless `holds` is true.
struct Violation : std::logic_error {
  using std::logic_error::logic_error;
};
void require(bool holds, const char* rule);

// How the network behaves in one run.
struct Conditions {
  // The chance, in percent, that a post is refused with "try again".
  unsigned try_again = 0;
  // The chance, in percent, that a packet or a piece of a write arrives a second time.
  unsigned repeat = 0;
  // The chance, in percent, that an operation is delayed by a random number of steps below 400,
  // where the usual delay is below 6.
  unsigned long_delay = 0;
  // The chance, in percent, that a post on a dead NIC fails at once.
  unsigned dead_refuses = 20;
  // The chance, in percent, that a write to a mailbox ends in a fault although its rail works.
  unsigned mail_fails = 0;
  unsigned queue_depth = 256;  // How many sends and writes one endpoint can hold.
  // If true, a send may complete once its bytes are copied and before they land, as on TCP.
  bool completes_early = false;
  // If true, messages between two endpoints stay in order, as on the efa fabric.
  bool sequenced = false;
  // If true, an operation that a broken NIC blocks ends in a fault, as on EFA. Otherwise it waits
  // for ever, as on TCP.
  bool times_out = false;
  // If true, closing an endpoint cancels its writes, but for packets that are on the wire already,
  // and a later endpoint with the same number takes the writes that were meant for it, as on EFA.
  // Otherwise its writes may land at any later time, as on TCP.
  bool cancels = false;
  // If true, the GPU can flush every NIC's writes without a read.
  bool gpu_flushes = true;
  // The simulated time that one step takes.
  Duration step = std::chrono::microseconds(10);

  static Conditions drawn_from(Random& random);
};

// Counts how often the network misbehaved in each way, so that tests can check that it did.
struct FaultCounts {
  std::uint64_t refused = 0, repeated = 0, overtaken = 0, split = 0, reopened = 0;
  std::uint64_t discarded = 0, lost_acknowledgements = 0, late_writes = 0;
  std::uint64_t stalls = 0, failed_closes = 0, reused_numbers = 0, flushes_without_nic = 0;
  std::uint64_t split_mail = 0, late_mail = 0, failed_mail = 0;
  std::uint64_t gathered = 0, copies_between_nics = 0, blocked_copies = 0;
};

class Network {
 public:
  using Id = std::uint64_t;

  struct Unread {
    engine::Completion completion;
    Id endpoint;
  };
  // One rail of one worker: the completion queue, the address vector and the failures that its
  // endpoints share.
  struct Nic {
    std::vector<Unread> completions;
    std::map<Id, unsigned> known;  // The address vector, with reference counts.
    std::vector<Id> endpoints;     // Every endpoint that the NIC has had, open or closed.
    const engine::Capabilities* host = nullptr;
    bool drops_outgoing = false, drops_incoming = false;
    bool dead = false;  // A dead NIC cannot even reach itself, or open an endpoint.
    // How the NIC's admin commands behave, which says nothing of its data path. A stalled NIC
    // closes nothing until it is healthy again. One that fails closes leaves its endpoints working
    // for good, although the provider lets go of them.
    enum class Admin : std::uint8_t { healthy, stalled, fails_closes } admin = Admin::healthy;
    bool ever_unfit = false;     // True if the NIC has ever been dead, or not healthy.
    bool may_stay_sick = false;  // True if the NIC has had a sickness that need not pass.
    std::set<unsigned> numbers;  // The queue-pair numbers that a new endpoint cannot have.
  };
  struct Receive {
    std::span<std::byte> buffer;
    engine::Operation* operation;
  };
  struct Target {
    RemoteAddr address;
    RemoteKey key;
    bool read = false;
    bool mail = false;  // True for a write to a mailbox, which has no immediate.
    bool copy = false;  // True for a worker's write to its own GPU.
  };

  Network(Random& random, const Conditions& conditions)
      : random_(random), conditions_(conditions) {}

  Id open_endpoint(Nic& nic, unsigned rail);
  // Closes an endpoint, whose number stays in Nic::numbers until the caller takes it out.
  void close_endpoint(Id id);
  // Has the provider let go of an endpoint that its NIC has failed to close.
  void leak_endpoint(Id id);
  unsigned number_of_endpoint(Id id) const { return numbers_.at(id); }
  // Makes all that this worker's NICs have written visible to its GPU. False if the GPU cannot.
  bool flush_gpu(const engine::Capabilities& host);
  void forget(const Nic& nic);

  engine::Memory register_memory(std::span<std::byte> bytes, bool on_gpu = false,
                                 RailMask rails = kAnyRail);
  void deregister_memory(const engine::Memory& memory);

  // expect_writes() and forbid_writes() track the receive buffers that the application has posted.
  // A write that lands anywhere else is a violation.
  void expect_writes(std::span<const std::byte> buffer);
  void forbid_writes(std::span<const std::byte> buffer);
  // expect_mail() and forbid_mail() track the regions that hold mailboxes. Mail for any other
  // region is refused.
  void expect_mail(const engine::Memory& memory) { mail_regions_.insert(memory.serial); }
  void forbid_mail(const engine::Memory& memory) { mail_regions_.erase(memory.serial); }

  // Returns how many bytes of this GPU buffer a NIC has written and a flush has then made visible
  // to the GPU. It also forgets the writes to the buffer, so that each is counted once.
  std::size_t take_visible(std::span<const std::byte> buffer);

  // A packet ends in `trailer`. Like its other bytes, those are read only when the packet lands.
  engine::Posted transmit(Id from, const engine::SendDesc& out, std::optional<Target> target,
                          std::optional<engine::Match> match = {},
                          std::span<const std::byte> trailer = {});
  engine::Posted receive(Id at, const Receive& receive, const engine::Memory& memory);
  engine::Posted receive_tagged(Id at, const Receive& receive, const engine::Memory& memory,
                                engine::Match match);

  // Delivers a packet that no simulated worker sent.
  void inject(Id to, std::uint32_t immediate, std::span<const std::byte> packet);

  void step();
  void skip(Duration time) { now_ += time; }
  // True if the endpoint belongs to another NIC of the same worker.
  bool are_neighbours(const Nic& nic, Id endpoint) const;
  // True if this worker has copied to its GPU between NICs that may both stay sick.
  bool has_copied_without_barrier(const engine::Capabilities& host) const;
  bool using_address(const Nic& nic, Id address) const;
  std::size_t posted_receives(const Nic& nic) const;
  bool quiet() const { return in_flight_.empty(); }
  Time now() const { return now_; }
  Random& random() { return random_; }
  const Conditions& conditions() const { return conditions_; }
  const FaultCounts& fault_counts() const { return fault_counts_; }
  void count_reopening() { ++fault_counts_.reopened; }
  void count_stall() { ++fault_counts_.stalls; }

 private:
  struct TaggedReceive {
    Receive receive;
    std::uint64_t serial;
  };
  struct TaggedMessage {
    std::vector<std::byte> bytes;
    std::uint32_t immediate;
  };
  struct Endpoint {
    Nic* nic;
    unsigned rail;
    std::deque<Receive> receives;
    // The tagged receives that await a message. A multimap keeps those with equal match bits in the
    // order of posting, which is the order in which they must be filled.
    std::multimap<engine::Match, TaggedReceive> tagged_receives;
    std::multimap<engine::Match, TaggedMessage> unmatched;
    unsigned queued = 0;
    bool leaked = false;  // True if the endpoint works, but the provider drops its completions.
  };
  struct Piece {
    std::size_t offset, size;
  };
  struct GpuWrite {
    std::size_t size;
    const Nic* unflushed_by;  // The NIC that wrote the bytes. Null once they have been flushed.
  };
  struct Transmission {
    bool is_gpu_copy() const { return target && target->copy; }

    Id from, to;
    std::uint32_t immediate;
    std::optional<Target> target;
    std::optional<engine::Match> match;
    engine::Operation* operation;  // Null once the sender has been given its completion.
    // The data to deliver. It is the sender's own memory until detach() copies it to `copy`, after
    // which the sender may reuse that memory.
    std::span<const std::byte> bytes;
    std::span<const std::byte> trailer;
    std::uint64_t source_serial = 0;
    std::vector<std::byte> copy;
    std::vector<Piece> pieces;  // The pieces of a write that have yet to land.
    std::uint64_t due = 0;
    bool landed = false;
    bool repeat = false;
    bool timed_out = false;
    std::optional<Time> cancelled_until;  // For a cancelled write, when it can no longer land.
    Fault fault;
  };

  void require_registered(std::span<const std::byte> bytes, const engine::Memory& memory) const;
  std::uint64_t later();
  void cut(Transmission& transmission);
  static void detach(Transmission& transmission);
  bool passes(Id from, Id to) const;
  void time_out(Transmission& transmission);
  void race_with_close(Id id);
  void advance(Transmission& transmission);
  std::map<Id, Endpoint>::iterator find_target(const Transmission& transmission);
  bool knows_initiator(const Nic& nic, Id initiator) const;
  void arrive(Transmission& transmission);
  Transmission* next_in_sequence(const Transmission& transmission);
  void place(Transmission& transmission, Endpoint& to);
  void deliver(Transmission& transmission, Endpoint& to);
  void deliver_tagged(Transmission& transmission, Endpoint& to);
  void pair_tagged(Endpoint& at, engine::Match match);
  void note_write(std::span<const std::byte> bytes, std::uint64_t serial, const Nic& nic);
  void complete(Transmission& transmission);

  Random& random_;
  const Conditions conditions_;
  FaultCounts fault_counts_;
  Time now_;
  std::uint64_t steps_ = 0;
  Id last_id_ = 0;
  std::map<Id, Endpoint> endpoints_;
  // The NIC of each endpoint, open or closed, indexed by the endpoint's id.
  std::vector<const Nic*> nics_;
  std::map<Id, unsigned> numbers_;  // The queue-pair number of each endpoint, open or closed.
  std::map<std::uint64_t, std::span<std::byte>> regions_;
  // The sizes of the open receive buffers, by start address. The highest address comes first, so
  // that lower_bound finds the buffer that could contain a given address.
  std::map<const std::byte*, std::size_t, std::greater<>> expected_;
  std::set<std::uint64_t> gpu_regions_, mail_regions_;
  std::map<const std::byte*, GpuWrite> gpu_writes_;
  std::set<const engine::Operation*> busy_;
  std::set<std::pair<const Nic*, const Nic*>> copy_routes_;  // The NICs of every copy so far.
  std::list<Transmission> in_flight_;
};

}  // namespace weft::sim
