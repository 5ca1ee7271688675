#include "engine/p2p/gpu_loopback.h"

#include "engine/failover/rail_monitor.h"

namespace weft::engine {

void ErrandDesk::check_progress() {
  for (unsigned rail = 0; rail < kMaxRails; ++rail) {
    if (on_rail[rail] == 0 || ++quiet_rounds[rail] <= RailWatch::kRoundsPerTimeout) continue;
    quiet_rounds[rail] = 0;
    failed |= rail_bit(rail);
  }
}

Errands::Errands(ErrandDesk& desk, Connection& connection)
    : desk_(desk),
      connection_(connection),
      records_(desk.records, kMaxEntries + kMaxReceives * connection.link.rails) {}

Errand& Errands::add(Errand::Purpose purpose, unsigned rail, std::span<std::byte> bytes,
                     const Memory* memory) {
  Errand& errand = records_.take();
  errand.purpose = purpose;
  errand.connection = &connection_;
  errand.bytes = bytes;
  errand.memory = memory;
  waiting_.push_back(errand);
  assign(errand, rail);
  if (memory && !has_rail(memory->rails, rail)) move_on(errand);
  ++desk_.open;
  desk_.due.ensure_listed(*this);
  return errand;
}

void Errands::assign(Errand& errand, unsigned rail) {
  errand.rail = rail;
  if (errand.purpose == Errand::Purpose::flush) ++flushes_[rail];
  if (connection_.link.repairs) ++desk_.on_rail[rail];
}

void Errands::unassign(const Errand& errand) {
  if (errand.purpose == Errand::Purpose::flush) --flushes_[errand.rail];
  if (connection_.link.repairs) --desk_.on_rail[errand.rail];
}

void Errands::move_on(Errand& errand) {
  const Link& link = connection_.link;
  const RailMask others = errand.memory->rails & link.health.open & ~rail_bit(errand.rail);
  if (others == 0) return;
  unassign(errand);
  // Each in turn: what the link knows of a rail may be the peer's fault, or out of date.
  const RailMask best = errand.faults <= 1 ? link.health.best_of(others) : 0;
  assign(errand, next_rail(best != 0 ? best : others, errand.rail));
}

bool Errands::try_again(Errand& errand) {
  desk_.failed |= rail_bit(errand.rail);
  return errand.faults < kMostFaults;
}

void Errands::requeue() {
  waiting_.take_all(posted_);
  for (Errand& errand : waiting_) {
    if (!has_rail(desk_.failed, errand.rail)) continue;
    if (++errand.faults > kMostFaults)
      connection_.fail(errors::gpu_unreachable(errand.rail, errand.bytes.size(), {}));
    move_on(errand);
  }
  if (!waiting_.empty()) desk_.due.ensure_listed(*this);
}

void Errands::finish(Errand& errand) {
  unassign(errand);
  desk_.quiet_rounds[errand.rail] = 0;
  --desk_.open;
  records_.give_back(errand);
}

void Errands::abandon() {
  for (Errand& errand : waiting_) finish(errand);
  for (Errand& errand : posted_) finish(errand);
}

bool Errands::concern(const Memory* memory) const {
  const auto uses_it = [&](const Errand& errand) { return !memory || errand.memory == memory; };
  return waiting_.find(uses_it) || posted_.find(uses_it);
}

unsigned Errands::flushing() const {
  unsigned rails = 0;
  for (unsigned rail = 0; rail < kMaxRails; ++rail) rails |= unsigned{flushes_[rail] > 0} << rail;
  return rails;
}

void Errands::on_refusal(Errand& errand, Fault fault, bool is_retryable) {
  if (errand.purpose == Errand::Purpose::receive) {
    connection_.fail(errors::device_failed("a tagged receive could not be posted", fault));
  } else if (is_retryable && connection_.link.repairs && ++errand.faults < kMostFaults) {
    move_on(errand);
  } else {
    connection_.fail(errors::gpu_unreachable(errand.rail, errand.bytes.size(), fault));
  }
}

}  // namespace weft::engine
