// What a receiver posts on ingress. Closing ingress ends all of it.
#pragma once

#include <array>

#include "common/pool.h"
#include "engine/p2p/transfer_errors.h"
#include "engine/p2p/request.h"
#include "engine/peer/rx_pool.h"

namespace weft::engine {

struct IngressOp : Operation, ListItem<> {
  enum class Purpose : std::uint8_t {
    tagged_receive,  // A tagged message, into `entry`.
    gpu_copy,  // The eager payload in `envelope`, to `entry` on a GPU.
    flush,    // One rail's part of `flush`.
  };

  static constexpr Kind kKind = Kind::ingress_op;
  IngressOp() : Operation(kKind) {}
  Purpose purpose;
  std::uint8_t faults = 0;
  unsigned rail;
  Connection* connection;
  std::span<std::byte> bytes;  // The caller's.
  const Memory* memory;        // Null if `bytes` is empty.
  std::uint32_t entry;
  Match match;
  RxBuffer* rx;
  Request* flush;
};

class IngressQueue;

// What a worker's receivers share.
struct IngressOps {
  Pool<IngressOp> records;
  List<IngressQueue> due;  // Those with something to post.
  unsigned open = 0;

  // Marks a rail as failed if it has finished no errand for a while. Called at each of the rail
  // watch's rounds.
  void find_stuck_rails();
  std::array<unsigned, kMaxRails> on_rail{};
  std::array<unsigned, kMaxRails> quiet_rounds{};
  RailMask failed = 0;  // Their errands move once ingress has been fenced.
};

// One receiver's.
class IngressQueue : public ListItem<> {
 public:
  IngressQueue(IngressOps& shared, Connection& connection);
  ~IngressQueue() { abandon(); }

  IngressOp& add(IngressOp::Purpose purpose, unsigned rail, std::span<std::byte> bytes,
              const Memory* memory);
  void finish(IngressOp& op);
  void abandon();

  // False if it has failed too often. Otherwise it waits for the fence that this calls for.
  bool try_again(IngressOp& op);
  // After a fence, for all that had been posted.
  void requeue();

  // Whether any is for `memory`, or with null whether there is any.
  bool involves(const Memory* memory) const;
  unsigned flushing() const;  // A bit for each rail with a flush to finish.

  // In order, which tagged receives rely on.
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
  std::array<std::uint16_t, kMaxRails> flushes_{};  // By rail.
};

}  // namespace weft::engine
