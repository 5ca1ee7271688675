// Opens and closes the placeholder endpoints that occupy reserved queue-pair numbers.
#include "ofi/placeholders.h"

#include "ofi/endpoint.h"

namespace weft::ofi {

Placeholders::Placeholders(const Domain& domain, const Address& ours) : domain_(domain) {
  if (!domain.nic.mode.direct) return;
  lock_ = std::unique_lock(domain.shared->numbering);
  unoccupied_ = domain.shared->reserved.all();
  if (ours != Address{}) unoccupied_.erase(number_of(ours));
}

Placeholders::~Placeholders() {
  for (Fid<fid_ep>& endpoint : endpoints_) {
    endpoint.reset();
    AdminThread::note_progress();
  }
}

void Placeholders::occupy_reserved_numbers() {
  while (!unoccupied_.empty()) {
    if (unoccupied_.erase(add()) > 0) continue;
    endpoints_.pop_back();  // This placeholder's number is not reserved, so it is given back.
    return;
  }
}

bool Placeholders::is_reserved(const Address& address) const {
  return unoccupied_.contains(number_of(address));
}

QueuePairNumber Placeholders::add() {
  const Nic& nic = domain_.nic;
  if (!other_domain_) {
    other_domain_.emplace(nic);
    peers_ = other_domain_->open_address_vector();
    completions_ = other_domain_->open_queue(kUnusedQueueDepth);
  }
  const Info info = copy_of_info(nic);
  info->tx_attr->size = std::min(info->tx_attr->size, kUnusedQueueDepth);
  info->rx_attr->size = std::min(info->rx_attr->size, kUnusedQueueDepth);
  fid_ep& endpoint = *endpoints_.emplace_back(other_domain_->bare_endpoint(*info));
  set_efa_options(endpoint, *other_domain_);
  check(fi_ep_bind(&endpoint, &peers_->fid, 0), "fi_ep_bind", nic.name);
  check(fi_ep_bind(&endpoint, &completions_->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind", nic.name);
  return number_of(enable(endpoint, domain_));
}

}  // namespace weft::ofi
