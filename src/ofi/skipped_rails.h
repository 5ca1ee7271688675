// Performs one step of set-up on each rail of a device, and skips the rails whose NICs fail in a
// way that the device can survive.
#pragma once

#include <optional>

#include "ofi/domain.h"
#include "ofi/recovery.h"

namespace weft::ofi {

class SkippedRails {
 public:
  // Runs `work` for one rail, and returns an empty Fault if it succeeds. If it throws a CallError
  // for which can_skip_nic is true, the rail is recorded as skipped and the fault is returned. Any
  // other error is rethrown.
  Fault attempt(unsigned rail, const Nic& nic, auto work) {
    try {
      work();
      return {};
    } catch (const CallError& error) {
      if (!can_skip_nic(nic, error.fault)) throw;
      if (!first_) first_.emplace(error);
      rails_ |= rail_bit(rail);
      return error.fault;
    }
  }

  // Runs `work` for one rail, but skips the rail at once if its domain could not be opened.
  Fault attempt(unsigned rail, const Domain& domain, auto work) {
    return attempt(rail, domain.nic, [&] {
      check(-domain.fault.code, "fi_domain", domain.nic.name);
      work();
    });
  }

  RailMask rails() const { return rails_; }

  // Throws the first rail's error if all `rails` rails have been skipped.
  void require_one_of(std::size_t rails) const {
    if (first_ && rails_ == first_rails(static_cast<unsigned>(rails))) throw CallError(*first_);
  }

 private:
  RailMask rails_ = 0;
  std::optional<CallError> first_;
};

}  // namespace weft::ofi
