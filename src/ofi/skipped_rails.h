// Performs one step of set-up on each rail of a device, and skips the rails whose NICs fail in a
// way that the device can survive.
#pragma once

#include <optional>

#include "common/limits.h"
#include "ofi/fid.h"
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
