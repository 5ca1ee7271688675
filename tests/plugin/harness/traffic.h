// Streams of messages that both ends derive from one plan, with every byte checked.
#pragma once

#include <cstdint>
#include <deque>
#include <random>
#include <vector>

#include "plugin/harness/connection.h"

namespace weft::test {

struct Message {
  std::size_t size;
  std::size_t spare = 0;  // The receive's capacity beyond `size`.
  int tag = 0;
};
// The messages that one grouped receive takes.
using Group = std::vector<Message>;

struct Plan {
  std::vector<Group> groups;  // Each group is one receive request.
  // The seed picks the payloads, the alignments, and the orders of sending and testing.
  std::uint64_t seed = 1;
  std::size_t depth = 8;  // The number of receive requests that are open at once.
  // If true, each message is registered by itself. If false, one registration covers them all.
  bool register_each = false;

  std::uint64_t bytes() const;
  std::uint64_t messages() const;
};

// Returns a plan with one ungrouped message of each size.
Plan plan_of(const std::vector<std::size_t>& sizes);
// Returns a plan of messages from 0 bytes to just over 2 MiB. Their sizes are on, and one byte
// either side of, the sizes at which the handling of a message may change, such as the limits for
// eager sends and for striping.
Plan boundary_plan();
// Returns a plan that mixes group lengths, tags, sizes, depths and ways of registering.
Plan random_plan(std::uint64_t seed, int groups);

// Carries out a plan at one end of a connection.
class Stream {
 public:
  Stream(Connection& connection, const Plan& plan);
  Stream(const Stream&) = delete;
  ~Stream();

  // Posts and tests some requests, without blocking. Returns true once the whole plan has been
  // moved.
  bool step();
  bool is_under_way() const { return !open_.empty(); }

 private:
  struct Slot {
    ReceiveBuffer buffer;
    std::size_t size;
    std::uint64_t payload;
  };
  struct Operation {
    std::vector<Slot> slots;
    Request* request = nullptr;
  };

  void queue_sends(std::vector<Slot> group);
  bool post(Operation& operation);
  bool finish(const Operation& operation);

  Connection& connection_;
  std::uint64_t seed_;
  std::size_t depth_;
  std::mt19937_64 random_;
  Buffer arena_;
  // The registration of the whole arena. It is null when each message is registered by itself.
  Memory* whole_;
  std::deque<Operation> waiting_, open_;
};

// Steps all the streams in turn until they have finished.
void run_streams(const std::vector<Stream*>& streams);
// Carries out a whole plan. The overload with one connection drives one end, so the ranks at both
// ends must call it. The overload with two drives both ends from one thread.
void stream(Connection& connection, const Plan& plan);
void stream(Connection& sender, Connection& receiver, const Plan& plan);

}  // namespace weft::test
