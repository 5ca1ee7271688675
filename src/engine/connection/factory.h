// Makes a connection of the class that its kind calls for.
#pragma once

#include <memory>

#include "engine/connection/connection.h"

namespace weft::rma {
struct OriginPools;
}

namespace weft::engine {

struct Ingress;
struct SenderPools;

// Refers to the state that a worker's connections of each kind share.
struct ConnectionFactory {
  std::unique_ptr<Connection> make(const Identity& identity) const;

  SenderPools& sender_pools;
  rma::OriginPools& origin_pools;
  Ingress& ingress;
};

}  // namespace weft::engine
