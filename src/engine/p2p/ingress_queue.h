// The operations that a receiver posts on its own ingress endpoints: tagged receives, and the
// loopback writes and reads that reach GPU memory. Closing ingress ends all of them.
#pragma once

#include <cerrno>

#include <array>

#include "common/pool.h"
#include "engine/p2p/copy_routes.h"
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
  // The next five fields concern only a copy to the GPU.
  bool failed = false;    // True if the posted copy has had a fault, or has taken too long.
  bool returned = false;  // True if the provider no longer holds the posted copy.
  // True if the NICs at both ends of the posted copy have gone out of service, with their ingress
  // endpoints not closed.
  bool stranded = false;
  RailMask failed_alone = 0;  // The rails that have failed as both ends of this copy.
  CopyRoute route;            // The route of the latest attempt to post the copy.
  // For how many of the rail monitor's rounds the operation has been unfinished.
  unsigned rounds = 0;
  // The rail that the operation is posted on. For a copy that is not posted, this is the rail that
  // should write to the GPU.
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
  CopyRoutes routes;
  Pool<IngressOp> records{};
  List<IngressQueue> due{};  // The queues that have an operation to post.
  // How many operations exist, whether posted or not.
  unsigned open = 0;

  // Operations that no connection waits for, but that the provider still holds. Each is freed when
  // it completes, or when its endpoint has been closed.
  Pool<IngressOp>::Claim orphan_records{records, 0};
  List<IngressOp> orphans{};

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

  // Gives the copy into this entry that may be about to land, or null.
  IngressOp* posted_copy(std::uint32_t entry) const;
  // Ends a copy that has landed, whether or not it has completed. Allocates.
  void finish_arrived(IngressOp& op);

  void on_copy_fault(IngressOp& op, Fault fault, const Endpoints& endpoints);
  void on_flush_fault(IngressOp& op, Endpoints& endpoints);  // The fault must be retryable.
  // Called once in each of the rail monitor's rounds. Finishes slow flushes without their NICs, and
  // treats a copy that has taken a whole rail timeout as failed.
  void check_stuck(Endpoints& endpoints);
  // Tells the barriers of the copies between NICs that a fence is about to cut short.
  void before_fence() const;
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
      // A cancelled copy's packets may still be on the wire.
      if (op.purpose == IngressOp::Purpose::gpu_copy && connection_.peer.barriers.copies_settling)
        return;
      const Posted posted = post(transport, op, rx_memory, scratch);
      if (posted.fault && on_refusal(op, posted.fault, transport)) continue;
      if (!posted.accepted) return;
      if (op.purpose == IngressOp::Purpose::gpu_copy) op.rail = op.route.from;
      waiting_.remove(op);
      posted_.push_back(op);
    }
    unlist();
  }

 private:
  bool on_refusal(IngressOp& op, Fault fault, Endpoints& endpoints);
  bool choose_route(IngressOp& op);
  void avoid_route(IngressOp& op);
  void give_up_copy(IngressOp& op);
  void on_copy_cut_short(IngressOp& op, const Unclosed& left);
  void post_again(IngressOp& op);
  void forget(IngressOp& op);
  void orphan(IngressOp& op);

  template <Transport T>
  Posted post(T& transport, IngressOp& op, const Memory& rx_memory, const Memory& scratch) {
    if (op.purpose == IngressOp::Purpose::tagged_receive) {
      // An empty receive still needs a valid region, and NCCL may have given none.
      return transport.receive_tagged(op.rail, op.memory ? op.bytes : scratch.bytes.first(0),
                                      op.memory ? *op.memory : scratch, op.match, op);
    }
    const RemoteAddr remote = op.memory->remote(op.bytes.data());
    if (op.purpose == IngressOp::Purpose::flush) {
      if (!has_rail(op.memory->rails, op.rail)) return {false, {ENODEV}};
      const std::span sink = scratch.bytes.first(op.bytes.size());
      return transport.read_from_self(
          {op.rail, sink, scratch, remote, op.memory->keys[op.rail], op});
    }
    if (!choose_route(op)) return {false, {ENODEV}};
    const wire::WriteImmediate immediate{.connection = connection_.id,
                                         .generation = connection_.generation,
                                         .entry = op.entry & wire::WriteImmediate::Entry::max};
    const std::span payload = op.rx->buffer.first(op.bytes.size());
    return transport.write_to_self(
        {op.route.from, payload, rx_memory, remote, op.memory->keys[op.route.to], op},
        op.route.destination, immediate.pack());
  }

  IngressOps& shared_;
  Connection& connection_;
  Pool<IngressOp>::Claim records_;
  List<IngressOp> waiting_;
  List<IngressOp> posted_;
  // The copies that have `stranded` set. Nothing can stop them, unless one of their NICs closes its
  // endpoint after all.
  List<IngressOp> stranded_;
  std::uint64_t finished_ = 0;
  // The number of unfinished flush reads on each rail.
  std::array<std::uint16_t, kMaxRails> flushes_{};
};

}  // namespace weft::engine
