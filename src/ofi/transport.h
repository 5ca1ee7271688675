// The engine's transport over libfabric: one worker's endpoints and queues on each rail of a
// device. The data path is inline here. engine/transport.h specifies each call.
#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <list>
#include <optional>

#include "common/opaque.h"
#include "common/pages.h"
#include "engine/transport.h"
#include "ofi/rail.h"
#include "ofi/region.h"
#include "ofi/zero_byte_recvs.h"

namespace weft::ofi {

class Transport final : public engine::Endpoints {
 public:
  explicit Transport(std::span<const Domain> domains);  // Throws SetupError.

  const engine::Capabilities& capabilities() const override { return capabilities_; }
  Address address(unsigned rail, engine::Role role) const override;
  RailMask missing() const override { return missing_; }
  Fault why_missing() const override { return missing_ != 0 ? kMissing.fault : Fault{}; }
  RailMask revive() override;
  bool has_gone(unsigned, engine::AddressHandle, Fault) override { return false; }
  bool flush_gpu(const engine::Memory&) override { return false; }
  void hold_egress(RailMask) override {}
  engine::Closure closure(unsigned, engine::Role) const override { return {}; }
  void settle_closed_addresses(bool) override {}
  bool is_retryable(Fault fault) const override;
  std::optional<engine::AddressHandle> insert(unsigned rail, const Address& address) override;
  void remove(unsigned rail, engine::AddressHandle peer) override;
  const engine::Memory& allocate(std::size_t size) override;
  Fault reopen(engine::Role role, RailMask rails) override;
  void shut() override;
  engine::AsyncError async_error() override;
  Time now() const override { return std::chrono::steady_clock::now(); }

  // Returns the provider's own description of the fault, or an empty string if the fault has no
  // provider code.
  std::string provider_text(Fault fault) const;

  engine::Posted send(engine::Role role, const engine::SendDesc& out) {
    fid_ep* from = cached(out.rail, role).endpoint;
    if (!from) [[unlikely]]
      return kMissing;
    void* local = descriptor(out.memory, out.rail);
    const fi_addr_t to = index(out.rail, role, out.destination);
    if (!delivery_complete_sends_) {
      return posted(fi_senddata(from, out.bytes.data(), out.bytes.size(), local, out.immediate, to,
                                Context::wrap(&out.operation)));
    }
    const iovec source = vector_of(out.bytes);
    const fi_msg message{&source, &local, 1, to, Context::wrap(&out.operation), out.immediate};
    return posted(fi_sendmsg(from, &message, kConfirmed));
  }

  engine::Posted write(const engine::SendDesc& out, RemoteAddr target, RemoteKey key) {
    fid_ep* from = cached(out.rail, engine::Role::egress).endpoint;
    if (!from) [[unlikely]]
      return kMissing;
    void* local = descriptor(out.memory, out.rail);
    const fi_addr_t to = index(out.rail, engine::Role::egress, out.destination);
    // The TCP providers report no length for an incoming write, but their immediate data has 64
    // bits. The length therefore travels in the upper half.
    const std::uint64_t length = tcp_ ? out.bytes.size() : 0;
    const std::uint64_t data = length << 32 | out.immediate;
    const fi_rma_iov remote{static_cast<std::uint64_t>(target), out.bytes.size(),
                            static_cast<std::uint64_t>(key)};
    if (!delivery_complete_writes_) {
      return posted(fi_writedata(from, out.bytes.data(), out.bytes.size(), local, data, to,
                                 remote.addr, remote.key, Context::wrap(&out.operation)));
    }
    const iovec source = vector_of(out.bytes);
    const fi_msg_rma message{&source, &local, 1, to, &remote, 1, Context::wrap(&out.operation),
                             data};
    return posted(fi_writemsg(from, &message, kConfirmed));
  }

  engine::Posted receive(unsigned rail, std::span<std::byte> buffer, const engine::Memory& memory,
                         engine::Operation& operation) {
    fid_ep* control = cached(rail, engine::Role::control).endpoint;
    if (!control) [[unlikely]]
      return kMissing;
    return posted(fi_recv(control, buffer.data(), buffer.size(), descriptor(memory, rail),
                          FI_ADDR_UNSPEC, Context::wrap(&operation)));
  }

  engine::Posted send_tagged(const engine::SendDesc& out, engine::Match match) {
    fid_ep* from = cached(out.rail, engine::Role::egress).endpoint;
    if (!from) [[unlikely]]
      return kMissing;
    return posted(fi_tsenddata(from, out.bytes.data(), out.bytes.size(),
                               descriptor(out.memory, out.rail), out.immediate,
                               index(out.rail, engine::Role::egress, out.destination),
                               static_cast<std::uint64_t>(match), Context::wrap(&out.operation)));
  }

  engine::Posted receive_tagged(unsigned rail, std::span<std::byte> buffer,
                                const engine::Memory& memory, engine::Match match,
                                engine::Operation& operation) {
    fid_ep* ingress = cached(rail, engine::Role::ingress).endpoint;
    if (!ingress) [[unlikely]]
      return kMissing;
    return posted(fi_trecv(ingress, buffer.data(), buffer.size(), descriptor(memory, rail),
                           FI_ADDR_UNSPEC, static_cast<std::uint64_t>(match), 0,
                           Context::wrap(&operation)));
  }

  engine::Posted write_to_self(const engine::Loopback& loop, std::uint32_t immediate) {
    fid_ep* ingress = cached(loop.rail, engine::Role::ingress).endpoint;
    if (!ingress) [[unlikely]]
      return kMissing;
    return posted(fi_writedata(
        ingress, loop.bytes.data(), loop.bytes.size(), descriptor(loop.memory, loop.rail),
        immediate, self(loop.rail), static_cast<std::uint64_t>(loop.remote),
        static_cast<std::uint64_t>(loop.key), Context::wrap(&loop.operation)));
  }

  engine::Posted read_from_self(const engine::Loopback& loop) {
    fid_ep* ingress = cached(loop.rail, engine::Role::ingress).endpoint;
    if (!ingress) [[unlikely]]
      return kMissing;
    return posted(fi_read(ingress, loop.bytes.data(), loop.bytes.size(),
                          descriptor(loop.memory, loop.rail), self(loop.rail),
                          static_cast<std::uint64_t>(loop.remote),
                          static_cast<std::uint64_t>(loop.key), Context::wrap(&loop.operation)));
  }

  template <class Handler>
  tl::expected<bool, Fault> poll(unsigned rail, Handler&& handle) {
    fid_cq* queue = queues_[rail];
    if (!queue) [[unlikely]]
      return false;
    std::array<fi_cq_data_entry, 64> entries;
    const ssize_t count = fi_cq_read(queue, entries.data(), entries.size());
    if (count == -FI_EAGAIN) return false;
    if (count < 0) return poll_error(rail, count, handle);
    const std::span read(entries.data(), count);
    if (has_zero_byte_recvs_) {
      for (const fi_cq_data_entry& entry : read) repost_zero_byte_recv(rail, entry.op_context);
    }
    for (const fi_cq_data_entry& entry : read) handle(translate(entry));
    return count > 0;
  }

 private:
  using Context = Opaque<engine::Operation>;
  static_assert(offsetof(engine::Operation, provider_context) == 0 &&
                sizeof(engine::Operation::provider_context) >= sizeof(fi_context2));

  // What a post returns if the endpoint that it needs is missing on that rail.
  static constexpr engine::Posted kMissing{false, {FI_ENODEV}};
  // The flags for a send or write that must not complete until it has reached its target.
  static constexpr std::uint64_t kConfirmed =
      FI_COMPLETION | FI_DELIVERY_COMPLETE | FI_REMOTE_CQ_DATA;

  struct Allocation {
    Allocation(std::span<const Domain> domains, std::size_t size)
        : pages(size), region(domains, pages.bytes()) {}
    Pages pages;
    Region region;
  };

  // The libfabric endpoint and its address vector, which every post needs. They are copied from the
  // rail's Endpoint so that the data path finds them in one place. `refresh_endpoints` must run
  // after any endpoint opens or closes.
  struct CachedEndpoint {
    fid_ep* endpoint;
    const AddressVector* peers;
  };
  const CachedEndpoint& cached(unsigned rail, engine::Role role) const {
    return cached_endpoints_[static_cast<int>(role)][rail];
  }

  // Returns the rail's endpoint of this role. Returns null if that endpoint is missing, or if the
  // rail is in `lost_` because its NIC could not be opened or refused to register memory.
  fid_ep* endpoint(unsigned rail, engine::Role role) const {
    return lost(rail) || !rails_[rail] ? nullptr : rails_[rail]->endpoint(role).handle.get();
  }
  bool lost(unsigned rail) const { return has_rail(lost_, rail); }
  fi_addr_t index(unsigned rail, engine::Role role, engine::AddressHandle peer) const {
    return (*cached(rail, role).peers)[peer];
  }
  fi_addr_t self(unsigned rail) const {
    return index(rail, engine::Role::ingress, *own_addresses_[rail]);
  }
  static void* descriptor(const engine::Memory& memory, unsigned rail) {
    return Opaque<engine::MemoryDesc>::wrap(memory.descriptors[rail]);
  }
  static iovec vector_of(std::span<const std::byte> bytes) {
    return {const_cast<std::byte*>(bytes.data()), bytes.size()};
  }
  static engine::Posted posted(ssize_t result) {
    if (result == 0) [[likely]]
      return {true};
    if (result == -FI_EAGAIN) return {false};
    return {false, {static_cast<int>(-result)}};
  }

  template <class Handler>
  [[gnu::cold, gnu::noinline]] tl::expected<bool, Fault> poll_error(unsigned rail, ssize_t result,
                                                                    Handler& handle) {
    return read_error(rail, result).map([&](const engine::Completion& failed) {
      handle(failed);
      return true;
    });
  }

  template <class Entry>
  engine::Completion translate(const Entry& entry) const {
    const auto immediate = static_cast<std::uint32_t>(entry.data);
    if ((entry.flags & FI_REMOTE_WRITE) == 0)
      return {Context::unwrap(entry.op_context), immediate, static_cast<std::uint32_t>(entry.len)};
    return {nullptr, immediate, static_cast<std::uint32_t>(tcp_ ? entry.data >> 32 : entry.len)};
  }
  // Reposts the zero-byte receive that a completion has consumed, if `context` belongs to one.
  void repost_zero_byte_recv(unsigned rail, void* context) {
    fid_ep* ingress = cached(rail, engine::Role::ingress).endpoint;
    const Fault fault =
        ingress ? zero_byte_recvs_[rail]->replace(*ingress, Context::unwrap(context)) : Fault{};
    if (fault && !can_spare(rail)) repost_fault_ = fault;
  }
  RailMask all_rails() const { return first_rails(capabilities_.rails); }
  // Whether failover could go on without this rail, because some other rail has all its endpoints.
  bool can_spare(unsigned rail) const {
    return capabilities_.can_retransmit && (missing_ | rail_bit(rail)) != all_rails();
  }
  // Recomputes `cached_endpoints_`, `queues_` and `missing_` from `rails_`.
  void refresh_endpoints();
  void prepare_ingress(unsigned rail);
  Fault finish_opening(unsigned rail, engine::Role role);
  void remove_own_address(unsigned rail);
  tl::expected<engine::Completion, Fault> read_error(unsigned rail, ssize_t result);
  void prepare_to_close(RailMask rails, std::initializer_list<engine::Role> roles) const;

  const std::span<const Domain> domains_;
  const bool tcp_;
  // Whether writes, and whether sends, are posted with FI_DELIVERY_COMPLETE. Without that flag, TCP
  // completes an operation as soon as the socket has taken its data, and failover could not tell
  // what was lost. Writes use the flag on TCP with retransmission, and sends only if there are also
  // several rails.
  const bool delivery_complete_writes_, delivery_complete_sends_;
  const bool has_zero_byte_recvs_;
  std::array<std::array<CachedEndpoint, kMaxRails>, 3> cached_endpoints_{};
  std::array<fid_cq*, kMaxRails> queues_{};
  engine::Capabilities capabilities_;
  // The rails that lack an endpoint. Always empty if the transport cannot retransmit.
  RailMask missing_ = 0;
  // The rails that count as missing for good, because their NICs could not be opened or refused to
  // register memory. A lost rail whose endpoints were open keeps them open but unused, because
  // operations may still be posted on them.
  RailMask lost_ = 0;
  std::list<Allocation> allocations_;
  // Each rail's zero-byte receives. They exist only on NICs where each incoming write consumes a
  // posted receive.
  std::array<std::optional<ZeroByteRecvs>, kMaxRails> zero_byte_recvs_;
  std::array<std::optional<Rail>, kMaxRails> rails_;
  // The address of our own ingress endpoint on each rail. Present only if the NIC reaches GPU
  // memory, for flushes and copies to the GPU.
  std::array<std::optional<engine::AddressHandle>, kMaxRails> own_addresses_;
  // Set when a zero-byte receive could not be reposted on a rail that failover cannot spare. Never
  // cleared, so `async_error` keeps reporting it.
  Fault repost_fault_;
  // The latest fault that a completion queue blamed on a peer without naming an operation. Cleared
  // when `async_error` reports it.
  engine::AsyncError peer_error_;
  // The operation that is given to an error completion which names none, so that the engine skips
  // that completion.
  engine::Operation unknown_operation_{engine::Operation::Kind::ignored};
};
static_assert(engine::Transport<Transport>);

}  // namespace weft::ofi
