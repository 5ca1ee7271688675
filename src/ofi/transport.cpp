// The parts of the libfabric transport that are off the data path: opening, reopening and closing
// endpoints, and reading errors.
#include "ofi/transport.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <utility>

#include "ofi/recovery.h"
#include "ofi/skipped_rails.h"
#include "ofi/startup.h"
#include "ofi/tcp/shutdown_sockets.h"

namespace weft::ofi {
namespace {

using engine::Role;

constexpr std::initializer_list<Role> kRoles = {Role::control, Role::egress, Role::ingress};

engine::ArrivalRoom arrival_room_of(const Nic& nic) {
  if (nic.over_ip) return {UINT_MAX, UINT_MAX};
  // The tagged protocol has no limit on arrivals in all, because a tagged message completes a
  // posted receive, for which the completion queue already has room.
  return {nic.mode.tagged ? UINT_MAX : kArrivalRoom.in_all, kArrivalRoom.for_depth};
}

Fault fault_of(auto work) {
  try {
    work();
    return {};
  } catch (const CallError& error) {
    return error.fault;
  } catch (const std::bad_alloc&) {
    return {FI_ENOMEM};
  }
}

}  // namespace

Transport::Transport(std::span<const Domain> domains)
    : domains_(domains),
      tcp_(is_tcp(domains.front().nic.provider)),
      delivery_complete_writes_(tcp_ && domains.front().nic.mode.can_retransmit),
      delivery_complete_sends_(delivery_complete_writes_ && domains.size() > 1),
      has_zero_byte_recvs_(ZeroByteRecvs::needed_on(domains.front().nic)) {
  const Nic& first = domains.front().nic;
  capabilities_ = {.rails = static_cast<unsigned>(domains.size()),
                   .receive_depth = UINT_MAX,
                   .arrival_room = arrival_room_of(first),
                   .family = first.family,
                   .tagged = first.mode.tagged,
                   .sequenced = first.efa() && !first.mode.direct,
                   .can_retransmit = first.mode.can_retransmit,
                   .sends_are_cheaper = delivery_complete_writes_ && !delivery_complete_sends_,
                   .posts_are_costly = tcp_};
  for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
    const Nic& nic = domains[rail].nic;
    capabilities_.nics[rail] = nic.name;
    if (nic.standby) capabilities_.standby |= rail_bit(rail);
    capabilities_.receive_depth = static_cast<unsigned>(
        std::min<std::size_t>(capabilities_.receive_depth, nic.info->rx_attr->size));
  }
  const engine::Memory* dummy_buffer = has_zero_byte_recvs_ ? &allocate(kLine) : nullptr;
  SkippedRails skipped;
  for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
    const Nic& nic = domains[rail].nic;
    const Fault fault = skipped.attempt(rail, domains[rail], [&] {
      if (lost(rail)) throw CallError("fi_mr_regattr", nic.name, kMissing.fault);
      rails_[rail].emplace(domains[rail]);
      if (dummy_buffer) zero_byte_recvs_[rail].emplace(rail, nic, *dummy_buffer);
      prepare_ingress(rail);
    });
    if (fault) rails_[rail].reset();
  }
  skipped.require_one_of(capabilities_.rails);
  lost_ = skipped.rails();
  refresh_endpoints();
}

// Completes the set-up of a new ingress endpoint. If the NIC reaches GPU memory, this inserts the
// endpoint's own address into the address vector, for loopback reads and writes. If incoming writes
// consume receives, it posts the zero-byte receives. Throws CallError.
void Transport::prepare_ingress(unsigned rail) {
  const Nic& nic = domains_[rail].nic;
  const Endpoint& ingress = rails_[rail]->endpoint(Role::ingress);
  if (nic.mode.reaches_gpu) {
    own_addresses_[rail] = insert(rail, ingress.address);
    if (!own_addresses_[rail]) throw CallError("fi_av_insert", nic.name, {FI_EINVAL});
  }
  if (zero_byte_recvs_[rail])
    check(-zero_byte_recvs_[rail]->post_all(*ingress.handle).code, "fi_recv", nic.name);
}

void Transport::remove_own_address(unsigned rail) {
  if (const auto old = std::exchange(own_addresses_[rail], std::nullopt)) remove(rail, *old);
}

// Follows each attempt to reopen an endpoint, whether or not the endpoint opened. Only ingress
// needs anything: the old endpoint's loopback address is removed, and the new endpoint, if there is
// one, is prepared. If that fails, the endpoint is closed, so that it counts as missing, and the
// fault is returned.
Fault Transport::finish_opening(unsigned rail, Role role) {
  if (role != Role::ingress) return {};
  const Fault fault = fault_of([&] {
    remove_own_address(rail);
    if (endpoint(rail, role)) prepare_ingress(rail);
  });
  if (fault) {
    prepare_to_close(rail_bit(rail), {role});
    rails_[rail]->close(role);
  }
  return fault;
}

void Transport::refresh_endpoints() {
  missing_ = 0;
  for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
    queues_[rail] = rails_[rail] ? rails_[rail]->completions.get() : nullptr;
    for (const Role role : kRoles) {
      fid_ep* open = endpoint(rail, role);
      cached_endpoints_[static_cast<int>(role)][rail] = {
          open, open ? rails_[rail]->endpoint(role).peers.get() : nullptr};
      if (!open && capabilities_.can_retransmit) missing_ |= rail_bit(rail);
    }
  }
}

Address Transport::address(unsigned rail, Role role) const {
  return endpoint(rail, role) ? rails_[rail]->endpoint(role).address : Address{};
}

bool Transport::is_retryable(Fault fault) const {
  return ofi::is_retryable(domains_.front().nic, fault);
}

std::optional<engine::AddressHandle> Transport::insert(unsigned rail, const Address& address) {
  if (address == Address{}) return {};
  // Nothing can be posted on a rail that never opened, so any handle will do there.
  return rails_[rail] ? rails_[rail]->peers.insert(address) : engine::AddressHandle{};
}

void Transport::remove(unsigned rail, engine::AddressHandle peer) {
  if (rails_[rail]) rails_[rail]->peers.remove(peer);
}

const engine::Memory& Transport::allocate(std::size_t size) {
  const engine::Memory& memory = allocations_.emplace_back(domains_, size).region.memory();
  const RailMask lost = (lost_ | ~memory.rails) & all_rails();
  if (lost == all_rails()) {
    const int refusing = std::countr_one(lost_);
    throw CallError("fi_mr_regattr", capabilities_.nics[refusing], kMissing.fault);
  }
  lost_ = lost;
  refresh_endpoints();
  return memory;
}

// On TCP, shuts down the sockets of the endpoints that are about to close, because the provider
// could otherwise use an endpoint after freeing it. Does nothing with any other provider.
void Transport::prepare_to_close(RailMask rails, std::initializer_list<Role> roles) const {
  if (!tcp_) return;
  std::array<Listening, 3 * kMaxRails> closing;
  std::size_t count = 0;
  for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
    if (!has_rail(rails, rail) || !rails_[rail]) continue;
    for (const Role role : roles) {
      const Endpoint& one = rails_[rail]->endpoint(role);
      if (one.handle) closing[count++] = {one.address, rails_[rail]->completions.get()};
    }
  }
  shutdown_sockets(std::span(closing).first(count));
}

Fault Transport::reopen(Role role, RailMask /*rails*/) {
  Fault first;
  const auto note = [&](Fault fault) { first = first ? first : fault; };
  // The new endpoints are opened while the old ones still hold their addresses, so that no new
  // endpoint gets an old address.
  std::array<Endpoint, kMaxRails> fresh;
  for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
    if (!lost(rail)) note(fault_of([&] { fresh[rail] = rails_[rail]->open_endpoint(role); }));
  }
  prepare_to_close(kAnyRail, {role});
  for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
    if (!rails_[rail]) continue;
    rails_[rail]->close(role);
    rails_[rail]->endpoint(role) = std::move(fresh[rail]);
    note(finish_opening(rail, role));
  }
  refresh_endpoints();
  if (!capabilities_.can_retransmit) return first;
  // If no rail has all its endpoints, the missing ones are tried once more, because closing the old
  // endpoints may have freed the resources that the new ones lacked.
  if (missing_ == all_rails()) revive();
  // The result must be a fault if every rail lacks an endpoint. That can be so even though every
  // endpoint of `role` opened, when the missing ones have another role, so `first` gets a default.
  note(kMissing.fault);
  return missing_ == all_rails() ? first : Fault{};
}

RailMask Transport::revive() {
  const RailMask before = missing_;
  for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
    if (!has_rail(before, rail) || lost(rail)) continue;
    for (const Role role : {Role::egress, Role::ingress}) {
      if (endpoint(rail, role)) continue;
      const auto open = [&] { rails_[rail]->endpoint(role) = rails_[rail]->open_endpoint(role); };
      if (fault_of(open) || finish_opening(rail, role)) break;
    }
  }
  refresh_endpoints();
  return before & ~missing_;
}

engine::AsyncError Transport::async_error() {
  for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
    fid_ep* ingress = endpoint(rail, Role::ingress);
    if (ingress && zero_byte_recvs_[rail]) zero_byte_recvs_[rail]->repost_deferred(*ingress);
  }
  for (const std::optional<Rail>& rail : rails_) {
    if (const auto found = rail ? rail->async_error() : engine::AsyncError{}; found.fault)
      return found;
  }
  return repost_fault_ ? engine::AsyncError{repost_fault_} : std::exchange(peer_error_, {});
}

std::string Transport::provider_text(Fault fault) const {
  const Rail& any = **std::ranges::find_if(rails_, [](auto& rail) { return rail.has_value(); });
  std::array<char, 200> buffer{};
  const char* text = fault.provider_code == 0
                         ? nullptr
                         : fi_cq_strerror(any.completions.get(), fault.provider_code, nullptr,
                                          buffer.data(), buffer.size());
  return text ? text : "";
}

void Transport::shut() {
  prepare_to_close(kAnyRail, kRoles);
  for (std::optional<Rail>& rail : rails_) {
    if (!rail) continue;
    if (!tcp_) rail->discard_completions();
    for (Endpoint& endpoint : rail->endpoints) endpoint.handle.reset();
  }
  refresh_endpoints();
}

tl::expected<engine::Completion, Fault> Transport::read_error(unsigned rail, ssize_t result) {
  Padded<fi_cq_err_entry> padded;
  fi_cq_err_entry& entry = padded.fields;
  if (result == -FI_EAVAIL) result = fi_cq_readerr(rails_[rail]->completions.get(), &entry, 0);
  if (result < 0) return tl::unexpected(Fault{static_cast<int>(-result)});
  if (zero_byte_recvs_[rail] && capabilities_.can_retransmit) {
    // If the failed operation is a zero-byte receive, `async_error` reposts it later. A failed
    // queue pair completes each new receive at once with an error, so reposting it now would keep
    // the completion queue from ever draining.
    zero_byte_recvs_[rail]->defer(Context::unwrap(entry.op_context));
  } else if (zero_byte_recvs_[rail]) {
    repost_zero_byte_recv(rail, entry.op_context);
  }
  engine::Completion completion = translate(entry);
  if (entry.err == FI_ETRUNC) completion.length += static_cast<std::uint32_t>(entry.olen);
  completion.fault = {entry.err != 0 ? entry.err : FI_EOTHER, entry.prov_errno};
  // Before libfabric 2.3, an error entry can have neither a context nor an immediate. Such an entry
  // was left by a closed queue pair, or reports a failed handshake. It gets an operation that the
  // engine ignores, because the engine takes a completion without one for a peer's write.
  if (!completion.operation && entry.data == 0) {
    completion.operation = &unknown_operation_;
    const engine::AsyncError found = async_error_of(completion.fault);
    if (found.of_some_peer) peer_error_ = found;
  }
  return completion;
}

}  // namespace weft::ofi
