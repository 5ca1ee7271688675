// What the initiating and target NICs do with an operation. The process that posted the operation
// does the work of both.
#pragma once

#include <span>

#include "efa/adapter.h"

namespace efa {

// The outcome of one attempt to take an operation further.
enum class Step : std::uint8_t {
  finished,
  moved,
  blocked,
  // The initiating NIC's link is at its speed limit, so no later operation may go first.
  link_busy,
};

struct Attempt {
  Step step;
  Status status = Status::ok;
};

// Takes the operation one step further, without ever waiting.
Attempt execute(Adapter& adapter, Operation& operation);

// Copies a message into the buffers of a receive whose keys have been checked. Returns false if the
// receiver's process or memory has gone.
bool scatter(State& state, int nic, std::span<std::byte> message, const Receive& receive);

// Claims room for one completion. If the queue is full, marks it as overrun and returns false.
bool reserve_completion(CompletionQueueEntry& queue);

}  // namespace efa
