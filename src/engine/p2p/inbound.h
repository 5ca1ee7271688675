// What a fence needs of any connection that peers write to.
#pragma once

#include "engine/connection/connection.h"

namespace weft::engine {

class Inbound : public Connection {
 public:
  using Connection::Connection;

  static bool is_kind(Kind what) { return direction_of(what) == Direction::receiving; }

  // Of `memory`, or with null of any: whether it awaits data, and whether a write may yet land.
  virtual bool awaits(const Memory* memory) const = 0;
  virtual bool exposes(const Memory* memory) const = 0;
  // The two halves of closing ingress, before the close and after the drain.
  virtual void on_ingress_closed() = 0;
  virtual void on_ingress_drained() = 0;
  virtual void on_placement_confirm(const wire::PlacementConfirm& confirm) = 0;
};

}  // namespace weft::engine
