// Keeps zero-byte receives posted on an ingress endpoint, for NICs on which each incoming write
// with an immediate consumes a posted receive.
#pragma once

#include <functional>
#include <vector>

#include "common/opaque.h"
#include "ofi/rail.h"

namespace weft::ofi {

class ZeroByteRecvs {
 public:
  // Whether incoming writes consume receives on this NIC. Before libfabric 2.4, efa-direct does not
  // say, so Weft assumes that they do.
  static bool needed_on(const Nic& nic) {
    return nic.mode.writes_take_receives || (nic.mode.direct && fi_version() < FI_VERSION(2, 4)) ||
           (nic.info->mode & FI_RX_CQ_DATA) != 0;
  }

  ZeroByteRecvs(unsigned rail, const Nic& nic, const engine::Memory& dummy_buffer)
      : buffer_(dummy_buffer.bytes.data()),
        descriptor_(Opaque<engine::MemoryDesc>::wrap(dummy_buffer.descriptors[rail])),
        current_(nic.info->rx_attr->size, engine::Operation(engine::Operation::Kind::ignored)),
        previous_(current_) {
    deferred_.reserve(current_.size());
  }

  // Fills the receive queue of a new ingress endpoint. The receives use the operation contexts in
  // `previous_`, because those in `current_` belong to the last working endpoint and may still be
  // in the completion queue. The two sets are swapped only on success, so that this stays true
  // however many attempts to open an endpoint fail.
  Fault post_all(fid_ep& ingress) {
    deferred_.clear();
    for (engine::Operation& receive : previous_) {
      if (const Fault fault = post(ingress, receive)) return fault;
    }
    current_.swap(previous_);
    return {};
  }

  // Posts the receive `used` again. If the post fails, the receive waits for `repost_deferred`.
  // This function and `defer` accept the context of any completion, and ignore one that is not a
  // zero-byte receive of the current ingress endpoint.
  Fault replace(fid_ep& ingress, engine::Operation* used) {
    const Fault fault = ours(used) ? post(ingress, *used) : Fault{};
    if (fault) defer(used);
    return fault;
  }
  void defer(engine::Operation* used) {
    if (ours(used)) deferred_.push_back(used);
  }

  void repost_deferred(fid_ep& ingress) {
    while (!deferred_.empty() && !post(ingress, *deferred_.back())) deferred_.pop_back();
  }

 private:
  bool ours(const engine::Operation* used) const {
    return !std::less()(used, current_.data()) && !std::less()(&current_.back(), used);
  }
  Fault post(fid_ep& ingress, engine::Operation& receive) const {
    return {static_cast<int>(-fi_recv(&ingress, buffer_, 0, descriptor_, FI_ADDR_UNSPEC,
                                      Opaque<engine::Operation>::wrap(&receive)))};
  }

  std::byte* buffer_;
  void* descriptor_;
  std::vector<engine::Operation> current_, previous_;
  // The receives in `current_` that are waiting to be posted again.
  std::vector<engine::Operation*> deferred_;
};

}  // namespace weft::ofi
