// Emulates the kernel of NCCL 2.14.3, whose work records differ from those of later releases.
#include <atomic>
#include <bit>
#include <utility>

#include "nccl/stand_in/kernel/collective.h"
#include "nccl/stand_in/kernel/nccl.h"
#include "nccl/stand_in/kernel/records_2_14.h"
#include "nccl/stand_in/kernel/send_receive.h"
#include "nccl/stand_in/unsupported.h"

namespace weft::stand_in {
namespace {

namespace records = records_2_14;
using records::Communicator;
using records::Work;

Connection connection_of(const Communicator& communicator, records::Fifo& fifo) {
  Connection connection{.buffers = fifo.buffers,
                        .tail = fifo.tail,
                        .head = fifo.head,
                        .step = &fifo.step,
                        .sizes = fifo.sizes,
                        .offsets = fifo.offsets};
  for (unsigned protocol = 0; protocol < kProtocols; ++protocol) {
    connection.slot_sizes[protocol] = communicator.buffer_sizes[protocol] / kSlots;
  }
  return connection;
}

// Decodes a function number. NCCL 2.14 numbers its functions by operation, reduction, type,
// algorithm and protocol.
Collective collective_numbered(unsigned number) {
  constexpr unsigned kTypes = 10, kAlgorithms = 4, kReductions = 6;
  constexpr unsigned kRing = 1, kSum = 0, kUint32 = 3, kAllGather = 2, kReduceScatter = 3;
  number -= 1 + kTypes;
  const auto take = [&](unsigned radix) { return std::exchange(number, number / radix) % radix; };
  const auto protocol = Protocol{take(kProtocols)};
  const unsigned algorithm = take(kAlgorithms), type = take(kTypes), reduction = take(kReductions);
  if (algorithm != kRing) unsupported("NCCL 2.14's algorithms but Ring: set NCCL_ALGO=Ring");
  if (number < kAllGather) unsupported("NCCL 2.14's broadcast and reduce");
  // The type is ignored for an all-gather, because NCCL always gathers plain bytes.
  if (number == kAllGather) return {.operation = Operation::all_gather, .framing{protocol, true}};
  if (type != kUint32 || reduction != kSum) {
    unsupported("NCCL 2.14's reductions but sums of ncclUint32");
  }
  return {.operation = number == kReduceScatter ? Operation::reduce_scatter : Operation::all_reduce,
          .framing{protocol, true, sizeof(std::uint32_t)},
          .reduction{.type{.size = sizeof(std::uint32_t)}}};
}

// Runs one channel's share of a collective. NCCL 2.14 cuts the data into rounds, and each channel
// that shares the collective moves an equal part of every round.
void run_rounds(const Communicator& communicator, const records::Channel& record, unsigned function,
                const records::Collective& work) {
  const std::span ring(record.ring, communicator.ranks);
  const auto rank_0 = static_cast<int>(std::ranges::find(ring, 0) - ring.begin());
  const Channel channel{
      .ring = ring,
      .ring_position = (communicator.ranks - rank_0) % communicator.ranks,
      .to =
          [&](int rank) { return connection_of(communicator, record.peers[rank].send.collective); },
      .from =
          [&](int rank) {
            return connection_of(communicator, record.peers[rank].receive.collective);
          }};
  Collective collective = collective_numbered(function);
  collective.input = work.input;
  collective.output = work.output;
  collective.size = work.count * collective.framing.element_size;
  collective.chunk_size = Pipe(channel.to(record.next), collective.framing).largest_chunk();

  const std::size_t blocks = collective.operation == Operation::all_reduce ? ring.size() : 1;
  const std::size_t stride = collective.chunk_size * work.lanes * blocks;
  for (std::size_t done = 0; done < collective.size; done += stride) {
    const std::size_t round = std::min(stride, collective.size - done);
    const std::size_t share = round_up(round, 16 * work.lanes) / work.lanes;
    const std::size_t offset = std::min(work.lane * share, round);
    collective.part_offset = done + offset;
    collective.part_size = std::min(share, round - offset);
    run_collective(channel, collective);
  }
}

std::uint64_t join(std::uint64_t high, std::uint32_t low) { return high << 32 | low; }

void run_transfer(const Communicator& communicator, const records::Channel& channel,
                  const records::Transfer& transfer) {
  if (transfer.peer == communicator.rank) {
    unsupported("NCCL 2.14's sends to oneself");
  }
  const bool sending = transfer.kind == records::Transfer::Kind::send;
  records::Peer& peer = channel.peers[transfer.peer];
  const Pipe pipe(connection_of(communicator, (sending ? peer.send : peer.receive).point_to_point),
                  {transfer.protocol});
  run_send_or_receive(sending, pipe,
                      {std::bit_cast<std::byte*>(join(transfer.buffer_high, transfer.buffer_low)),
                       join(transfer.size_high, transfer.size_low)},
                      transfer.chunk / (transfer.protocol == Protocol::ll ? 2 : 1));
}

void run_work(const Communicator& communicator, const records::Channel& channel, const Work& work) {
  if (work.kind == Work::Kind::collectives) {
    for (const records::Collective& collective : work.collectives) {
      if (!collective.used) return;
      run_rounds(communicator, channel, work.function, collective);
    }
    return;
  }
  if (work.kind != Work::Kind::transfers) unsupported("NCCL 2.14's registered buffers");
  std::vector<Task> transfers;
  for (const records::Transfer& transfer : work.transfers) {
    if (transfer.kind == records::Transfer::Kind::none || transfer.peer < 0) continue;
    transfers.emplace_back([&] { run_transfer(communicator, channel, transfer); });
  }
  run_side_by_side(transfers);
}

void run_channel(const Communicator& communicator, const records::Channel& channel,
                 const Work* records, std::size_t first) {
  for (Work work = records[first];; work = records[work.next]) {
    if (work.last && work.acknowledge) std::atomic_ref(*channel.work_done).store(work.next);
    run_work(communicator, channel, work);
    if (work.last) return;
  }
}

}  // namespace

Task nccl_2_14_kernel(void** arguments) {
  const auto* communicator = *static_cast<const Communicator**>(arguments[0]);
  const auto channels = *static_cast<std::uint64_t*>(arguments[1]);
  const auto* work = *static_cast<const Work**>(arguments[2]);
  return [=] {
    std::vector<Task> blocks;
    for (std::uint64_t rest = channels; rest != 0; rest &= rest - 1) {
      blocks.emplace_back([=, block = blocks.size()] {
        run_channel(*communicator, communicator->channels[std::countr_zero(rest)], work, block);
      });
    }
    run_until_aborted(blocks, *communicator->aborted);
  };
}

}  // namespace weft::stand_in
