// The interface between the engine and a network. ofi::Transport implements it with libfabric, and
// the simulator has another implementation. It promises no more than efa-direct does: nothing is
// ordered, every buffer is registered, sends are small, and an immediate has 32 bits.
#pragma once

#include <array>
#include <cassert>
#include <climits>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "common/address.h"
#include "common/deadline.h"
#include "common/error.h"
#include "common/remote.h"

namespace weft::engine {

// What an endpoint is used for. Each rail has one endpoint of each role.
enum class Role : std::uint8_t {
  // Sends control packets and mail, and is the target of all packets and mail. It is never
  // reopened.
  control,
  egress,  // Sends writes, tagged messages and eager packets.
  // Is the target of writes and tagged messages. It sends only to this worker's ingress endpoints,
  // so closing it discards nothing that we sent to a peer.
  ingress,
};

enum class AddressHandle : std::uint64_t {};  // A peer's address, once it is in an address vector.
struct MemoryDesc;  // The provider's descriptor of registered memory. The type is never defined.

// Registered local memory.
struct Memory {
  std::span<std::byte> bytes;
  // The address at which a peer writes to bytes[0]. It equals the local address modulo kLine.
  RemoteAddr remote_start;
  // A number that identifies this registration's keys. It is never zero, and never reused for other
  // keys.
  std::uint64_t serial;
  std::array<MemoryDesc*, kMaxRails> descriptors;
  RailKeys keys;
  bool on_gpu = false;  // True for GPU memory, which a NIC may touch but the CPU may not.
  // The rails that the memory is registered on. The key for any other rail is kNoKey.
  RailMask rails = kAnyRail;

  std::uintptr_t offset_of(const std::byte* local) const {
    return reinterpret_cast<std::uintptr_t>(local) - reinterpret_cast<std::uintptr_t>(bytes.data());
  }
  bool contains(std::span<const std::byte> part) const {
    const std::uintptr_t offset = offset_of(part.data());
    return offset <= bytes.size() && part.size() <= bytes.size() - offset;
  }
  RemoteAddr remote(const std::byte* local) const { return remote_start + offset_of(local); }
};

// What a block of the engine's own registered memory is for.
enum class MemoryUse : std::uint8_t {
  sending,
  // Nothing can stop a late write to a mailbox, so the addresses of such a block are never used for
  // anything but mailboxes again, even after the transport has gone.
  mailboxes,
};

// The base of every record that is posted to the transport. The record must live from its post
// until its completion, or until its endpoint has been closed and drained.
struct Operation {
  // Says which derived type the record has. The engine skips completions of `ignored` operations,
  // which are the transport's own.
  enum class Kind : std::uint8_t {
    control_packet,
    mail,
    rx_buffer,
    keepalive,
    stripe,
    eager_packet,
    ingress_op,
    ignored,
  };

  // `provider_context` is left uninitialised, because the provider needs no initial value.
  explicit Operation(Kind what) : kind(what) {}

  // Casts to the derived type, and asserts that `kind` is that type's kKind.
  template <class Derived>
  Derived& as() {
    assert(kind == Derived::kKind);
    return static_cast<Derived&>(*this);
  }

  alignas(8) std::array<std::byte, 64> provider_context;
  Kind kind;
};

// Describes one send or write: its bytes, its rail and its destination.
struct SendDesc {
  unsigned rail;
  AddressHandle destination;
  std::span<const std::byte> bytes;
  const Memory& memory;
  std::uint32_t immediate;
  Operation& operation;
};

// The match bits that pair a tagged send with a receive. If Capabilities::sequenced is set, sends
// and receives with equal bits pair in the order in which they were posted.
enum class Match : std::uint64_t {};

// Describes a write or read from a rail's ingress endpoint to this worker's own GPU memory, which
// is `remote`. `bytes` is host memory.
struct Loopback {
  unsigned rail;
  std::span<std::byte> bytes;
  const Memory& memory;
  RemoteAddr remote;
  RemoteKey key;
  Operation& operation;
};

// The result of posting an operation. If it was not accepted and has no fault, post it again after
// polling. Such a refusal may apply to one peer only.
struct [[nodiscard]] Posted {
  bool accepted;
  Fault fault{};
};

// One completion from a rail's queue. Once a send or write has completed, it reaches its target
// with no further call on our part.
struct Completion {
  Operation* operation;  // Null for a peer's write that has landed in our memory, or has failed to.
  std::uint32_t immediate;
  // The length that was sent, even if that was too long for its receive buffer.
  std::uint32_t length;
  Fault fault{};
};

// The result of handing one batch of completions to a handler.
struct Delivered {
  bool any;       // True if there was any completion, and no fault.
  Fault fault{};  // Set if the queue could not be read.
};

// A failure that belongs to no operation.
struct AsyncError {
  Fault fault;
  // True if the fault concerns one peer, which the provider does not name. Operations that wait for
  // that peer may then never complete.
  bool of_some_peer = false;
};

// How many completions of incoming writes one rail's completion queue can hold unread.
struct ArrivalRoom {
  unsigned in_all;
  // How many unfilled entries the worker's connections may have in all, before each is limited to
  // one unfilled receive. The rest of `in_all` is kept for those single receives, so that no
  // connection waits for another, and for RMA's puts.
  unsigned for_depth;
  // Room beyond `in_all`, for writes that land under standing grants before their receives are
  // posted.
  unsigned for_early = 0;
};

struct Capabilities {
  unsigned rails;
  unsigned receive_depth;  // How many receives can be posted on one endpoint.
  ArrivalRoom arrival_room;
  // Names the network, such as "tcp4". Two workers can connect only if theirs are equal.
  std::string family;
  bool tagged = false;  // True if data travels in tagged messages, not in writes.
  // True if the provider keeps the messages between two endpoints in order. At the target it holds
  // back a message that overtakes another or has no receive yet, although its send has completed.
  bool sequenced = false;
  // True if what a fault cuts short can be retransmitted. A write then completes only once it has
  // been placed, and so does a send if there are several rails. Never true together with `tagged`
  // or `sequenced`.
  bool can_retransmit = false;
  // The rails that are borrowed from another device, and carry data between workers only when no
  // other rail works.
  RailMask standby = 0;
  // The name of each rail's NIC, for log lines and traces.
  std::array<std::string, kMaxRails> nics{};
  // True if a send costs less than a write, because only a write waits for a reply.
  bool sends_are_cheaper = false;
  bool posts_are_costly = false;  // True if each posted operation costs a system call at both ends.

  // True if closing an egress endpoint cancels its unfinished writes, so that the NIC sends no more
  // of them. That is so on EFA. On TCP the kernel goes on sending what it has been given.
  bool close_cancels_writes = false;

  // How many operations an egress endpoint can hold, if all peers share that room.
  unsigned send_depth = UINT_MAX;

  // True if write_mail() works, and is cheaper than a packet. Only ever true together with
  // `can_retransmit`, with keys of 32 bits, and with at most kMostMailboxRails rails.
  bool has_mailboxes = false;
  static constexpr unsigned kMostMailboxRails = 4;

  bool gathers = false;  // True if send_gathered() works, and its payload may be in GPU memory.

  // True if work can move to another rail. With a single rail this is false, although
  // `can_retransmit` may still let a lost write be sent again on that rail.
  bool fails_over() const { return can_retransmit && rails > 1; }
};

// What has become of an endpoint that has been taken out of use. A sick NIC can fail to close an
// endpoint, which then goes on sending what was posted on it, and taking writes.
enum class Closure : std::uint8_t {
  // The NIC has closed the endpoint. The provider has let go of its operations, and any completions
  // that they will ever get are in the queue.
  confirmed,
  // The endpoint has not been closed yet. The provider still holds its operations, which may still
  // complete.
  pending,
  // The provider has let go of the endpoint's operations, as for `confirmed`, but the NIC has not
  // closed the endpoint and never will.
  failed,
};

// The part of a transport that is off the data path, and can therefore be virtual.
//
// If Capabilities::can_retransmit is set, a rail goes out of service when its NIC fails or stalls
// in insert(), remove(), allocate(), reopen() or async_error(), and in no other call. No call waits
// long for a stalled NIC. While a rail is out of service:
//  - every post on it gives a retryable fault;
//  - its egress and ingress endpoints count as taken out of use, and are closed as soon as can be;
//  - no arrival of a write on it is reported, not even later, and not even one that was unread;
//  - what was posted on its control endpoint stays there, and may complete at any time.
class Endpoints {
 public:
  virtual const Capabilities& capabilities() const = 0;
  // Gives one of our endpoints' addresses, or all zeros if that endpoint is not in use.
  virtual Address address(unsigned rail, Role role) const = 0;
  // The rails that are out of service.
  virtual RailMask missing() const = 0;
  // The fault that last kept a rail out of service, for error messages. Zero if none is out.
  virtual Fault why_missing() const = 0;
  // Tries to bring rails back into service, with new egress and ingress endpoints, and returns
  // those that have come back. It never waits for a NIC, so a later call may be the one that
  // reports a success. closure() is not `pending` for a rail that has come back.
  virtual RailMask revive() = 0;
  // True if a NIC, the network or a closed endpoint can cause the fault, so that trying again may
  // help.
  virtual bool is_retryable(Fault fault) const = 0;
  // True if the peer's control endpoint is known to exist no longer. `fault` is that of our latest
  // packet to it, or zero. A transport that has to find out does so in the background, so the
  // engine asks again four times a second for as long as it cannot reach the peer.
  virtual bool has_gone(unsigned rail, AddressHandle control, Fault fault) = 0;

  // Adds an address to a rail's address vector, or gives nothing if the address is unusable. On a
  // rail that is out of service the address is remembered for when the rail comes back. Insertions
  // are counted, so each successful one needs its own remove().
  virtual std::optional<AddressHandle> insert(unsigned rail, const Address& address) = 0;
  virtual void remove(unsigned rail, AddressHandle peer) = 0;

  // Gives registered memory that lasts as long as the transport. Throws if it cannot.
  virtual const Memory& allocate(std::size_t size) = 0;
  // Like allocate(), for memory that the engine can do without. It gives null instead of throwing,
  // and a rail that refuses the memory stays in service and never gets it.
  virtual const Memory* try_allocate(std::size_t size, MemoryUse use) = 0;
  // Makes everything that any NIC has written to the GPU that holds `memory` visible to that GPU,
  // without a NIC's help. False if the GPU offers no way to do so.
  virtual bool flush_gpu(const Memory& memory) = 0;

  // Has the egress endpoints of these rails, and of no others, answer "try again" to every post.
  virtual void hold_egress(RailMask rails) = 0;
  // Takes this role's endpoint out of use on each of `rails` that is in service, closes it, and
  // opens another with a new address. The old endpoints' operations may or may not complete. If
  // Capabilities::can_retransmit is set, a rail on which any of this fails goes out of service, and
  // the result is never a fault. Otherwise the old endpoints are closed even if the result is one.
  virtual Fault reopen(Role role, RailMask rails) = 0;
  // Says what has become of the egress or ingress endpoint that was last taken out of use on this
  // rail. The answer is `pending` only while the rail is out of service, and changes from `pending`
  // only in revive(). It is `confirmed` if no endpoint has been taken out of use.
  virtual Closure closure(unsigned rail, Role role) const = 0;
  // A NIC gives a closed queue pair's number to a later one, which would then take the writes that
  // were meant for the closed one. So no endpoint of this process gets the number of an ingress
  // endpoint that this transport has taken out of use, until this function is called. If `for_good`
  // is set, the numbers that are reserved now stay reserved for as long as the NIC is open. That
  // includes the number of an endpoint whose closure is still pending.
  virtual void settle_closed_addresses(bool for_good) = 0;
  // Closes every endpoint for good.
  virtual void shut() = 0;
  // Gives a failure that the provider has reported outside any completion, if there is one. If
  // Capabilities::can_retransmit is set, a failure of one NIC takes its rail out of service
  // instead.
  virtual AsyncError async_error() = 0;

  // The engine's only clock, so that the simulator controls all its timers and measurements. It
  // must be precise enough to time a single message.
  virtual Time now() const = 0;

 protected:
  ~Endpoints() = default;
};

// The data path of a transport. The engine is a template over it, so that these calls are inlined.
template <class T>
concept Transport =
    std::derived_from<T, Endpoints> &&
    requires(T& transport, const SendDesc& out, RemoteAddr to, RemoteKey key, Match match,
             unsigned rail, std::span<std::byte> buffer, const Memory& memory, const Loopback& loop,
             Operation& operation, void (*handler)(const Completion&)) {
      { transport.send(Role::control, out) } -> std::same_as<Posted>;
      // Sends from egress a packet that is the payload in `memory`, followed by `out.bytes`.
      { transport.send_gathered(buffer, memory, out) } -> std::same_as<Posted>;
      { transport.receive(rail, buffer, memory, operation) } -> std::same_as<Posted>;
      { transport.write(out, to, key) } -> std::same_as<Posted>;
      // Writes from the control endpoint to a peer's control endpoint, with no immediate. The peer
      // gets no completion, and the bytes may land in any order.
      { transport.write_mail(out, to, key) } -> std::same_as<Posted>;
      { transport.send_tagged(out, match) } -> std::same_as<Posted>;
      { transport.receive_tagged(rail, buffer, memory, match, operation) } -> std::same_as<Posted>;
      // The write's destination is another rail's ingress endpoint if one is given, and otherwise
      // the sending endpoint itself.
      {
        transport.write_to_self(loop, std::optional(out.destination), out.immediate)
      } -> std::same_as<Posted>;
      // When this read completes, the GPU sees all the data that the rail had delivered.
      { transport.read_from_self(loop) } -> std::same_as<Posted>;
      // Begins to read one batch of the rail's completions. Unless the result is T::kNothingRead,
      // the next call must be deliver(), with that result.
      { transport.read_queue(rail) } -> std::same_as<std::ptrdiff_t>;
      // Calls the handler for each completion of that batch.
      { transport.deliver(rail, T::kNothingRead, handler) } -> std::same_as<Delivered>;
    };

}  // namespace weft::engine
