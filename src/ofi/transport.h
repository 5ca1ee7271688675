// The engine's transport over libfabric: one worker's endpoints and queues on each rail of a
// device. The data path is inline here. engine/transport.h specifies each call.
#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "common/opaque.h"
#include "engine/transport.h"
#include "ofi/gpu_access.h"
#include "ofi/rail_service.h"
#include "ofi/tcp/listener_probes.h"

namespace weft::ofi {

// True if a transport over this many rails of such NICs can mail grants.
bool has_mailboxes(const Nic& nic, std::size_t rails);

class Transport final : public engine::Endpoints {
 public:
  // `gpu` may be null if no GPU memory is used. Throws SetupError.
  explicit Transport(std::span<const Domain> domains, const GpuAccess* gpu = nullptr);
  Transport(const Transport&) = delete;
  ~Transport() { shut(); }

  const engine::Capabilities& capabilities() const override { return capabilities_; }
  Address address(unsigned rail, engine::Role role) const override;
  RailMask missing() const override { return missing_; }
  Fault why_missing() const override;
  RailMask revive() override;
  bool is_retryable(Fault fault) const override;
  bool has_gone(unsigned rail, engine::AddressHandle control, Fault fault) override;
  std::optional<engine::AddressHandle> insert(unsigned rail, const Address& address) override;
  void remove(unsigned rail, engine::AddressHandle peer) override;
  const engine::Memory& allocate(std::size_t size) override;
  const engine::Memory* try_allocate(std::size_t size, engine::MemoryUse use) override;
  bool flush_gpu(const engine::Memory& memory) override { return gpu_ && gpu_->flush(memory); }
  void hold_egress(RailMask rails) override;
  Fault reopen(engine::Role role, RailMask rails) override;
  engine::Closure closure(unsigned rail, engine::Role role) const override;
  void settle_closed_addresses(bool for_good) override;
  void shut() override;
  engine::AsyncError async_error() override;
  Time now() const override { return std::chrono::steady_clock::now(); }

  // True if `shut` has left a job behind on a stalled NIC. When the job goes on, libfabric reads
  // the operations that were posted, so they must never be freed.
  bool has_stalled_job() const { return has_stalled_job_; }

  // Makes a rail act like a cut link for `time`, as a drill of failover. Posts on its control and
  // egress endpoints are accepted and go nowhere, and reopening an endpoint takes the rail out of
  // service. When the time is up, the posts that no closure has ended complete with a retryable
  // fault, and the rail can come back. Needs capabilities().fails_over().
  // A rail that is still in service after `notice` is taken out, so that it stops receiving, and
  // copying to the GPU, too.
  void silence(unsigned rail, Duration time, Duration notice);

  // Returns the provider's own description of the fault, or an empty string if the fault has no
  // provider code.
  std::string provider_text(Fault fault) const;

  engine::Posted send(engine::Role role, const engine::SendDesc& out) {
    fid_ep* from = cached(out.rail, role).endpoint;
    if (!from) [[unlikely]]
      return divert(role, out.rail, out.operation);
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

  // The payload must be the first segment, because before libfabric 2.6 only that segment's
  // descriptor keeps efa-direct from copying a short packet with the CPU.
  engine::Posted send_gathered(std::span<const std::byte> payload, const engine::Memory& memory,
                               const engine::SendDesc& out) {
    fid_ep* from = cached(out.rail, engine::Role::egress).endpoint;
    if (!from) [[unlikely]]
      return divert(engine::Role::egress, out.rail, out.operation);
    const std::array segments{vector_of(payload), vector_of(out.bytes)};
    std::array descriptors{descriptor(memory, out.rail), descriptor(out.memory, out.rail)};
    const fi_msg message{segments.data(),
                         descriptors.data(),
                         segments.size(),
                         index(out.rail, engine::Role::egress, out.destination),
                         Context::wrap(&out.operation),
                         out.immediate};
    return posted(fi_sendmsg(from, &message, FI_COMPLETION | FI_REMOTE_CQ_DATA));
  }

  engine::Posted write(const engine::SendDesc& out, RemoteAddr target, RemoteKey key) {
    fid_ep* from = cached(out.rail, engine::Role::egress).endpoint;
    if (!from) [[unlikely]]
      return divert(engine::Role::egress, out.rail, out.operation);
    void* local = descriptor(out.memory, out.rail);
    const fi_addr_t to = index(out.rail, engine::Role::egress, out.destination);
    std::uint64_t data = out.immediate;
    if (!tcp_) [[likely]] {
      return posted(fi_writedata(from, out.bytes.data(), out.bytes.size(), local, data, to,
                                 static_cast<std::uint64_t>(target),
                                 static_cast<std::uint64_t>(key), Context::wrap(&out.operation)));
    }
    // The TCP providers report no length for an incoming write, but their immediate data has 64
    // bits. The length therefore travels in the upper half.
    data |= std::uint64_t{out.bytes.size()} << 32;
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

  engine::Posted write_mail(const engine::SendDesc& out, RemoteAddr target, RemoteKey key) {
    fid_ep* from = cached(out.rail, engine::Role::control).endpoint;
    if (!from) [[unlikely]]
      return divert(engine::Role::control, out.rail, out.operation);
    return posted(fi_write(
        from, out.bytes.data(), out.bytes.size(), descriptor(out.memory, out.rail),
        index(out.rail, engine::Role::control, out.destination), static_cast<std::uint64_t>(target),
        static_cast<std::uint64_t>(key), Context::wrap(&out.operation)));
  }

  engine::Posted receive(unsigned rail, std::span<std::byte> buffer, const engine::Memory& memory,
                         engine::Operation& operation) {
    fid_ep* control = cached(rail, engine::Role::control).endpoint;
    if (!control) [[unlikely]]
      return receive_while_diverted(rail, buffer, memory, operation);
    return post_receive(*control, rail, buffer, memory, operation);
  }

  engine::Posted send_tagged(const engine::SendDesc& out, engine::Match match) {
    fid_ep* from = cached(out.rail, engine::Role::egress).endpoint;
    if (!from) [[unlikely]]
      return divert(engine::Role::egress, out.rail, out.operation);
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

  engine::Posted write_to_self(const engine::Loopback& loop,
                               std::optional<engine::AddressHandle> destination,
                               std::uint32_t immediate) {
    fid_ep* ingress = cached(loop.rail, engine::Role::ingress).endpoint;
    if (!ingress) [[unlikely]]
      return kMissing;
    const fi_addr_t to =
        destination ? index(loop.rail, engine::Role::ingress, *destination) : self(loop.rail);
    return posted_loopback(loop.rail, fi_writedata(ingress, loop.bytes.data(), loop.bytes.size(),
                                                   descriptor(loop.memory, loop.rail), immediate,
                                                   to, static_cast<std::uint64_t>(loop.remote),
                                                   static_cast<std::uint64_t>(loop.key),
                                                   Context::wrap(&loop.operation)));
  }

  engine::Posted read_from_self(const engine::Loopback& loop) {
    fid_ep* ingress = cached(loop.rail, engine::Role::ingress).endpoint;
    if (!ingress) [[unlikely]]
      return kMissing;
    return posted_loopback(
        loop.rail,
        fi_read(ingress, loop.bytes.data(), loop.bytes.size(), descriptor(loop.memory, loop.rail),
                self(loop.rail), static_cast<std::uint64_t>(loop.remote),
                static_cast<std::uint64_t>(loop.key), Context::wrap(&loop.operation)));
  }

  static constexpr std::ptrdiff_t kNothingRead = -FI_EAGAIN;
  std::ptrdiff_t read_queue(unsigned rail) {
    fid_cq* queue = queues_[rail];
    return queue ? fi_cq_read(queue, batch_.data(), batch_.size()) : 0;
  }

  // The handler must not read a queue.
  template <class Handler>
  engine::Delivered deliver(unsigned rail, std::ptrdiff_t count, Handler handle) {
    if (count <= 0) [[unlikely]]
      return poll_through_backlog(rail, count, handle);
    batch_rail_ = rail;
    const std::span read(batch_.data(), count);
    if (writes_take_receives_) rails_[rail]->replace_receives(read);
    for (const fi_cq_data_entry& entry : read) handle(translate(entry, tcp_));
    return {true};
  }

 private:
  // What a post returns on a rail that is out of service.
  static constexpr engine::Posted kMissing{false, {FI_ENODEV}};
  // The flags for a send or write that must not complete until it has reached its target.
  static constexpr std::uint64_t kConfirmed =
      FI_COMPLETION | FI_DELIVERY_COMPLETE | FI_REMOTE_CQ_DATA;

  // The libfabric endpoint and its address vector, which every post needs, in one place. `endpoint`
  // is null unless a post can go straight to libfabric. `refresh` keeps these up to date.
  struct CachedEndpoint {
    fid_ep* endpoint;
    const AddressVector* peers;
  };
  const CachedEndpoint& cached(unsigned rail, engine::Role role) const {
    return cached_endpoints_[role][rail];
  }

  fi_addr_t index(unsigned rail, engine::Role role, engine::AddressHandle peer) const {
    return (*cached(rail, role).peers)[peer];
  }
  fi_addr_t self(unsigned rail) const {
    return cached(rail, engine::Role::ingress).peers->loopback();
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

  engine::Posted post_receive(fid_ep& control, unsigned rail, std::span<std::byte> buffer,
                              const engine::Memory& memory, engine::Operation& operation) {
    const ssize_t result = fi_recv(&control, buffer.data(), buffer.size(), descriptor(memory, rail),
                                   FI_ADDR_UNSPEC, Context::wrap(&operation));
    if (result == 0) [[likely]]
      return {true};
    return receive_refused(rail, result);
  }
  engine::Posted posted_loopback(unsigned rail, ssize_t result) {
    if (result == 0 && rails_[rail]->note_loopback()) queues_[rail] = nullptr;
    return posted(result);
  }

  // Answers a send or write on a rail that is out of service, held or silent.
  [[gnu::cold]] engine::Posted divert(engine::Role role, unsigned rail,
                                      engine::Operation& operation) noexcept;
  [[gnu::cold]] engine::Posted receive_while_diverted(unsigned rail, std::span<std::byte> buffer,
                                                      const engine::Memory& memory,
                                                      engine::Operation& operation);
  [[gnu::cold]] engine::Posted receive_refused(unsigned rail, ssize_t result) noexcept;

  // Polls a rail for which one read of its queue is not enough. `failed_read` is the result of such
  // a read, or zero if none has been made.
  template <class Handler>
  [[gnu::noinline]] engine::Delivered poll_through_backlog(unsigned rail, ssize_t failed_read,
                                                           Handler handle) {
    if (shut_) return {false};
    RailService& service = *rails_[rail];
    const Fault fault = failed_read != 0 ? service.read_error(failed_read) : service.read_queues();
    const bool any = !service.backlog().empty();
    while (const auto completion = service.backlog().pop()) handle(*completion);
    queues_[rail] = service.queue_to_poll();
    return {any && !fault, fault};
  }

  RailMask all_rails() const { return first_rails(capabilities_.rails); }
  // Calls `visit` with the number and the RailService of each of `rails`.
  void for_each_of(RailMask rails, auto visit) const {
    for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
      if (has_rail(rails, rail)) visit(rail, *rails_[rail]);
    }
  }
  void open_rails();
  void start_jobs(RailMask rails);
  void await_jobs(RailMask rails, Duration patience) const;
  Fault run_jobs(RailMask rails);
  void shut_down_sockets(RailMask rails, bool of_every_role) const;
  // Recomputes `cached_endpoints_`, `queues_` and `missing_`.
  void refresh();

  const std::span<const Domain> domains_;
  const bool tcp_;
  // Whether writes, and whether sends, are posted with FI_DELIVERY_COMPLETE. Without that flag, TCP
  // completes an operation as soon as the socket has taken its data, and failover could not tell
  // what was lost. Writes use the flag on TCP with retransmission, and sends only if there are also
  // several rails.
  const bool delivery_complete_writes_, delivery_complete_sends_;
  const bool writes_take_receives_;
  ByRole<std::array<CachedEndpoint, kMaxRails>> cached_endpoints_;
  // Each rail's completion queue, or null if its poll has to go through the backlog.
  std::array<fid_cq*, kMaxRails> queues_{};
  // The entries that `deliver` is handing to the engine, and their rail. If that rail goes out of
  // service meanwhile, `refresh` strikes out the arrivals among them.
  unsigned batch_rail_ = 0;
  Batch batch_{};
  engine::Capabilities capabilities_;
  RailMask missing_ = 0;  // Always empty if the transport cannot retransmit.
  RailMask held_ = 0;
  std::vector<std::shared_ptr<Allocation>> allocations_;
  std::array<std::unique_ptr<RailService>, kMaxRails> rails_;
  std::array<ListenerProbes, kMaxRails> listener_probes_;
  const GpuAccess* const gpu_;
  fid_cq* any_queue_ = nullptr;  // A completion queue, which libfabric needs to describe a fault.
  bool shut_ = false;
  bool has_stalled_job_ = false;
};
static_assert(engine::Transport<Transport>);

}  // namespace weft::ofi
