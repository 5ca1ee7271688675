// Keeps receives posted on an ingress endpoint, for NICs on which each incoming write with an
// immediate consumes a posted receive.
#pragma once

#include <functional>
#include <vector>

#include "common/opaque.h"
#include "common/pages.h"
#include "ofi/region.h"

namespace weft::ofi {

class WriteRecvs {
 public:
  // Whether incoming writes consume receives on this NIC. Before libfabric 2.4, efa-direct does not
  // say, so Weft assumes that they do.
  static bool needed_on(const Nic& nic) {
    return nic.mode.writes_take_receives || (nic.mode.direct && fi_version() < FI_VERSION(2, 4)) ||
           (nic.info->mode & FI_RX_CQ_DATA) != 0;
  }

  explicit WriteRecvs(const Domain& domain)  // Throws CallError.
      : registration_(register_range(domain, page_.bytes(), new_serial())),
        descriptor_(fi_mr_desc(registration_.get())),
        current_(domain.nic.info->rx_attr->size,
                 engine::Operation(engine::Operation::Kind::ignored)),
        previous_(current_) {
    deferred_.reserve(current_.size());
  }

  // Prepares for a new ingress endpoint, whose receive queue `post_deferred` then fills. The
  // receives get the other set of operation contexts, because the old endpoint's may still be in
  // the completion queue.
  void restart() {
    current_.swap(previous_);
    deferred_.clear();
    for (engine::Operation& receive : current_) deferred_.push_back(&receive);
  }

  // Posts the receive `used` again. If it is not accepted, it waits for `post_deferred`. This
  // function and `defer` take the context of any completion, and ignore one that is not a receive
  // of the current ingress endpoint.
  void replace(fid_ep& ingress, engine::Operation* used) {
    if (ours(used) && post(ingress, *used) != 0) deferred_.push_back(used);
  }
  void defer(engine::Operation* used) {
    if (ours(used)) deferred_.push_back(used);
  }

  // Posts the receives that are waiting. "Try again" is not a fault, and leaves the rest waiting.
  Fault post_deferred(fid_ep& ingress) {
    for (; !deferred_.empty(); deferred_.pop_back()) {
      const ssize_t result = post(ingress, *deferred_.back());
      if (result != 0) return {result == -FI_EAGAIN ? 0 : static_cast<int>(-result)};
    }
    return {};
  }

 private:
  // A write puts nothing in its receive's buffer. The buffer has a length all the same, because the
  // efa provider has had bugs with empty receives.
  static constexpr std::size_t kLength = 8;

  bool ours(const engine::Operation* used) const {
    return !std::less()(used, current_.data()) && !std::less()(&current_.back(), used);
  }
  ssize_t post(fid_ep& ingress, engine::Operation& receive) const {
    return fi_recv(&ingress, page_.bytes().data(), kLength, descriptor_, FI_ADDR_UNSPEC,
                   Opaque<engine::Operation>::wrap(&receive));
  }

  Pages page_{kLength};
  Fid<fid_mr> registration_;
  void* descriptor_;
  std::vector<engine::Operation> current_, previous_;
  // The receives in `current_` that are waiting to be posted.
  std::vector<engine::Operation*> deferred_;
};

}  // namespace weft::ofi
