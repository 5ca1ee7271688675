// The base class of the connections that peers write to, Receiver and rma::Target. It declares what
// recovery and the withdrawal of memory need from them.
#pragma once

#include "engine/connection/connection.h"

namespace weft::engine {

class Inbound : public Connection, public FrameSource, public ListItem<Queried> {
 public:
  using Connection::Connection;
  static bool is_kind(Kind what) { return direction_of(what) == Direction::receiving; }

  // True if the connection is still expecting data in `memory`, or in any memory if that is null.
  virtual bool awaits(const Memory* memory) const = 0;
  // True if a NIC may still touch `memory` for this connection, or any memory if that is null.
  // Ingress must then be closed before the memory is released.
  virtual bool exposes(const Memory* memory) const = 0;
  // Called when `memory` is about to be deregistered, before exposes() is asked.
  virtual void on_withdrawal(const Memory& /*memory*/) {}

  // Called just before the ingress endpoints are closed. True if the sender was free to write to
  // them, so that it must be told at once.
  virtual bool on_ingress_closed() = 0;
  // Called once the completions of these rails' old ingress endpoints have been handled. That is
  // after a fence, for all rails, and again for a rail whose closure stops being pending.
  virtual void on_ingress_drained(RailMask /*rails*/, const Unclosed& /*left*/) {}
  virtual void on_placement_confirm(const wire::PlacementConfirm& confirm) = 0;

  // Keeps the query for Engine::answer_queries. False if a newer one has come already.
  bool on_query(const wire::ArrivalQuery& query);
  bool query_wants_fence() const { return query_.wants_fence != 0; }
  // Has the next control packet carry the ArrivalReport for the latest query.
  void schedule_report();

 protected:
  // Gives the head of the report that is due, for `count` entries from `first` on.
  wire::ArrivalReport take_report(std::uint32_t first, std::uint32_t count);

  bool report_due_ = false;
  // True from a fence until we let the sender write again, with a grant or a report. Until then it
  // writes to no endpoint that is in use, so one fence serves the abort of any number of idle
  // connections.
  bool fenced_ = false;

 private:
  wire::ArrivalQuery query_{};
};

}  // namespace weft::engine
