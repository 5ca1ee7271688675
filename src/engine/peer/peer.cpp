// Passes news of faults on to a peer's rails and connections.
#include "engine/peer/peer.h"

#include "engine/connection/connection.h"

namespace weft::engine {

void Peer::on_rail_fault(unsigned rail, Fault fault) {
  rails.on_fault(rail, fault);
  schedule_rail_check();
}

void Peer::on_retryable_fault(unsigned rail, Fault fault) {
  rails.on_retryable_fault(rail, fault);
  schedule_rail_check();
}

void Peer::on_control_lost(Fault fault) {
  for (Connection& connection : connections) connection.on_control_lost(fault);
}

void Peer::fail_open_connections(const Error& error) {
  for (Connection& connection : connections) {
    if (!connection.ending()) connection.fail(error);
  }
}

}  // namespace weft::engine
