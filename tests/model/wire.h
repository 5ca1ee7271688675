// The model's timing: when an operation leaves its NIC, and when it has arrived at the other.
#pragma once

#include <cstddef>
#include <map>

#include "model/options.h"

namespace model {

// One queue pair's place on the wire, with the times until which its bytes occupy each direction.
struct Port {
  int nic;
  Nanoseconds sending_until = 0, receiving_until = 0;
};

// The times at which an operation's first and last bytes reach its target.
struct Arrival {
  Nanoseconds first, last;
};

class Wire {
 public:
  // Sends an operation whose doorbell was rung at `time`, and returns when it would arrive at an
  // idle NIC.
  Arrival send(Port& from, const Port& to, std::size_t bytes, bool is_inline, Nanoseconds time);
  // Returns when an operation has wholly arrived, given the target's other traffic. Call this in
  // the order of `arrival.first`.
  Nanoseconds receive(Port& to, std::size_t bytes, Arrival arrival);
  static Nanoseconds acknowledgement(const Port& from, const Port& to);

 private:
  // The times at which one direction of a NIC can start another operation, and more bulk data.
  struct Direction {
    Nanoseconds next_operation = 0, next_bulk = 0;
  };
  struct Nic {
    Direction out, in;
  };

  std::map<int, Nic> nics_;
};

}  // namespace model
