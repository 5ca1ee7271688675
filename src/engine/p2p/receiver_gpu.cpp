// What a Receiver has its own NICs do for a GPU: flushes, and copies of eager payloads.
#include <bit>
#include <utility>

#include "common/journal.h"
#include "engine/p2p/receiver_impl.h"

namespace weft::engine {

Request* Receiver::flush(const Buffer& buffer) {
  // Rails with an unfinished flush are read again, because that flush may be the one that covers
  // these bytes.
  const unsigned rails = std::exchange(unflushed_, 0) | ingress_queue_.flushing();
  if (rails == 0) return nullptr;
  if (flushes_ == kMaxReceives) {
    fail(errors::too_many_flushes());
    return nullptr;
  }
  Request& request = open_request(std::popcount(rails), 0);
  ++flushes_;
  for (unsigned rail = 0; rail < ingress_.capabilities.rails; ++rail) {
    if (!has_rail(rails, rail)) continue;
    ingress_queue_.add(IngressOp::Purpose::flush, rail, buffer.bytes, buffer.memory).flush =
        &request;
  }
  if (ReceiverTracer* tracer = tracer_.get())
    tracer->flush_posted(*this, *request.trace_state.get());
  return &request;
}

// Has the NICs copy an eager payload into GPU memory, which the CPU cannot write to.
void Receiver::deliver_to_gpu(RxBuffer& rx, std::uint32_t number) {
  RecvEntry& target = entry(number);
  target.via_loopback = true;
  target.expected = 1;  // Keeps on_whole_message() from counting a write to this entry.
  target.size = static_cast<std::uint32_t>(rx.payload.size());
  target.packet_rail = static_cast<std::uint8_t>(rx.rail);
  ++loopback_entries_;
  eager_.keep_for_gpu_copy(rx);
  IngressOp& op = ingress_queue_.add(IngressOp::Purpose::gpu_copy, rx.rail,
                                     target.bytes.first(rx.payload.size()), target.memory);
  op.entry = number;
  op.rx = &rx;
}

// The arrival fills the entry, because the copy's completion would take another hop.
void Receiver::on_copy_arrived(std::uint32_t number, unsigned rail, std::uint32_t length) {
  RecvEntry& target = entry(number);
  IngressOp* op = ingress_queue_.posted_copy(number);
  if (length != target.size || (!op && !target.confirmed)) return fail(errors::not_open());
  if (op) {
    RxBuffer& rx = *op->rx;
    ingress_queue_.finish_arrived(*op);
    eager_.consume(rx);
  }
  if (EntryTrace* trace_state = target.trace_state.get())
    mark_arrival(*this, trace_state->label, target.packet_rail, length);
  fill_by_copy(number, rail_bit(rail));
}

// Fills an entry whose copy has completed, and whose arrival will never be reported.
void Receiver::take_copy_as_placed(std::uint32_t number) {
  journal::note(peer.name, "took the copy to entry {} as placed, without its arrival", number);
  fill_by_copy(number, entry(number).memory->rails & first_rails(ingress_.capabilities.rails));
}

// Fills an entry whose copy has landed through one of `rails`.
void Receiver::fill_by_copy(std::uint32_t number, RailMask rails) {
  note_gpu_write(rails);
  entry(number).received = entry(number).size;
  --loopback_entries_;
  fill(number);
}

void Receiver::on_copy_completed(IngressOp& op, Fault fault, Endpoints& endpoints) {
  if (fault) return ingress_queue_.on_copy_fault(op, fault, endpoints);
  const std::uint32_t number = op.entry;
  const bool stranded = op.stranded;
  eager_.consume(*op.rx);
  ingress_queue_.finish(op);
  entry(number).confirmed = true;
  // No arrival is reported from a rail that is out of service.
  if (stranded && !failure()) take_copy_as_placed(number);
}

void Receiver::on_flush_completed(IngressOp& op, Fault fault, Endpoints& endpoints) {
  if (fault && peer.retransmit_agreed && !failure()) {
    // If ingress is being closed, the read stays in its queue, and is posted again afterwards.
    if (peer.barriers.closing_ingress) return;
    if (endpoints.is_retryable(fault)) return ingress_queue_.on_flush_fault(op, endpoints);
  }
  if (fault) {
    fail(errors::gpu_unreachable(op.rail, op.bytes.size(), fault));
  } else {
    IngressQueue::count_flushed(op);
  }
  ingress_queue_.finish(op);
}

}  // namespace weft::engine
