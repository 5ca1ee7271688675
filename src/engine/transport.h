// All that the engines know of a network. It promises no more than efa-direct does: nothing is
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

// Each rail has one endpoint of each role.
enum class Role : std::uint8_t {
  control,  // Sends control packets and receives all packets. Never reopened.
  egress,   // Sends writes, tagged messages and eager packets.
  ingress,  // Their target. It sends only to itself, so closing it discards no send of ours.
};

enum class AddressHandle : std::uint64_t {};  // An inserted address.
struct MemoryDesc;                            // The provider's own; never defined.

// Registered local memory.
struct Memory {
  std::span<std::byte> bytes;
  RemoteAddr remote_start;  // What a peer calls bytes[0]. The two are equal modulo kLine.
  std::uint64_t serial;     // Never zero, and never reused for other keys.
  std::array<MemoryDesc*, kMaxRails> descriptors;
  RailKeys keys;
  bool on_gpu = false;        // Then only a NIC may touch it.
  RailMask rails = kAnyRail;  // Those that it is registered on. The others' keys are kNoKey.

  std::uintptr_t offset_of(const std::byte* local) const {
    return reinterpret_cast<std::uintptr_t>(local) - reinterpret_cast<std::uintptr_t>(bytes.data());
  }
  bool contains(std::span<const std::byte> part) const {
    const std::uintptr_t offset = offset_of(part.data());
    return offset <= bytes.size() && part.size() <= bytes.size() - offset;
  }
  RemoteAddr remote(const std::byte* local) const { return remote_start + offset_of(local); }
};

// Lives from its post until its completion, or until its endpoint is closed and drained.
struct Operation {
  enum class Kind : std::uint8_t {
    control_packet,
    rx_buffer,
    keepalive,
    stripe,
    eager_packet,
    ingress_op,
    ignored,
  };

  // The provider's context needs no initial value.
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

// What goes out, and to whom.
struct SendDesc {
  unsigned rail;
  AddressHandle peer;
  std::span<const std::byte> bytes;
  const Memory& memory;
  std::uint32_t immediate;
  Operation& operation;
};

// Pairs a tagged send with a receive. If `sequenced`, those that share one pair in posting order.
enum class Match : std::uint64_t {};

// From a rail's ingress to itself, between host memory and a GPU's.
struct Loopback {
  unsigned rail;
  std::span<std::byte> bytes;
  const Memory& memory;
  RemoteAddr remote;
  RemoteKey key;
  Operation& operation;
};

// If not accepted and without a fault: try again after polling. That may hold for one peer only.
struct [[nodiscard]] Posted {
  bool accepted;
  Fault fault{};
};

// A completed transmission has left our hands: it arrives with no further call on our part.
struct Completion {
  Operation* operation;  // Null when a peer's write has landed, or failed to.
  std::uint32_t immediate;
  std::uint32_t length;  // As sent, even if that was too long for its receive.
  Fault fault{};
};

// A failure that belongs to no operation.
struct AsyncError {
  Fault fault;
  bool of_some_peer = false;  // Then operations that wait for that peer may never complete.
};

// Unread writes that one rail's completion queue can hold.
struct ArrivalRoom {
  unsigned in_all;
  unsigned for_depth;  // Past this, only a connection's first receive may take more.
};

struct Capabilities {
  unsigned rails;
  unsigned receive_depth;  // Receives that one endpoint can hold.
  ArrivalRoom arrival_room;
  std::string family;
  bool tagged = false;  // Data travels in tagged messages, not in writes.
  // The provider numbers the messages between two endpoints. At their target it holds any that
  // overtakes another or has no receive yet, though its send has completed.
  bool sequenced = false;
  // What a fault cuts short can be done again. A write then completes only once it is placed, and
  // so does a send if there are several rails. Never with `tagged` or `sequenced`.
  bool recovers = false;
  RailMask standby = 0;  // Borrowed from another device, for when no other rail works.
  std::array<std::string, kMaxRails> nics{};
  bool sends_are_cheaper = false;  // Than writes, which alone wait for a reply.
  bool posts_are_costly = false;   // Each is a system call at both ends.

  bool fails_over() const { return recovers && rails > 1; }
};

// The calls that are off the data path.
class Endpoints {
 public:
  virtual const Capabilities& capabilities() const = 0;
  virtual Address address(unsigned rail, Role role) const = 0;  // All zeros if it is missing.

  // Rails that lack an endpoint. Only a port that recovers has any. A post there gives a fault.
  virtual RailMask missing() const = 0;
  // Tries to open what is missing. True if a rail is whole again.
  virtual bool revive() = 0;

  // Whether a NIC, the network or a closed endpoint can cause this, so that trying again may help.
  virtual bool is_retryable(Fault fault) const = 0;

  // Counted: each successful insert takes one remove.
  virtual std::optional<AddressHandle> insert(unsigned rail, const Address& address) = 0;
  virtual void remove(unsigned rail, AddressHandle peer) = 0;

  // Registered memory that lasts as long as the port. Throws.
  virtual const Memory& allocate(std::size_t size) = 0;

  // Closes this role's endpoint on every rail, which ends its access to memory, and opens another
  // with a new address. Its operations may or may not complete; what does is in the queues on
  // return. After a fault the old endpoints are closed all the same. A port that recovers gives one
  // only if every rail is now missing.
  virtual Fault reopen(Role role) = 0;

  // Closes every endpoint for good.
  virtual void shut() = 0;

  virtual AsyncError async_error() = 0;

  virtual Time now() const = 0;

 protected:
  ~Endpoints() = default;
};

template <class T>
concept Transport =
    std::derived_from<T, Endpoints> &&
    requires(T& transport, const SendDesc& out, RemoteAddr to, RemoteKey key, Match match, unsigned rail,
             std::span<std::byte> buffer, const Memory& memory, const Loopback& loop,
             Operation& operation, void (*handler)(const Completion&)) {
      { transport.send(Role::control, out) } -> std::same_as<Posted>;
      { transport.receive(rail, buffer, memory, operation) } -> std::same_as<Posted>;
      { transport.write(out, to, key) } -> std::same_as<Posted>;
      { transport.send_tagged(out, match) } -> std::same_as<Posted>;
      { transport.receive_tagged(rail, buffer, memory, match, operation) } -> std::same_as<Posted>;
      { transport.write_to_self(loop, out.immediate) } -> std::same_as<Posted>;
      // Once it completes, the GPU sees all that this rail had delivered.
      { transport.read_from_self(loop) } -> std::same_as<Posted>;
      // Handles a batch of completions. True if there were any.
      { transport.poll(rail, handler) } -> std::same_as<tl::expected<bool, Fault>>;
    };

}  // namespace weft::engine
