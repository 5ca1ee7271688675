// Builds the fields by which trace events name a connection and a rail.
#pragma once

#include "engine/connection/connection.h"
#include "engine/peer/peer_table.h"
#include "tracing_impl/tracer.h"

namespace weft::engine {

inline trace::End end_of(const Connection& connection) {
  return {.self = connection.peer.table.name(),
          .peer = std::string_view(connection.peer.name),
          .sending = connection.sending(),
          .connection = connection.nonce,
          .communicator = connection.communicator};
}

inline trace::Rail rail_of(const Capabilities& capabilities, unsigned rail) {
  return {.rail = rail, .nic = std::string_view(capabilities.nics[rail])};
}

}  // namespace weft::engine
