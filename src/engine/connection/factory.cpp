// Maps each kind of connection to its class.
#include "engine/connection/factory.h"

#include "engine/p2p/receiver.h"
#include "engine/p2p/sender.h"
#include "engine/rma/origin.h"
#include "engine/rma/target.h"

namespace weft::engine {

std::unique_ptr<Connection> ConnectionFactory::make(const Identity& identity) const {
  switch (identity.kind) {
    case Connection::Kind::sender:
      return std::make_unique<Sender>(identity, sender_pools, ingress.capabilities.rails);
    case Connection::Kind::receiver:
      return std::make_unique<Receiver>(identity, ingress);
    case Connection::Kind::rma_origin:
      return std::make_unique<rma::Origin>(identity, sender_pools, origin_pools);
    case Connection::Kind::rma_target:
      return std::make_unique<rma::Target>(identity);
  }
  __builtin_unreachable();
}

}  // namespace weft::engine
