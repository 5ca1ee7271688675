// The interface between the engine and a network. ofi::Transport implements it with libfabric, and
// the simulator has another implementation. It promises no more than efa-direct does: nothing is
// ordered, every buffer is registered, sends are small, and an immediate has 32 bits.
#pragma once

#include <array>
#include <cassert>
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
  control,  // Sends control packets, and receives all packets. It is never reopened.
  egress,   // Sends writes, tagged messages and eager packets.
  // Is the target of writes and tagged messages. It sends only to itself, so closing it discards
  // nothing that we sent to a peer.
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

// The base of every record that is posted to the transport. The record must live from its post
// until its completion, or until its endpoint has been closed and drained.
struct Operation {
  // Says which derived type the record has. The engine skips completions of `ignored` operations,
  // which are the transport's own.
  enum class Kind : std::uint8_t {
    control_packet,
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

// Describes a write or read from a rail's ingress endpoint to itself. `bytes` is host memory, and
// `remote` is GPU memory.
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
  // The rails that are borrowed from another device, and used only when no other rail works.
  RailMask standby = 0;
  // The name of each rail's NIC, for log lines and traces.
  std::array<std::string, kMaxRails> nics{};
  // True if a send costs less than a write, because only a write waits for a reply.
  bool sends_are_cheaper = false;
  bool posts_are_costly = false;  // True if each posted operation costs a system call at both ends.

  // True if work can move to another rail. With a single rail this is false, although
  // `can_retransmit` may still let a lost write be sent again on that rail.
  bool fails_over() const { return can_retransmit && rails > 1; }
};

// The part of a transport that is off the data path, and can therefore be virtual.
class Endpoints {
 public:
  virtual const Capabilities& capabilities() const = 0;
  // Gives one of our endpoints' addresses, or all zeros if that endpoint is missing.
  virtual Address address(unsigned rail, Role role) const = 0;

  // The rails that lack an endpoint. There can be some only if Capabilities::can_retransmit is set.
  // Posting to a missing endpoint gives a fault.
  virtual RailMask missing() const = 0;
  // Tries to open the missing endpoints. True if some rail has all its endpoints again.
  virtual bool revive() = 0;

  // True if a NIC, the network or a closed endpoint can cause the fault, so that trying again may
  // help.
  virtual bool is_retryable(Fault fault) const = 0;

  // Adds an address to a rail's address vector, or gives nothing if the provider refuses it.
  // Insertions are counted, so each successful one needs its own remove().
  virtual std::optional<AddressHandle> insert(unsigned rail, const Address& address) = 0;
  virtual void remove(unsigned rail, AddressHandle peer) = 0;

  // Gives registered memory that lasts as long as the transport. Throws if it cannot.
  virtual const Memory& allocate(std::size_t size) = 0;

  // Closes this role's endpoint on every rail, which ends its access to memory, and opens another
  // with a new address. The old endpoints' operations may or may not complete, but any completions
  // are in the queues on return. The old endpoints are closed even if the result is a fault. If
  // Capabilities::can_retransmit is set, the result is a fault only if every rail now lacks an
  // endpoint.
  virtual Fault reopen(Role role) = 0;

  // Closes every endpoint for good.
  virtual void shut() = 0;

  // Gives a failure that the provider has reported outside any completion, if there is one.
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
      { transport.receive(rail, buffer, memory, operation) } -> std::same_as<Posted>;
      { transport.write(out, to, key) } -> std::same_as<Posted>;
      { transport.send_tagged(out, match) } -> std::same_as<Posted>;
      { transport.receive_tagged(rail, buffer, memory, match, operation) } -> std::same_as<Posted>;
      { transport.write_to_self(loop, out.immediate) } -> std::same_as<Posted>;
      // When this read completes, the GPU sees all the data that the rail had delivered.
      { transport.read_from_self(loop) } -> std::same_as<Posted>;
      // Calls the handler for each of one batch of completions. True if there were any.
      { transport.poll(rail, handler) } -> std::same_as<tl::expected<bool, Fault>>;
    };

}  // namespace weft::engine
