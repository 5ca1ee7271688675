// The operations that a receiver posts on its own ingress endpoints: tagged receives, and the
// loopback writes and reads that reach GPU memory. Closing ingress ends all of them.
#pragma once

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
  // How often the operation has been moved because its rail failed.
  std::uint8_t faults = 0;
  unsigned rail;
  Connection* connection;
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

  // Adds a rail to `failed` if it has had operations, and finished none, for a whole rail timeout.
  // Called once in each of the rail monitor's rounds.
  void find_stuck_rails();
  // For each rail, the number of unfinished operations of connections that can fail over.
  std::array<unsigned, kMaxRails> on_rail{};
  // For each rail, how many rounds it has had unfinished operations since it last finished one.
  std::array<unsigned, kMaxRails> quiet_rounds{};
  // The rails on which an operation has failed or is stuck. Any bit here calls for a fence, after
  // which the operations move to other rails and the bits are cleared.
  RailMask failed = 0;
};

// One receiver's ingress operations.
class IngressQueue : public ListItem<> {
 public:
  IngressQueue(IngressOps& shared, Connection& connection);
  ~IngressQueue() { clear(); }

  // Queues an operation. The caller then sets the fields that its purpose needs.
  IngressOp& add(IngressOp::Purpose purpose, unsigned rail, std::span<std::byte> bytes,
                 const Memory* memory);
  void finish(IngressOp& op);
  // Frees every operation. The provider must not hold any of them.
  void clear();

  // Handles an operation's retryable fault by calling for a fence, after which the operation is
  // posted again. False if it has failed too often.
  bool try_again(IngressOp& op);
  // Queues again every operation that was posted before a fence, and moves those on failed rails.
  void requeue();

  // True if any operation uses `memory`, or, if that is null, if there is any operation.
  bool involves(const Memory* memory) const;
  unsigned flushing() const;  // Gives a bit for each rail that has an unfinished flush.

  // Posts the waiting operations until the provider refuses one. They go in order, because tagged
  // receives with equal match bits are filled in the order of posting.
  template <Transport T>
  void post(T& transport, const Memory& rx_memory, const Memory& scratch) {
    for (IngressOp& op : waiting_) {
      if (connection_.failure()) break;
      const Posted posted = post(transport, op, rx_memory, scratch);
      if (posted.fault) on_refusal(op, posted.fault, transport.is_retryable(posted.fault));
      if (!posted.accepted) return;
      waiting_.remove(op);
      posted_.push_back(op);
    }
    unlist();
  }

 private:
  static constexpr unsigned kMostFaults = 4 * kMaxRails;

  void on_refusal(IngressOp& op, Fault fault, bool is_retryable);
  void assign(IngressOp& op, unsigned rail);
  void unassign(const IngressOp& op);
  void change_rail(IngressOp& op);

  template <Transport T>
  Posted post(T& transport, IngressOp& op, const Memory& rx_memory, const Memory& scratch) {
    const unsigned rail = op.rail;
    if (op.purpose == IngressOp::Purpose::tagged_receive) {
      // An empty receive still needs a valid region, and NCCL may have given none.
      return transport.receive_tagged(rail, op.memory ? op.bytes : scratch.bytes.first(0),
                                      op.memory ? *op.memory : scratch, op.match, op);
    }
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
  // The number of unfinished flush reads on each rail.
  std::array<std::uint16_t, kMaxRails> flushes_{};
};

}  // namespace weft::engine
