// The frames that packets carry, apart from those in rma_frames.h. docs/internals/protocol.md
// explains each field, and how to add a frame.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "common/address.h"
#include "common/process_name.h"
#include "common/remote.h"
#include "engine/wire/codec.h"
#include "engine/wire/immediate.h"
#include "engine/wire/mail.h"

namespace weft::wire {

// The first byte of every frame. The values are part of the wire format, so add new ones last.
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
  arrival_query,
  arrival_report,
  placement_confirm,
  count_check,
  rma_command,
  rma_ack,
  window_info,
  revoke,
  revoke_ack,
  connect_confirm,
  eager_ack,
  note
};

// The workers of one process have ids that differ only in their lowest bits.
enum class WorkerId : std::uint64_t {};
inline constexpr std::uint64_t kBitsWithinProcess = 0xffff;
constexpr ProcessId process_of(WorkerId worker) {
  return ProcessId{static_cast<std::uint64_t>(worker) & ~kBitsWithinProcess};
}

// Lets the sender fill one receive buffer. The frame is followed by key_count() keys, one for each
// rail. If there are any, they define what slot() means from this entry on.
struct Grant {
  using Slot = Bits<0, 3>;
  using KeyCount = Bits<Slot::end, 4>;
  // Set once the connection has received into GPU memory.
  using IntoGpu = Bits<KeyCount::end, 1>;

  Kind kind = Kind::grant;
  // Holds Slot, KeyCount and IntoGpu.
  std::uint8_t keys;
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint32_t entry;
  std::int32_t tag;
  RemoteAddr address;
  std::uint32_t capacity;
  // The low byte of the first eager sequence number that the sender may not use.
  std::uint8_t eager_limit;
  std::uint8_t unretired;  // How many entries before this one the receiver has not retired yet.
  std::uint16_t ingress_epoch;

  unsigned slot() const { return Slot::get(keys); }
  unsigned key_count() const { return KeyCount::get(keys); }
  bool into_gpu() const { return IntoGpu::get(keys) != 0; }
};
static_assert(sizeof(Grant) == 32, "EFA's inline limit");
inline constexpr unsigned kKeySlots = Grant::Slot::max + 1;

// Describes an eager payload. The frame follows the payload, because a header would shift the
// payload off its 128-byte alignment.
struct Eager {
  Kind kind = Kind::eager;
  std::uint8_t wants_ack = 0;  // Set if the receiver must answer with an EagerAck.
  std::uint16_t connection;
  std::uint32_t nonce;
  // The payload is for the oldest unfilled entry with its tag, from this entry on.
  std::uint32_t first_unseen_entry;
  std::int32_t tag;
  // Numbers the connection's eager payloads. It has 32 bits because a dead rail can hold a
  // duplicate for minutes, and the receiver must still recognise that as old.
  std::uint32_t sequence;
};
static_assert(kMaxEager + sizeof(Eager) <= kMaxPacket);

// Tells a sender that the receiver has this eager payload, and will ignore any other copy of it.
struct EagerAck {
  Kind kind = Kind::eager_ack;
  std::uint8_t unused = 0;
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint32_t sequence;
};

// The addresses of a worker's endpoints. Only the first `head.rails` elements of `rails` are sent.
struct WorkerAddress {
  struct Head {
    WorkerId worker;
    RemoteAddr scratch;
    FixedText<64> host;
    std::uint32_t pid;
    std::int32_t rank;
    std::uint16_t epoch;
    std::uint16_t ingress_epoch;
    std::uint32_t rails;
    // Set if the reader must answer with an AddressAck. With failover, it is set only if the reader
    // was free to write to the ingress endpoints that these have replaced.
    std::uint8_t wants_ack;
    // Set if the worker can retransmit after a fence.
    std::uint8_t can_retransmit;
    // A bit for each rail that is only a standby.
    std::uint8_t standby;
    std::array<std::uint8_t, 5> unused{};

    ProcessName name() const { return {process_of(worker), host, pid, rank}; }
  };
  struct Rail {
    // An address of all zeros stands for an endpoint that is out of use. A worker that can
    // retransmit never gives its egress addresses, so that it can reopen egress without a word.
    Address control, egress, ingress;
    RemoteKey scratch_key;
  };
  Head head;
  std::array<Rail, kMaxRails> rails;
};

// Asks a listener for a connection. The sender's WorkerAddress follows the frame.
struct ConnectRequest {
  Kind kind = Kind::connect_request;
  std::uint8_t answers_unprompted = 0;
  std::uint16_t rma_rank_plus_one = 0;  // Zero for a two-sided connection.
  // Set if the receiver may accept the connection only after a ConnectConfirm.
  std::uint8_t tentative = 0;
  std::uint8_t unused = 0;
  std::uint16_t connection;
  std::uint64_t nonce;
  std::uint32_t listener;
  std::uint32_t also_unused = 0;
  MailboxAddress mailbox{};
};

// Answers a ConnectRequest with success. The receiver's WorkerAddress follows the frame.
struct ConnectReply {
  Kind kind = Kind::connect_reply;
  std::uint8_t generation;
  std::uint16_t connection;
  // The epoch of the sender's address that the receiver holds.
  std::uint16_t acked_epoch;
  std::uint16_t ingress_epoch;  // The receiver's ingress epoch when it opened the connection.
  std::uint8_t answers_unprompted = 0;
  std::array<std::uint8_t, 7> unused{};
  std::uint64_t nonce;
};

// Tells the receiver that the sender's connect call has returned this tentative connection.
struct ConnectConfirm {
  Kind kind = Kind::connect_confirm;
  std::array<std::uint8_t, 7> unused{};
  std::uint64_t nonce;
};

// Answers a ConnectRequest with a refusal.
struct ConnectReject {
  enum class Reason : std::uint8_t { no_listener, full };
  Kind kind = Kind::connect_reject;
  Reason reason;
  std::array<std::uint8_t, 6> unused{};
  std::uint64_t nonce;
};

// Tells the other end that this end has closed or failed, and how many messages it had counted.
struct Close {
  // `abandoned` is for a tentative connection that the sender's caller has stopped asking for.
  // `undeliverable` is from a sender whose data does not reach the receiver, although keepalives
  // do.
  enum class Reason : std::uint8_t { finished, aborted, oversized, abandoned, undeliverable };
  Kind kind = Kind::close;
  Reason reason;
  std::uint8_t from_sender;
  // Set by a receiver that has offered rings, and would like to hear that they will not be written.
  std::uint8_t wants_answer = 0;
  std::array<std::uint8_t, 4> unused{};
  std::uint64_t nonce;
  std::uint64_t messages;
};

// Announces that a worker has reopened endpoints, or has opened missing ones. Its new WorkerAddress
// follows the frame.
struct AddressUpdate {
  Kind kind = Kind::address_update;
  std::array<std::uint8_t, 7> unused{};
};

// Tells the reader that `worker`, the frame's author, now holds the reader's WorkerAddress of this
// epoch, and that none of its writes to the reader's older addresses can land any more.
struct AddressAck {
  Kind kind = Kind::address_ack;
  std::array<std::uint8_t, 5> unused{};
  std::uint16_t epoch;
  WorkerId worker;
};

// Shows that `worker` is alive. One that wants no answer also serves to probe a rail.
struct Keepalive {
  Kind kind = Kind::keepalive;
  std::uint8_t wants_answer;
  std::array<std::uint8_t, 6> unused{};
  WorkerId worker;
};

// Asks a receiver for an ArrivalReport. The sender posts no write until it has that report.
struct ArrivalQuery {
  Kind kind = Kind::arrival_query;
  // Set if the sender could not cancel its lost writes, so that the receiver must fence them off.
  std::uint8_t wants_fence;
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint16_t serial;     // Numbers the connection's queries. A repeated query keeps its number.
  std::uint16_t posted_in;  // The ingress epoch that the lost writes were addressed to.
  std::uint16_t known_epoch;  // The receiver's newest ingress epoch that the sender has heard of.
  // Set if the sender has something to write, and so needs permission if there has been a fence.
  std::uint8_t wants_to_write;
  std::uint8_t unused = 0;
};

// Answers an ArrivalQuery with the stripes that have arrived. Entries before `first` are filled.
// The frame is followed by one byte for each of `count` entries, with a bit for each such stripe.
struct ArrivalReport {
  // The byte for an entry that is filled.
  static constexpr std::uint8_t kFilled = 0xFF;

  Kind kind = Kind::arrival_report;
  // A bit for each rail whose NIC has confirmed closing the endpoint that the query's lost writes
  // were addressed to.
  std::uint8_t fenced;
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint32_t first;
  std::uint16_t count;
  std::uint16_t ingress_epoch;
  std::uint16_t serial;    // The number of the query that this report answers.
  std::uint8_t may_write;  // Set if the sender may write in `ingress_epoch`.
  std::uint8_t unused = 0;
};

// Tells a receiver that some stripes of an entry completed at the sender, and so are in place,
// although a fence may have discarded their arrivals.
struct PlacementConfirm {
  Kind kind = Kind::placement_confirm;
  // A bit for each stripe that is confirmed.
  std::uint8_t placed;
  std::uint16_t connection;
  std::uint32_t nonce;
  std::uint32_t entry;
  std::uint32_t size;            // The size of the whole message.
  std::uint8_t stripes;          // A bit for each stripe that the message has.
  std::uint8_t on_close;         // Set if the sender is closing, and not answering a report.
  std::uint8_t action_code = 0;  // For a put, the action code that its immediates held.
  std::uint8_t place = 0;        // For a write under a standing grant, its Place.
};

// Reveals a packet that was acknowledged and then lost. From a sender, `count` is how many messages
// it has sent. From a receiver, it is the number of the first entry that has not been granted.
struct CountCheck {
  Kind kind = Kind::count_check;
  std::uint8_t from_sender;
  std::uint16_t unused = 0;
  std::uint32_t count;
  std::uint64_t nonce;
};

// Carries `size` bytes, which follow the frame, from `worker` to the reader's process. The engine
// does not look into them. A note may arrive twice, or after a later one.
struct Note {
  static constexpr std::size_t kLargest = 1000;
  Kind kind = Kind::note;
  std::array<std::uint8_t, 5> unused{};
  std::uint16_t size;
  WorkerId worker;
};

// An encoded frame that waits in the control queue for a packet.
using QueuedFrame = std::vector<std::byte>;

// Encodes a frame, followed by the worker's address if one is given.
template <Record Frame>
QueuedFrame encode(const Frame& frame, const WorkerAddress* worker_address = nullptr) {
  QueuedFrame encoded(sizeof(Frame) + (worker_address ? sizeof(WorkerAddress) : 0));
  Writer writer(encoded);
  writer.put(frame);
  if (worker_address) {
    writer.put(worker_address->head);
    writer.put_bytes(
        std::as_bytes(std::span(worker_address->rails).first(worker_address->head.rails)));
  }
  encoded.resize(writer.size());
  return encoded;
}

}  // namespace weft::wire
