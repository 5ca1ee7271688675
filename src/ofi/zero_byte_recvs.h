// Empty receives, kept posted on an ingress where each incoming write uses one up.
#pragma once

#include <functional>
#include <vector>

#include "common/opaque.h"
#include "ofi/rail.h"

namespace weft::ofi {

class ZeroByteRecvs {
 public:
  // Before 2.4 the provider does not say whether writes need them.
  static bool needed_on(const Nic& nic) {
    return nic.mode.writes_take_receives || (nic.mode.direct && fi_version() < FI_VERSION(2, 4)) ||
           (nic.info->mode & FI_RX_CQ_DATA) != 0;
  }

  ZeroByteRecvs(unsigned rail, const Nic& nic, const engine::Memory& anywhere)
      : buffer_(anywhere.bytes.data()),
        descriptor_(Opaque<engine::MemoryDesc>::wrap(anywhere.descriptors[rail])),
        current_(nic.info->rx_attr->size, engine::Operation(engine::Operation::Kind::ignored)),
        previous_(current_) {
    owed_.reserve(current_.size());
  }

  // For a new ingress. The last good one's contexts may still be in the completion queue, however
  // many attempts have failed since.
  Fault post_all(fid_ep& ingress) {
    owed_.clear();
    for (engine::Operation& landing : previous_) {
      if (const Fault fault = post(ingress, landing)) return fault;
    }
    current_.swap(previous_);
    return {};
  }

  // Both take any completion's context. What is refused, or put off, waits for `catch_up`.
  Fault replace(fid_ep& ingress, engine::Operation* used) {
    const Fault fault = ours(used) ? post(ingress, *used) : Fault{};
    if (fault) put_off(used);
    return fault;
  }
  void put_off(engine::Operation* used) {
    if (ours(used)) owed_.push_back(used);
  }

  void catch_up(fid_ep& ingress) {
    while (!owed_.empty() && !post(ingress, *owed_.back())) owed_.pop_back();
  }

 private:
  bool ours(const engine::Operation* used) const {
    return !std::less()(used, current_.data()) && !std::less()(&current_.back(), used);
  }
  Fault post(fid_ep& ingress, engine::Operation& landing) const {
    return {static_cast<int>(-fi_recv(&ingress, buffer_, 0, descriptor_, FI_ADDR_UNSPEC,
                                      Opaque<engine::Operation>::wrap(&landing)))};
  }

  std::byte* buffer_;
  void* descriptor_;
  std::vector<engine::Operation> current_, previous_;
  std::vector<engine::Operation*> owed_;  // Of `current_`, and not posted.
};

}  // namespace weft::ofi
