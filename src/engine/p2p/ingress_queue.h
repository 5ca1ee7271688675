// The operations that a receiver posts on its own ingress endpoints: tagged receives, and the
// loopback writes and reads that reach GPU memory. Closing ingress ends all of them.
#pragma once

#include <cerrno>

#include <array>

#include "common/pool.h"
#include "engine/p2p/request.h"
#include "engine/p2p/transfer_errors.h"
#include "engine/peer/rx_pool.h"

namespace weft::engine {

struct IngressOp : Operation, ListItem<> {
  enum class Purpose : std::uint8_t {
    tagged_receive,  // Receives a tagged message into `entry`.
    gpu_copy,        // Writes the eager payload in `rx` to `entry`, which is in GPU memory.
    flush,           // Reads a byte through one rail, as part of the request `flush`.
  };

  static constexpr Kind kKind = Kind::ingress_op;
  IngressOp() : Operation(kKind) {}
  Purpose purpose;
  // The next three flags concern only a copy to the GPU.
  bool moved = false;   // True if the copy has been moved to another rail before.
  bool failed = false;  // True if the posted copy has had a fault, or has taken too long.
  // True if the copy was posted on a rail that has gone out of service with its ingress not closed.
  bool stranded = false;
  // For how many of the rail monitor's rounds the operation has been unfinished.
  unsigned rounds = 0;
  unsigned rail;
  Connection* connection;      // Null once the operation is an orphan: see IngressOps::orphans.
  std::span<std::byte> bytes;  // The part of the caller's buffer that is written or read.
  const Memory* memory;        // Null if `bytes` is empty.
  std::uint32_t entry;
  Match match;
  RxBuffer* rx;
  Request* flush;
};

class IngressQueue;

// The state that all of a worker's ingress queues share.
struct IngressOps {
  Pool<IngressOp> records;
  List<IngressQueue> due;  // The queues that have an operation to post.
  // How many operations exist, whether posted or not.
  unsigned open = 0;

  // Operations that no connection waits for, but that the provider still holds. Each is freed when
  // it completes, or when its endpoint has been closed.
  Pool<IngressOp>::Claim orphan_records{records, 0};
  List<IngressOp> orphans;

  void free_orphan(IngressOp& op);
  void free_orphans(RailMask rails);
};

// One receiver's ingress operations.
class IngressQueue : public ListItem<> {
 public:
  IngressQueue(IngressOps& shared, Connection& connection);
  // The provider must hold none of the operations, except stranded ones.
  ~IngressQueue();

  // Queues an operation. The caller then sets the fields that its purpose needs.
  IngressOp& add(IngressOp::Purpose purpose, unsigned rail, std::span<std::byte> bytes,
                 const Memory* memory);
  void finish(IngressOp& op);
  // Counts a flush's read towards its request.
  static void count_flushed(const IngressOp& op);
  // Frees the operations that have not been posted.
  void drop_waiting();

  // Handles a retryable fault of a posted copy or flush.
  void on_fault(IngressOp& op, Endpoints& endpoints);
  // Called once in each of the rail monitor's rounds. Finishes slow flushes without their NICs, and
  // treats a copy that has taken a whole rail timeout as failed.
  void check_stuck(Endpoints& endpoints);
  // Queues again the operations that were posted on these rails' old ingress endpoints. A copy that
  // might still land is never repeated.
  void on_ingress_closed(RailMask rails, const Unclosed& left);

  // True if any operation uses `memory`, or, if that is null, if there is any operation.
  bool involves(const Memory* memory) const;
  // Like involves(), but only for the operations on ingress endpoints that are in use.
  bool has_posted(const Memory* memory) const;
  std::uint64_t finished() const { return finished_; }  // How many operations have ended.
  unsigned flushing() const;  // Gives a bit for each rail that has an unfinished flush.

  // Posts the waiting operations until the provider refuses one. They go in order, because tagged
  // receives with equal match bits are filled in the order of posting.
  template <Transport T>
  void post(T& transport, const Memory& rx_memory, const Memory& scratch) {
    for (IngressOp& op : waiting_) {
      if (connection_.failure()) break;
      const Posted posted = post(transport, op, rx_memory, scratch);
      if (posted.fault && on_refusal(op, posted.fault, transport)) continue;
      if (!posted.accepted) return;
      waiting_.remove(op);
      posted_.push_back(op);
    }
    unlist();
  }

 private:
  bool on_refusal(IngressOp& op, Fault fault, Endpoints& endpoints);
  void change_rail(IngressOp& op) const;
  void post_again(IngressOp& op);
  void forget(IngressOp& op);
  void orphan(IngressOp& op);

  template <Transport T>
  Posted post(T& transport, IngressOp& op, const Memory& rx_memory, const Memory& scratch) {
    const unsigned rail = op.rail;
    if (op.purpose == IngressOp::Purpose::tagged_receive) {
      // An empty receive still needs a valid region, and NCCL may have given none.
      return transport.receive_tagged(rail, op.memory ? op.bytes : scratch.bytes.first(0),
                                      op.memory ? *op.memory : scratch, op.match, op);
    }
    if (!has_rail(op.memory->rails, rail)) return {false, {ENODEV}};
    const RemoteAddr remote = op.memory->remote(op.bytes.data());
    const RemoteKey key = op.memory->keys[rail];
    if (op.purpose == IngressOp::Purpose::flush) {
      const std::span sink = scratch.bytes.first(op.bytes.size());
      return transport.read_from_self({rail, sink, scratch, remote, key, op});
    }
    const wire::WriteImmediate immediate{.connection = connection_.id,
                                         .generation = connection_.generation,
                                         .entry = op.entry & wire::WriteImmediate::Entry::max};
    const std::span payload = op.rx->buffer.first(op.bytes.size());
    return transport.write_to_self({rail, payload, rx_memory, remote, key, op}, immediate.pack());
  }

  IngressOps& shared_;
  Connection& connection_;
  Pool<IngressOp>::Claim records_;
  List<IngressOp> waiting_;
  List<IngressOp> posted_;
  // Copies that the provider still holds on a rail that is out of service. Their sender and
  // receiver are one NIC, so nothing can stop them unless that NIC closes its endpoint after all.
  List<IngressOp> stranded_;
  std::uint64_t finished_ = 0;
  // The number of unfinished flush reads on each rail.
  std::array<std::uint16_t, kMaxRails> flushes_{};
};

}  // namespace weft::engine
