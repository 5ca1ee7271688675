// Works out when each step of a kernel can run, and moves its messages.
#include "model/gpu.h"

#include <algorithm>

namespace model {

void Gpu::launch(Kernel kernel, Nanoseconds earliest, Nanoseconds gap) {
  launches_.push_back({std::move(kernel), earliest, gap});
}

// Returns when the GPU sees an input's next message, or kNever if that has not arrived. LL and
// LL128 carry flags with their data, so the GPU does not wait for the proxy.
Nanoseconds Gpu::arrival_time(Transfer& input) {
  Connection& connection = input.connection;
  if (input.protocol == kSimple) {
    return connection.received.time_of(input.step(input.consumed + 1)) + parameters.gpu_read;
  }
  const Slot& slot = input.target(input.consumed);
  return slot.landed < slot.message_size ? kNever : slot.landed_at;
}

bool Gpu::take_step(Block& block, Nanoseconds kernel_start) {
  const Step& step = block.steps[block.next];
  Nanoseconds start = std::max(block.busy_until, kernel_start);
  for (Transfer* input : step.inputs) start = std::max(start, arrival_time(*input));
  for (Transfer* output : step.outputs) {
    const Nanoseconds free = output->connection.writable.time_of(output->step(output->written + 1));
    start = std::max(start, free + parameters.gpu_read);
  }
  if (start == kNever) return false;

  const Transfer& any = *(step.inputs.empty() ? step.outputs : step.inputs).front();
  const Nanoseconds end =
      start + (any.protocol == kSimple ? parameters.simple_step : parameters.ll_step) +
      static_cast<double>(any.source(0).message_size) / parameters.block_bandwidth;
  for (Transfer* input : step.inputs) {
    input->target(input->consumed).read_message(input->first_serial + input->consumed, end);
    input->connection.consumed.advance(input->step(++input->consumed), end + parameters.gpu_write);
  }
  for (Transfer* output : step.outputs) {
    output->source(output->written).write_message(output->first_serial + output->written);
    output->connection.written.advance(output->step(++output->written), end + parameters.gpu_write);
  }
  block.busy_until = end;
  ++block.next;
  return true;
}

void Gpu::advance() {
  for (; !launches_.empty(); launches_.pop_front()) {
    auto& [kernel, earliest, gap] = launches_.front();
    const Nanoseconds start =
        std::max(earliest, kernel_ends_.empty() ? 0 : kernel_ends_.back() + gap);
    Nanoseconds end = start;
    for (Block& block : kernel) {
      while (block.next < block.steps.size() && take_step(block, start)) continue;
      end = block.next < block.steps.size() ? kNever : std::max(end, block.busy_until);
    }
    if (end == kNever) return;
    kernel_ends_.push_back(end);
  }
}

}  // namespace model
