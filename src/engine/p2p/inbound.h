// The base class of the connections that peers write to, Receiver and rma::Target. It declares what
// a fence and the withdrawal of memory need from them.
#pragma once

#include "engine/connection/connection.h"

namespace weft::engine {

class Inbound : public Connection {
 public:
  using Connection::Connection;

  static bool is_kind(Kind what) { return direction_of(what) == Direction::receiving; }

  // True if the connection is still expecting data in `memory`, or in any memory if that is null.
  virtual bool awaits(const Memory* memory) const = 0;
  // True if a NIC may still touch `memory` for this connection, or any memory if that is null.
  // Ingress must then be closed before the memory is released.
  virtual bool exposes(const Memory* memory) const = 0;
  // Called just before the ingress endpoints are closed.
  virtual void on_ingress_closed() = 0;
  // Called once ingress has been reopened and the old endpoints' completions have been handled.
  virtual void on_ingress_drained() = 0;
  virtual void on_placement_confirm(const wire::PlacementConfirm& confirm) = 0;
};

}  // namespace weft::engine
