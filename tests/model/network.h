// The NICs of every rank. They serve libfabric's direct data path: they read work requests from its
// rings, move the bytes at the times that the Wire gives, and write completions. They cost the CPU
// nothing, and never fail.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "efa/descriptors.h"
#include "model/buffer.h"
#include "model/wire.h"

namespace model {

struct CompletionQueue {
  std::span<efa::CompletionDescriptor> ring;
  std::size_t written = 0;
};

struct QueuePair {
  Port port;
  std::uint16_t number;
  bool unsolicited;  // True if a write with an immediate takes no receive.
  CompletionQueue &send_queue, &receive_queue;
  std::span<efa::SendDescriptor> sends;
  std::span<efa::ReceiveDescriptor> receives;
  std::size_t rank = 0;
  // The index in Meter::doorbells of the send ring's doorbell. The receive ring has the next one.
  unsigned doorbell = 0;
  std::uint16_t sends_taken = 0, receives_posted = 0, receives_taken = 0;
};

// What the NICs have written into one rank's memory since the rank last cleared these fields.
struct Writes {
  unsigned for_cpu = 0;  // Completions, and payloads outside NCCL's buffers.
  bool for_gpu = false;
};

class Network {
 public:
  // The new queue pair belongs to `calling_rank`, and replaces an earlier one with its number.
  QueuePair& add(const QueuePair& pair);
  // Returns the region's key, which is both its local and its remote key.
  std::uint32_t add_region(int nic, std::span<std::byte> bytes);
  void remove_region(std::uint32_t key) { regions_.at(key).bytes = {}; }

  void ring(unsigned doorbell, unsigned value, Nanoseconds time);
  void run_until(Nanoseconds time);

  std::size_t calling_rank = 0;  // The rank that is calling the plugin, or that did so last.
  std::vector<Writes> writes;    // Indexed by rank.
  std::size_t operations = 0, completions = 0;

 private:
  struct Region {
    int nic;
    std::span<std::byte> bytes;
  };
  struct Operation;
  using Shared = std::shared_ptr<const Operation>;

  std::span<std::byte> resolve(const QueuePair& pair, const efa::Buffer& buffer) const;
  Shared decode(QueuePair& from, const efa::SendDescriptor& request) const;
  void post(const Shared& operation, Nanoseconds time);
  void land(const Shared& operation, Arrival arrival);
  std::uint16_t take_receive(QueuePair& pair, std::vector<std::span<std::byte>>& segments) const;
  void place(const Operation& operation, std::span<const std::span<std::byte>> targets,
             Arrival arrival);
  void complete(CompletionQueue& queue, const QueuePair& pair, efa::CompletionDescriptor entry);

  Wire wire_;
  std::deque<QueuePair> pairs_;
  std::map<std::pair<int, std::uint16_t>, QueuePair*> pairs_by_address_;
  std::vector<Region> regions_{Region{}};  // Indexed by key. No region has the key 0.
  // Events that have the same time run in the order in which they were added.
  std::multimap<Nanoseconds, std::function<void()>> events_;
};

inline Network network;

}  // namespace model
