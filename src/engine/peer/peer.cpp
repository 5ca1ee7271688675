// Passes news of faults on to a peer's rails and connections, and queues its address frames.
#include "engine/peer/peer.h"

#include "engine/connection/connection.h"
#include "engine/peer/peer_table.h"

namespace weft::engine {

void Peer::rename(const ProcessName& whole) {
  process = whole;
  name = whole.text();
  worker_counters.row_for(whole);
}

void Peer::on_rail_fault(unsigned rail, Fault fault) {
  rails.on_fault(rail, fault);
  schedule_rail_check();
}

void Peer::on_retryable_fault(unsigned rail, Fault fault) {
  rails.on_retryable_fault(rail, fault);
  schedule_rail_check();
}

void Peer::on_lost(const Error& error) {
  for (Connection& connection : connections) connection.on_peer_lost(error);
}

void Peer::acknowledge_if_due() {
  if (!ack_due || recovering_senders > 0 || uncancelled_rails != 0 || barriers.settles_at || !epoch)
    return;
  control.push(wire::encode(wire::AddressAck{.epoch = *epoch, .worker = table.self()}));
  ack_due = false;
}

void Peer::announce() {
  if (!retransmit_agreed) address_acked = false;
  const wire::WorkerAddress worker_address = table.address_for(*this);
  control.push(wire::encode(wire::AddressUpdate{}, &worker_address));
  update_due = false;
}

void Peer::fail_open_connections(const Error& error) {
  for (Connection& connection : connections) {
    if (!connection.ending()) connection.fail(error);
  }
}

}  // namespace weft::engine
