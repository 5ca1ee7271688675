// What the rig's command line chooses: the scenario, and the parameters of the hardware's model.
#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <vector>

namespace model {

using Nanoseconds = double;
inline constexpr Nanoseconds kMicrosecond = 1e3, kMillisecond = 1e6;
inline constexpr Nanoseconds kNever = std::numeric_limits<double>::infinity();

// The defaults describe a p5. docs/performance.md gives the source of each, and says which are
// guesses. A bandwidth is in bytes a nanosecond, which is GB/s.
struct Parameters {
  // The NIC and the wire
  Nanoseconds hop = 14800;      // The shortest time from one NIC to another.
  Nanoseconds jitter = 1000;    // The mean of the random time that is added to each hop.
  Nanoseconds fetch = 450;      // The time to begin reading a payload that is not inline.
  Nanoseconds operation = 450;  // The time between two operations of a NIC, in each direction.
  double bandwidth = 12.1;      // The bandwidth of a NIC, in each direction.
  // How many more times the first packet of an operation is stored and forwarded on its way.
  double forwarding = 3.9;
  double acknowledgement = 0.9;  // The time that an acknowledgement takes, in hops.
  double loopback = 0.5;         // The time from a NIC to itself, in hops.
  // If this is not 0, a small operation waits behind the bulk data that is arriving at its target
  // queue pair. Otherwise it passes that data.
  double queueing = 0;

  // The CPU
  Nanoseconds instruction = 0.2;
  Nanoseconds locked = 6;  // The further time that a locked instruction takes.
  Nanoseconds fence = 20;
  Nanoseconds doorbell = 50;
  Nanoseconds miss = 80;  // The time to read a completion or a payload that a NIC has written.
  Nanoseconds clock_read = 20;
  Nanoseconds yield = 300;
  Nanoseconds visit = 10;        // The time that NCCL's proxy spends on a connection in each pass.
  Nanoseconds flag_check = 0.5;  // The time for the proxy to check 16 bytes of an LL message.

  // The GPU
  Nanoseconds ll_step = 1000;      // The time for a block to handle an LL or LL128 message.
  Nanoseconds simple_step = 2500;  // The time for a block to handle a Simple message.
  double block_bandwidth = 25;     // The rate at which a block also copies the message's bytes.
  Nanoseconds gpu_read = 700;      // The time for the GPU to see a change in host memory.
  Nanoseconds gpu_write = 500;     // The time for the host to see a write by the GPU.

  double seed = 1;  // The seed of the jitter.
};
inline Parameters parameters;

enum Protocol : unsigned { kLL, kLL128, kSimple, kProtocols };

// docs/performance.md describes each kind of scenario, and the fields that it reads.
struct Scenario {
  enum class Kind { ring, tree, all_to_all, late, cost, many, idle };

  Kind kind;
  // The protocols, which successive collectives take in turn.
  std::vector<Protocol> protocols{kSimple};
  std::size_t bytes = 64;  // The size of one message.
  std::size_t ranks = 2, channels = 1, rounds = 1, group = 8, batch = 1, connections = 1;
  std::size_t gap = 5;         // Microseconds between two kernels.
  std::size_t delay = 100;     // Microseconds by which a late receiver is late.
  std::size_t iterations = 0;  // The collectives to time. With 0, the scenario chooses.
};

// Reads the kind of scenario, and then words of the form NAME=VALUE. Each such word sets a field of
// the result or of `parameters`.
Scenario parse_options(std::span<char* const> words);

}  // namespace model
