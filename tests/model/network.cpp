// Takes each operation from its doorbell to its completions, and checks its keys.
#include "model/network.h"

#include <algorithm>

#include "model/failure.h"
#include "model/meter.h"

namespace model {
namespace {

using efa::CompletionDescriptor;
using efa::Opcode;
using efa::SendDescriptor;

// How long a NIC waits before it repeats an operation that found no receive posted.
constexpr Nanoseconds kReceiverNotReady = 20 * kMicrosecond;

// The bits of a completion's flags that give the kind of operation.
unsigned flags_for(Opcode opcode) { return static_cast<unsigned>(opcode) << 4; }

}  // namespace

struct Network::Operation {
  // A part of the payload. The plugin's own memory is copied when the operation is posted, so that
  // a later change to it cannot outrun the wire. A slot of NCCL's may not change, and is not
  // copied.
  struct Segment {
    std::span<const std::byte> bytes() const { return slot ? in_slot : std::span(copy); }

    Slot* slot;
    std::span<const std::byte> in_slot;
    std::vector<std::byte> copy;
  };

  void add(std::span<const std::byte> bytes) {
    if (bytes.empty()) return;
    length += bytes.size();
    if (Slot* slot = Buffer::slot_holding(bytes)) {
      ++slot->readers;
      payload.push_back({slot, bytes, {}});
    } else {
      payload.push_back({nullptr, {}, {bytes.begin(), bytes.end()}});
    }
  }
  bool has(std::uint8_t flag) const { return (request.control & flag) != 0; }

  QueuePair &from, &to;
  SendDescriptor request;
  Opcode opcode;
  std::vector<Segment> payload;
  std::size_t length = 0;
};

QueuePair& Network::add(const QueuePair& pair) {
  const std::size_t doorbell = 2 * pairs_.size();
  if (doorbell >= Meter::kDoorbells) fail("the plugin has made too many queue pairs");
  QueuePair& added = pairs_.emplace_back(pair);
  added.rank = calling_rank;
  added.doorbell = static_cast<unsigned>(doorbell);
  pairs_by_address_[{pair.port.nic, pair.number}] = &added;
  return added;
}

std::uint32_t Network::add_region(int nic, std::span<std::byte> bytes) {
  regions_.push_back({nic, bytes});
  return static_cast<std::uint32_t>(regions_.size() - 1);
}

// Returns the memory that a descriptor names, which must be registered on the queue pair's NIC.
std::span<std::byte> Network::resolve(const QueuePair& pair, const efa::Buffer& buffer) const {
  if (buffer.length == 0) return {};
  if (const std::uint32_t key = buffer.key & efa::kLocalKeyMask; key < regions_.size()) {
    const auto& [nic, bytes] = regions_[key];
    const std::uint64_t offset = buffer.address - reinterpret_cast<std::uint64_t>(bytes.data());
    if (nic == pair.port.nic && offset < bytes.size() && buffer.length <= bytes.size() - offset) {
      return bytes.subspan(offset, buffer.length);
    }
  }
  fail("an operation names memory that its key does not cover on NIC {}", pair.port.nic);
}

void Network::ring(unsigned doorbell, unsigned value, Nanoseconds time) {
  QueuePair& pair = pairs_[doorbell / 2];
  const auto posted = static_cast<std::uint16_t>(value);
  if (doorbell != pair.doorbell) {
    pair.receives_posted = posted;
    return;
  }
  while (pair.sends_taken != posted) {
    post(decode(pair, pair.sends[pair.sends_taken++ % pair.sends.size()]), time);
  }
}

Network::Shared Network::decode(QueuePair& from, const SendDescriptor& request) const {
  const auto target = pairs_by_address_.find({request.address_handle, request.target_queue_pair});
  if (target == pairs_by_address_.end()) fail("an operation is addressed to no queue pair");
  Operation operation{from, *target->second, request,
                      static_cast<Opcode>(request.control & SendDescriptor::kOpcode)};
  if (operation.opcode == Opcode::read) {
    if (operation.to.port.nic != from.port.nic) fail("reads from another NIC are not modelled");
    operation.add(resolve(operation.to, request.buffers[0]));
  } else if (operation.opcode == Opcode::write) {
    operation.add(resolve(from, request.buffers[1]));
  } else if (operation.has(SendDescriptor::kInline)) {
    operation.add(std::as_bytes(std::span(request.buffers)).first(request.count));
  } else {
    for (unsigned i = 0; i < request.count; ++i)
      operation.add(resolve(from, request.buffers.at(i)));
  }
  return std::make_shared<const Operation>(std::move(operation));
}

void Network::post(const Shared& operation, Nanoseconds time) {
  ++operations;
  const Arrival arrival = wire_.send(operation->from.port, operation->to.port, operation->length,
                                     operation->has(SendDescriptor::kInline), time);
  events_.emplace(arrival.first, [this, operation, arrival] {
    const Arrival actual{arrival.first,
                         wire_.receive(operation->to.port, operation->length, arrival)};
    events_.emplace(actual.last, [this, operation, actual] { land(operation, actual); });
  });
}

// Takes the next receive of a queue pair. Appends its segments, and returns its id.
std::uint16_t Network::take_receive(QueuePair& pair,
                                    std::vector<std::span<std::byte>>& segments) const {
  for (;;) {
    const auto& segment = pair.receives[pair.receives_taken++ % pair.receives.size()];
    segments.push_back(resolve(pair, {segment.length, segment.key, segment.address}));
    if ((segment.key & efa::ReceiveDescriptor::kLastSegment) != 0) return segment.id;
  }
}

void Network::land(const Shared& operation, Arrival arrival) {
  QueuePair &from = operation->from, &to = operation->to;
  const SendDescriptor& request = operation->request;
  const Opcode opcode = operation->opcode;
  const bool has_immediate = operation->has(SendDescriptor::kHasImmediate);
  const bool takes_receive = opcode == Opcode::send || (has_immediate && !to.unsolicited);
  if (takes_receive && to.receives_taken == to.receives_posted) {
    const Nanoseconds retry = arrival.last + kReceiverNotReady;
    events_.emplace(retry, [this, operation, retry] { land(operation, {retry, retry}); });
    return;
  }

  std::vector<std::span<std::byte>> targets;
  const std::uint16_t receive = takes_receive ? take_receive(to, targets) : 0;
  if (opcode == Opcode::write) targets = {resolve(to, request.buffers[0])};
  if (opcode == Opcode::read) targets = {resolve(from, request.buffers[1])};
  place(*operation, targets, arrival);

  if (takes_receive || has_immediate) {
    const unsigned flags = CompletionDescriptor::kInbound | flags_for(opcode) |
                           (has_immediate ? CompletionDescriptor::kHasImmediate : 0) |
                           (takes_receive ? 0 : CompletionDescriptor::kUnsolicited);
    CompletionDescriptor entry{.id = receive,
                               .flags = static_cast<std::uint8_t>(flags),
                               .length = static_cast<std::uint16_t>(operation->length),
                               .address_handle = static_cast<std::uint16_t>(from.port.nic),
                               .source_queue_pair = from.number,
                               .immediate = request.immediate};
    entry.length_high = static_cast<std::uint16_t>(operation->length >> 16);
    complete(to.receive_queue, to, entry);
  }

  const Nanoseconds reply = opcode == Opcode::read ? 0 : Wire::acknowledgement(to.port, from.port);
  events_.emplace(arrival.last + reply, [this, operation] {
    for (const Operation::Segment& segment : operation->payload) {
      if (segment.slot) --segment.slot->readers;
    }
    const unsigned flags = CompletionDescriptor::kOutbound | flags_for(operation->opcode);
    complete(operation->from.send_queue, operation->from,
             {.id = operation->request.id, .flags = static_cast<std::uint8_t>(flags)});
  });
}

// Scatters an operation's payload over the targets.
void Network::place(const Operation& operation, std::span<const std::span<std::byte>> targets,
                    Arrival arrival) {
  Writes& written = writes[operation.to.rank];
  bool for_cpu = false;
  std::span<std::byte> room;
  for (const Operation::Segment& segment : operation.payload) {
    for (std::span<const std::byte> rest = segment.bytes(); !rest.empty();) {
      while (room.empty()) {
        if (targets.empty()) fail("a send of {} bytes overflows its receive", operation.length);
        room = targets.front();
        targets = targets.subspan(1);
      }
      const std::size_t size = std::min(rest.size(), room.size());
      if (Slot* slot = Buffer::slot_holding(room.first(size))) {
        slot->note_write(size, arrival.first, arrival.last);
        written.for_gpu = true;
      } else {
        for_cpu = true;
      }
      copy_natively(room.data(), rest.first(size));
      room = room.subspan(size);
      rest = rest.subspan(size);
    }
  }
  written.for_cpu += for_cpu ? 1 : 0;
}

void Network::complete(CompletionQueue& queue, const QueuePair& pair, CompletionDescriptor entry) {
  entry.queue_pair = pair.number;
  if (queue.written / queue.ring.size() % 2 == 0) entry.flags |= CompletionDescriptor::kPhase;
  queue.ring[queue.written++ % queue.ring.size()] = entry;
  ++writes[pair.rank].for_cpu;
  ++completions;
}

void Network::run_until(Nanoseconds time) {
  while (!events_.empty() && events_.begin()->first <= time) {
    events_.extract(events_.begin()).mapped()();
  }
}

}  // namespace model
