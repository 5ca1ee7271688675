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
  // The initiating NIC's link is at its speed limit. The operation stays at the front of the
  // waiting list, and the operations behind it are not tried.
  link_busy,
};

struct Attempt {
  Step step;
  Status status = Status::ok;
};

// Makes one attempt to execute the operation, without ever waiting. The caller must try again later
// unless the result is Step::finished. An attempt moves a whole send, or one burst of a read or
// write.
Attempt execute(Adapter& adapter, Operation& operation);

// Copies a message into the buffers of a receive whose keys have been checked. Returns false if the
// receiver's process or memory has gone.
bool scatter(State& state, int nic, std::span<std::byte> message, const Receive& receive);

// Claims room for one completion. If the queue is full, marks it as overrun and returns false.
bool reserve_completion(CompletionQueueEntry& queue);

}  // namespace efa
