// Performs one step of set-up on each rail of a device, and skips the rails whose NICs fail in a
// way that the device can survive.
#pragma once

#include <optional>

#include "ofi/domain.h"
#include "ofi/recovery.h"

namespace weft::ofi {

class SkippedRails {
 public:
  // Runs `work` for one rail. Returns zero on success, or the fault for which the rail is skipped.
  // Rethrows a CallError that the device cannot survive.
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
