// Computes the times of operations from each NIC's rate of operations and its bandwidth.
#include "model/wire.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace model {
namespace {

// A NIC interleaves the packets of its queue pairs. An operation up to this size therefore waits
// for no other queue pair's bytes, whereas larger ones share the bandwidth by taking turns.
constexpr std::size_t kLargestSmallOperation = 4096;
constexpr std::size_t kPacket = 8192;

Nanoseconds time_on_wire(std::size_t bytes) {
  return static_cast<double>(bytes) / parameters.bandwidth;
}

// The jitter is the sum of two exponential delays, so it is rarely near zero and has a long tail.
// The standard library's distributions are not used, because their values differ between libraries.
Nanoseconds hop(const Port& from, const Port& to) {
  static std::mt19937_64 generator(static_cast<std::uint64_t>(parameters.seed));
  const auto uniform = [] { return std::ldexp(static_cast<double>(generator() >> 11) + 1, -53); };
  const Nanoseconds jitter = -parameters.jitter / 2 * std::log(uniform() * uniform());
  return (parameters.hop + jitter) * (from.nic == to.nic ? parameters.loopback : 1);
}

}  // namespace

Arrival Wire::send(Port& from, const Port& to, std::size_t bytes, bool is_inline,
                   Nanoseconds time) {
  const Nanoseconds flight =
      hop(from, to) + parameters.forwarding * time_on_wire(std::min(bytes, kPacket));
  Direction& out = nics_[from.nic].out;
  const Nanoseconds taken = std::max(time, out.next_operation);
  out.next_operation = taken + parameters.operation;
  Nanoseconds start = std::max(taken + (is_inline ? 0 : parameters.fetch), from.sending_until);
  if (bytes > kLargestSmallOperation) {
    start = std::max(start, out.next_bulk);
    out.next_bulk = start + time_on_wire(bytes);
  }
  from.sending_until = start + time_on_wire(bytes);
  return {start + flight, from.sending_until + flight};
}

Nanoseconds Wire::receive(Port& to, std::size_t bytes, Arrival arrival) {
  Direction& in = nics_[to.nic].in;
  Nanoseconds done = std::max(arrival.first, in.next_operation);
  in.next_operation = done + parameters.operation;
  if (bytes > kLargestSmallOperation) {
    done = to.receiving_until = in.next_bulk = std::max(done, in.next_bulk) + time_on_wire(bytes);
  } else if (parameters.queueing != 0) {
    done = std::max(done, to.receiving_until);
  }
  return std::max(done, arrival.last);
}

Nanoseconds Wire::acknowledgement(const Port& from, const Port& to) {
  return hop(from, to) * parameters.acknowledgement;
}

}  // namespace model
