// The frames that packets carry. docs/internals/protocol.md explains each field.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "common/address.h"
#include "common/remote.h"
#include "engine/wire/codec.h"
#include "engine/wire/immediate.h"

namespace weft::wire {

enum class Kind : std::uint8_t {
  grant = 1,
  eager,
  connect_request,
  connect_reply,
  connect_reject,
  close,
  address_update,
  address_ack,
  keepalive,
  fence,
  arrival_report,
  placement_confirm,
  count_check,
  rma_command,
  rma_ack,
  window_info,
  revoke,
  revoke_ack,
  connect_confirm
};

enum class WorkerId : std::uint64_t {};
using Name = std::array<char, 28>;  // "host:pid", padded with zeros.

// Followed by `key_count` keys, which from this entry on are what `slot` means.
struct Grant {
  using Slot = Bits<0, 3>;
  using KeyCount = Bits<Slot::end, 5>;

  Kind kind = Kind::grant;
  std::uint8_t keys;
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint32_t entry;
  std::int32_t tag;
  RemoteAddr address;
  std::uint32_t capacity;
  std::uint8_t eager_limit;  // Its low byte.
  std::uint8_t unretired;    // Entries before this one.
  std::uint16_t ingress_epoch;

  unsigned slot() const { return Slot::get(keys); }
  unsigned key_count() const { return KeyCount::get(keys); }
};
static_assert(sizeof(Grant) == 32, "EFA's inline limit");
inline constexpr unsigned kKeySlots = Grant::Slot::max + 1;

// Follows its payload, which a header would shift off 128-byte alignment.
struct Eager {
  Kind kind = Kind::eager;
  std::uint8_t unused = 0;
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint32_t first_unseen_entry;
  std::int32_t tag;
  std::uint32_t sequence;  // A dead rail can hold a repeat for minutes.
};
static_assert(kMaxEager + sizeof(Eager) <= kMaxPacket);

// How to reach a worker. Only the rails that exist are sent.
struct WorkerAddress {
  struct Head {
    WorkerId worker;
    RemoteAddr scratch;
    Name name;
    std::uint16_t epoch;
    std::uint16_t ingress_epoch;
    std::uint32_t rails;
    std::uint8_t wants_ack;
    std::uint8_t recovers;
    std::uint8_t standby;
    std::uint8_t unused = 0;
  };
  struct Rail {
    Address control, egress, ingress;
    RemoteKey scratch_key;
  };
  Head head;
  std::array<Rail, kMaxRails> rails;
};

// Followed by a card.
struct ConnectRequest {
  Kind kind = Kind::connect_request;
  std::uint8_t answers_unprompted = 0;
  std::uint16_t rma_rank_plus_one = 0;    // Of a one-sided group: its rank plus one.
  std::uint8_t tentative = 0;  // The receiver may accept the connection only after a Confirm.
  std::uint8_t unused = 0;
  std::uint16_t connection;
  std::uint64_t nonce;
  std::uint64_t listener;
};

// Followed by a card.
struct ConnectReply {
  Kind kind = Kind::connect_reply;
  std::uint8_t generation;
  std::uint16_t connection;
  std::uint16_t acked_epoch;
  std::uint16_t ingress_epoch;  // When the connection was made.
  std::uint8_t answers_unprompted = 0;
  std::array<std::uint8_t, 7> unused{};
  std::uint64_t nonce;
};

// The sender's connect has returned this tentative connection.
struct ConnectConfirm {
  Kind kind = Kind::connect_confirm;
  std::array<std::uint8_t, 7> unused{};
  std::uint64_t nonce;
};

struct ConnectReject {
  enum class Reason : std::uint8_t { no_listener, full };
  Kind kind = Kind::connect_reject;
  Reason reason;
  std::array<std::uint8_t, 6> unused{};
  std::uint64_t nonce;
};

struct Close {
  // `abandoned` is for a tentative connection that the sender's caller has stopped asking for.
  enum class Reason : std::uint8_t { finished, aborted, oversized, abandoned };
  Kind kind = Kind::close;
  Reason reason;
  std::uint8_t from_sender;
  std::array<std::uint8_t, 5> unused{};
  std::uint64_t nonce;
  std::uint64_t messages;
};

// Followed by the card of a worker that has reopened endpoints.
struct AddressUpdate {
  Kind kind = Kind::address_update;
  std::array<std::uint8_t, 7> unused{};
};

struct AddressAck {
  Kind kind = Kind::address_ack;
  std::array<std::uint8_t, 5> unused{};
  std::uint16_t epoch;
  WorkerId worker;
};

// A sign of life.
struct Keepalive {
  Kind kind = Kind::keepalive;
  std::uint8_t wants_answer;
  std::array<std::uint8_t, 6> unused{};
  WorkerId worker;
};

// Asks for ingress to be closed, if it is still of this epoch.
struct Fence {
  Kind kind = Kind::fence;
  std::array<std::uint8_t, 5> unused{};
  std::uint16_t ingress_epoch;
  WorkerId worker;
};

// What has arrived of all that was written before this epoch. Entries before `first` are filled.
// Followed by a byte for each of `count` entries, with a bit for each stripe.
struct ArrivalReport {
  static constexpr std::uint8_t kFilled = 0xFF;

  Kind kind = Kind::arrival_report;
  std::uint8_t unused = 0;
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint32_t first;
  std::uint16_t count;
  std::uint16_t ingress_epoch;
};

// These stripes were placed, though their arrivals may have been discarded.
struct PlacementConfirm {
  Kind kind = Kind::placement_confirm;
  std::uint8_t placed;
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint32_t entry;
  std::uint32_t size;    // Of the whole message.
  std::uint8_t stripes;  // A bit for each that it has.
  std::uint8_t on_close;  // From a sender that is closing.
  std::uint8_t action_code = 0;  // What a put's immediates held.
  std::uint8_t unused = 0;
};

// How many grants, or from a sender how many messages, the other end should have had.
struct CountCheck {
  Kind kind = Kind::count_check;
  std::uint8_t from_sender;
  std::uint16_t unused = 0;
  std::uint32_t count;
  std::uint64_t nonce;
};

// An encoded frame for set-up, close or repair, waiting for a packet.
using QueuedFrame = std::vector<std::byte>;

template <Record Frame>
QueuedFrame encode(const Frame& frame, const WorkerAddress* worker_address = nullptr) {
  QueuedFrame encoded(sizeof(Frame) + (worker_address ? sizeof(WorkerAddress) : 0));
  Writer writer(encoded);
  writer.put(frame);
  if (worker_address) {
    writer.put(worker_address->head);
    writer.put_bytes(std::as_bytes(std::span(worker_address->rails).first(worker_address->head.rails)));
  }
  encoded.resize(writer.size());
  return encoded;
}

}  // namespace weft::wire
