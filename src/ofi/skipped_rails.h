// Does one thing on each of a device's rails, and goes on past a NIC that it can do without.
#pragma once

#include <optional>

#include "ofi/domain.h"
#include "ofi/recovery.h"

namespace weft::ofi {

class SkippedRails {
 public:
  // Gives the fault for which the rail is left out, if it is. Throws any other CallError.
  Fault attempt(unsigned rail, const Nic& nic, auto work) {
    try {
      work();
      return {};
    } catch (const CallError& error) {
      if (!dispensable(nic, error.fault)) throw;
      if (!first_) first_.emplace(error);
      rails_ |= 1U << rail;
      return error.fault;
    }
  }

  // Also leaves out a domain that is not open.
  Fault attempt(unsigned rail, const Domain& domain, auto work) {
    return attempt(rail, domain.nic, [&] {
      check(-domain.fault.code, "fi_domain", domain.nic.name);
      work();
    });
  }

  RailMask rails() const { return rails_; }

  // Throws the first refusal if no rail is left.
  void require_one_of(std::size_t rails) const {
    if (first_ && rails_ == (1U << rails) - 1) throw CallError(*first_);
  }

 private:
  RailMask rails_ = 0;
  std::optional<CallError> first_;
};

}  // namespace weft::ofi
