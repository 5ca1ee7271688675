// One simulated connection. Each end is driven as NCCL's proxy would drive it, and makes calls only
// while it has work. flow_rings.cpp has what is particular to a connection with rings.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <vector>

#include "sim/node.h"
#include "sim/ring_plan.h"

namespace weft::sim {

// Counts what a scenario has done, so that tests can check that each case really occurred.
struct Traffic {
  std::uint64_t messages = 0, eager = 0, striped = 0, failures = 0, flushes = 0;
  std::uint64_t signals = 0, gets = 0;
  std::uint64_t standing = 0, early = 0, staged = 0, mailed = 0;
};

inline std::byte pattern_at(std::uint64_t pattern, std::size_t offset) {
  return static_cast<std::byte>((pattern + offset) * 0x9E3779B97F4A7C15 >> 56);
}

class Flow {
 public:
  struct Limits {
    bool partly_registered;  // If set, new memory is not registered on NICs that are dead.
    // If set, the connection has one tag, and receives into rings as NCCL's collectives do.
    bool has_rings;
  };

  Flow(Network& network, Node& from, Node& to, Traffic& traffic, Limits limits);

  // Plans `groups` grouped receives, and the sends that fill them. If `last` is set, each end
  // closes as soon as it has finished them.
  void plan(bool last, unsigned groups);
  // Plans a last message that breaks one of the rules on which standing grants rest. It may arrive
  // whole or end in an error. The flow must have rings, and be idle.
  void plan_misuse();
  // Allows the connection to fail from now on. Wrong bytes and hangs are still violations.
  void tolerate_failure() { may_fail_ = true; }
  void abort_one_end();
  // Fails the receiver, as the peer timeout would, if it waits for a copy that nothing can stop.
  void time_out_copy_without_barrier();
  // Has the receiver's worker raise a fence, as it may at any time for another connection's sake.
  void request_fence() {
    if (receiver_) receiver_->peer.barriers.request_fence();
  }

  void step();  // Makes one call at one end, chosen at random, if that end has work.
  bool busy() const { return sender_busy() || receiver_busy(); }
  bool has_rings() const { return ring_plan_.has_value(); }
  bool closed() const { return !sender_ && !receiver_ && !listener_; }
  void close();

  // Checks that nothing has written to a receive buffer since the engine gave it back.
  void check_released_memory() const;

 private:
  // Regions are small so that a connection uses many, and its key slots are reused.
  static constexpr std::size_t kRegionSize = 16 << 10;

  struct Message {
    std::uint64_t pattern;
    std::size_t size;
    engine::Buffer source, destination;
    bool offered = false;
    std::size_t number = 0;  // Counts the connection's messages.
    bool in_ring = false;
    // How much of `destination` the receive names, if that is not all of it.
    std::optional<std::size_t> capacity{};
    // The receiver's ingress epoch when the receive was posted. Set for a group's first message.
    mutable std::optional<std::uint16_t> posted_in{};
    mutable bool visible = false;  // True once the receive is done, and has been flushed.
  };
  struct Posted {
    engine::Request* request;
    std::vector<const Message*> messages;
  };
  struct Memories {
    std::list<Region> live, released;
    std::array<const engine::Memory*, RingPlan::kRings> rings{};  // These are in `live` too.
    std::size_t used = 0;
    unsigned gpu_percent = 0;  // The chance that a new region is in GPU memory.
    // If set, new regions are not registered on this transport's dead NICs.
    const Transport* transport = nullptr;
  };

  engine::Buffer allocate(Memories& memories, std::size_t size, int tag);
  void weigh_at_random();
  void make_rings();
  bool retracting_rings();
  void free_rings();
  void plan_in_rings(unsigned count);
  Message& add_in_ring(RingPlan::Slot slot, std::size_t size);
  void schedule(Message& sent, const Message& received);
  static engine::Buffer slot_of(const Memories& memories, RingPlan::Slot slot);
  void check_standing(const Message& message);
  bool is_free(const Message& message) const;
  void consume();
  bool sender_busy() const;
  bool receiver_busy() const;
  void step_sender();
  void step_receiver();
  void post_send();
  void post_receive();
  void test(Node& node, std::deque<Posted>& posted, bool sending);
  static void check_bytes(const Message& message);
  void check_arrival(const Message& message, std::uint32_t size);
  void flush(const std::vector<const Message*>& messages);
  void test_flush();
  void check_visible(const std::vector<const Message*>& messages);
  bool failed(const engine::Connection& connection);
  void close_sender();
  void close_receiver();
  void free_destinations();
  void withdraw(Node& node, engine::Connection& connection, const Memories& memories);
  void deregister(Memories& memories);

  Network& network_;
  Random& random_;
  Node& from_;
  Node& to_;
  Traffic& traffic_;
  engine::Listener* listener_;
  engine::Sender* sender_;
  engine::Receiver* receiver_ = nullptr;
  bool connected_ = false;
  bool last_ = false;
  bool closing_ = false;  // True while the receiver goes through its teardown.
  // The next step of the receiver's teardown: retracting its rings, freeing its memory, or closing.
  enum class Teardown { retract, free, close } teardown_ = Teardown::retract;
  // How many more calls the receiver makes between freeing its memory and closing.
  unsigned calls_before_close_ = 0;
  bool lingering_ = false;  // True while the sender waits to close.
  Time last_sent_at_{};
  bool may_fail_ = false;
  unsigned depth_ = 0;

  std::optional<RingPlan> ring_plan_;
  unsigned slot_skew_ = 0;  // How many slots further on in its ring each message's source is.
  // If true, a receive names only as many bytes as its message has, and not the whole slot.
  bool exact_receives_ = false;
  bool retracts_ = false;  // If true, the receiver asks its sender to give up the rings first.
  // With rings, the posted messages that the receiver has not consumed, and how many it has.
  std::deque<const Message*> unconsumed_;
  std::size_t consumed_ = 0;
  std::size_t most_unconsumed_ = RingPlan::kSlots;  // NCCL has eight, but the engine allows more.

  std::deque<Message> messages_;
  Memories sources_, destinations_;
  std::map<int, std::deque<Message*>> to_send_;
  std::deque<std::vector<const Message*>> to_receive_;
  std::deque<Posted> sends_, receives_, flushes_;
};

}  // namespace weft::sim
