// Turns send descriptors into operations, and completions into completion descriptors. Receive
// descriptors need no such step, because senders read them in the machine's shared state.
#include "efa/direct_path.h"

#include <endian.h>

#include <cstring>
#include <span>

#include "efa/process.h"

namespace efa {
namespace {

// Returns the operation that a descriptor asks for. An operation that the queue pair cannot do is
// marked as unsupported, because the provider has no call from which to get an error.
Operation decode(const QueuePair& pair, const SendDescriptor& request) {
  const auto opcode = static_cast<Opcode>(request.control & SendDescriptor::kOpcode);
  const auto& handles = pair.adapter->nic.domains[pair.entry->domain].address_handles;
  const bool has_handle = request.address_handle < kMaxNics && handles[request.address_handle] > 0;
  Operation operation{.id = request.id,
                      .kind = dma::Kind::send,
                      .has_immediate = (request.control & SendDescriptor::kHasImmediate) != 0,
                      .is_inline = (request.control & SendDescriptor::kInline) != 0,
                      .immediate = htobe32(request.immediate),
                      .target_nic = has_handle ? request.address_handle : -1,
                      .target_queue_pair = request.target_queue_pair,
                      .target_key = request.qkey};
  std::span<const Buffer> local = request.buffers;
  std::uint64_t permission = IBV_QP_EX_WITH_SEND;
  std::size_t most = operation.is_inline ? pair.capacity.max_inline_data : local.size();
  if (opcode != Opcode::send) {
    const bool read = opcode == Opcode::read;
    operation.kind = read ? dma::Kind::read : dma::Kind::write;
    operation.remote_key = request.buffers[0].key;
    operation.remote_address = request.buffers[0].address;
    permission = read ? IBV_QP_EX_WITH_RDMA_READ : IBV_QP_EX_WITH_RDMA_WRITE;
    local = local.subspan(1);
    most = operation.is_inline ? 0 : 1;
  }
  if (opcode > Opcode::write || (pair.allowed_operations & permission) == 0 ||
      request.count > most) {
    operation.unsupported = true;
  } else if (operation.is_inline) {
    operation.length = request.count;
    std::memcpy(operation.inline_bytes.data(), request.buffers.data(), request.count);
  } else {
    for (const Buffer& buffer : local.first(request.count)) {
      operation.segments.at(operation.count++) = {buffer.address, buffer.length, buffer.key};
      operation.length += buffer.length;
    }
  }
  return operation;
}

// Returns a completion's descriptor, without its phase.
CompletionDescriptor encode(const State& state, const Completion& completion) {
  using Entry = CompletionDescriptor;
  const Arrival& details = completion.details;
  const int flags = (completion.inbound ? Entry::kInbound : Entry::kOutbound) |
                    (details.has_immediate ? Entry::kHasImmediate : 0) |
                    (details.write ? Entry::kWrite : 0) |
                    (details.unsolicited ? Entry::kUnsolicited : 0);
  Entry entry{
      .id = static_cast<std::uint16_t>(completion.id),
      .status = static_cast<std::uint8_t>(details.status),
      .flags = static_cast<std::uint8_t>(flags),
      .queue_pair = details.queue_pair,
      .length = static_cast<std::uint16_t>(details.length),
      .address_handle = details.source_known ? std::uint16_t{details.source_nic} : kUnknownSource,
      .source_queue_pair = details.source_queue_pair,
      .immediate = be32toh(details.immediate)};
  if (details.write) {
    entry.length_high = static_cast<std::uint16_t>(details.length >> 16);
  } else if (!details.source_known) {
    entry.source_gid = std::to_array(gid_of(state, details.source_nic).raw);
  }
  return entry;
}

}  // namespace

bool fetch_work_requests(QueuePair& pair) {
  SendRing& ring = pair.ring;
  const auto end = static_cast<std::uint16_t>(std::atomic_ref(ring.doorbell).load());
  if (ring.fetched == end) return false;
  for (; ring.fetched != end; ++ring.fetched) {
    if (pair.sends_open == pair.capacity.max_send_wr) {
      die("more work requests were posted than the %u that the send queue holds", pair.sends_open);
    }
    const SendDescriptor& request = ring.entries[ring.fetched % ring.entries.size()];
    pair.adapter->submit(pair.open_operation(decode(pair, request)));
  }
  return true;
}

// The provider reports its position in the ring only now and then, so a NIC cannot tell that the
// ring is full. Like the hardware, this function then overwrites entries that have not been read.
bool publish_completions(CompletionQueue& queue) {
  CompletionRing& ring = queue.ring;
  if (ring.entries.empty() || queue.entry->unread == 0) return false;
  const std::uint32_t before = ring.published;
  while (const std::optional<Completion> completion = queue.adapter->take_completion(queue)) {
    if (!completion->inbound && completion->queue_pair != nullptr) {
      --completion->queue_pair->sends_open;
    }
    const bool even_pass = ring.published / ring.entries.size() % 2 == 0;
    CompletionDescriptor& slot = ring.entries[ring.published++ % ring.entries.size()];
    CompletionDescriptor entry = encode(queue.adapter->state, *completion);
    // The byte with the phase is stored last, because it hands the entry to the reader.
    const std::uint8_t flags = std::exchange(entry.flags, slot.flags);
    slot = entry;
    std::atomic_ref(slot.flags)
        .store(flags | (even_pass ? CompletionDescriptor::kPhase : 0), std::memory_order_release);
  }
  return ring.published != before;
}

}  // namespace efa
