#include "ofi/port.h"

#include <rdma/fi_cm.h>

#include <algorithm>
#include <limits>

#include "ofi/hang_up.h"
#include "ofi/startup.h"

namespace weft::ofi {
namespace {

// The providers over IP grow their completion queues; the others get one with this much to spare.
constexpr unsigned kArrivalRoom = 16384;

std::size_t queue_size(const Nic& nic) {
  const std::size_t local = 2 * nic.info->tx_attr->size + nic.info->rx_attr->size;
  return nic.over_ip ? local : local + kArrivalRoom;
}

}  // namespace

Port::Rail::Rail(const Domain& opened)
    : domain(opened),
      peers(opened),
      completions(open<fid_cq>("fi_cq_open", opened.nic.name,
                               [&](fid_cq** out) {
                                 fi_cq_attr attributes{.size = queue_size(opened.nic),
                                                       .format = FI_CQ_FORMAT_DATA,
                                                       .wait_obj = FI_WAIT_NONE};
                                 return fi_cq_open(opened.domain.get(), &attributes, out, nullptr);
                               })),
      endpoints{open_endpoint(), open_endpoint(), open_endpoint()} {}

Port::Endpoint Port::Rail::open_endpoint() const {
  const std::string& name = domain.nic.name;
  Endpoint opened{.handle = open<fid_ep>("fi_endpoint", name, [&](fid_ep** out) {
                    return fi_endpoint(domain.domain.get(), domain.nic.info.get(), out, nullptr);
                  })};
  fid_ep* endpoint = opened.handle.get();
  check(fi_ep_bind(endpoint, &peers.handle(), 0), "fi_ep_bind", name);
  check(fi_ep_bind(endpoint, &completions->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind", name);
  check(fi_enable(endpoint), "fi_enable", name);
  std::size_t size = opened.address.bytes.size();
  check(fi_getname(&endpoint->fid, opened.address.bytes.data(), &size), "fi_getname", name);
  return opened;
}

Port::Port(std::span<const Domain> domains)
    : domains_(domains), tcp_(is_tcp(domains.front().nic.provider)) {
  const Nic& first = domains.front().nic;
  shape_ = {.rails = static_cast<unsigned>(domains.size()),
            .receive_depth = std::numeric_limits<unsigned>::max(),
            .arrival_room = first.over_ip ? std::numeric_limits<unsigned>::max() : kArrivalRoom,
            .family = first.family};
  rails_.reserve(domains.size());
  for (const Domain& domain : domains) {
    rails_.emplace_back(domain);
    shape_.receive_depth = static_cast<unsigned>(
        std::min<std::size_t>(shape_.receive_depth, domain.nic.info->rx_attr->size));
  }
}

Address Port::address(unsigned rail, port::Role role) const {
  return rails_[rail].endpoints[static_cast<int>(role)].address;
}

std::optional<port::Peer> Port::insert(unsigned rail, const Address& address) {
  return rails_[rail].peers.insert(address);
}

void Port::remove(unsigned rail, port::Peer peer) { rails_[rail].peers.remove(peer); }

const port::Memory& Port::allocate(std::size_t size) {
  return allocations_.emplace_back(domains_, size).region.memory();
}

void Port::prepare_to_close(std::initializer_list<port::Role> roles) const {
  if (!tcp_) return;
  std::array<Listening, 3 * kMaxRails> closing;
  std::size_t count = 0;
  for (const Rail& rail : rails_) {
    for (const port::Role role : roles) {
      const Endpoint& endpoint = rail.endpoints[static_cast<int>(role)];
      if (endpoint.handle) closing[count++] = {endpoint.address, rail.completions.get()};
    }
  }
  hang_up(std::span(closing).first(count));
}

Fault Port::reopen(port::Role role) {
  // Opened while the old ones still hold their addresses, so that none is given out again.
  std::array<Endpoint, kMaxRails> fresh;
  Fault fault;
  try {
    for (std::size_t rail = 0; rail < rails_.size(); ++rail) {
      fresh[rail] = rails_[rail].open_endpoint();
    }
  } catch (const CallError& error) {
    fault = error.fault;
  } catch (const std::bad_alloc&) {
    fault = {FI_ENOMEM};
  }
  prepare_to_close({role});
  for (std::size_t rail = 0; rail < rails_.size(); ++rail) {
    rails_[rail].endpoints[static_cast<int>(role)] = std::move(fresh[rail]);
  }
  return fault;
}

void Port::shut() {
  prepare_to_close({port::Role::control, port::Role::egress, port::Role::ingress});
  for (Rail& rail : rails_) rail.endpoints = {};
}

tl::expected<port::Completion, Fault> Port::read_error(unsigned rail, ssize_t result) {
  fi_cq_err_entry entry{};
  if (result == -FI_EAVAIL) result = fi_cq_readerr(rails_[rail].completions.get(), &entry, 0);
  if (result < 0) return tl::unexpected(Fault{static_cast<int>(-result)});
  port::Completion completion = translate(entry);
  completion.fault = {entry.err != 0 ? entry.err : FI_EOTHER, entry.prov_errno};
  return completion;
}

}  // namespace weft::ofi
