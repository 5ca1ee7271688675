// Emulates the kernel of NCCL 2.22 and later: decodes each channel's work records and runs them.
#include "nccl/stand_in/kernel/nccl.h"

#include <atomic>
#include <bit>
#include <chrono>
#include <cstring>
#include <utility>

#include "common/format.h"
#include "nccl/stand_in/kernel/records.h"
#include "nccl/stand_in/kernel/send_receive.h"
#include "nccl/stand_in/unsupported.h"

namespace weft::stand_in {
namespace {

using records::Batch;
using Record = std::vector<std::byte>;

template <class T>
T read(std::span<const std::byte> bytes, std::size_t offset = 0) {
  T value;
  std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

std::size_t decode_chunk_size(unsigned code) {
  const unsigned exponent = code >> 3, mantissa = code & 7;
  return exponent == 0 ? mantissa : std::size_t{8 + mantissa} << (exponent - 1);
}

// Reverses the low bits of a value that is below `range`, which must be a power of two.
unsigned reverse_bits(unsigned value, unsigned range) {
  unsigned reversed = 0;
  for (; range > 1; range /= 2, value /= 2) reversed = 2 * reversed + value % 2;
  return reversed;
}

// Emulates the CUDA thread block that does one channel's work in one launch.
template <class Release>
class Block {
 public:
  using Communicator =
      records::Communicator<typename Release::Channel, Release::communicator_words>;

  Block(std::span<const std::byte> arguments, unsigned channel)
      : bytes_(arguments),
        arguments_(read<records::Arguments>(arguments)),
        communicator_(*static_cast<Communicator*>(arguments_.communicator)),
        number_(channel),
        channel_(communicator_.channels[channel]) {}

  void run(std::size_t first_batch) {
    std::vector<Record> work;
    for (std::size_t index = first_batch;;) {
      const auto batch = read<Batch>(bytes_, sizeof arguments_ + index * sizeof(Batch));
      copy_records(batch, work);
      if (!batch.next_is_part_of_this) run_batch(batch, std::exchange(work, {}));
      if (batch.next == 0) return;
      index += batch.next;
    }
  }

 private:
  void copy_records(const Batch& batch, std::vector<Record>& work) const {
    using Storage = records::Arguments::Storage;
    if (batch.kind > Batch::registered_collective) unsupported("several broadcasts in one group");
    const std::size_t size = batch.kind == Batch::send_receive ? sizeof(records::SendReceive)
                             : batch.kind == Batch::collective
                                 ? Release::collective.size
                                 : Release::collective.size_if_registered;
    std::uint32_t offset = 0;
    for (std::uint64_t rest = batch.records; rest != 0; rest &= rest - 1) {
      offset = batch.first_record + std::countr_zero(rest) * size;
      for (std::byte& byte : work.emplace_back(size)) {
        byte = arguments_.storage == Storage::arguments
                   ? bytes_[offset]
                   : arguments_.work_buffer[offset & arguments_.work_mask];
        ++offset;
      }
    }
    if (Release::acknowledges_work && arguments_.storage == Storage::ring_buffer) {
      std::atomic_ref(communicator_.work_consumed()[number_]).store(offset);
    }
  }

  void run_batch(const Batch& batch, const std::vector<Record>& work) {
    if constexpr (Release::has_profiler_counters) publish(communicator_.started, batch, work);
    if (batch.kind == Batch::send_receive) {
      std::vector<Task> transfers;
      for (const Record& record : work)
        add_transfers(read<records::SendReceive>(record), transfers);
      run_side_by_side(transfers);
    } else {
      for (const Record& record : work)
        run_collective(channel(), collective(batch.function, record));
    }
    if constexpr (Release::has_profiler_counters) {
      publish(communicator_.finished, batch, work);
      channel_.records_done += work.size();
    }
  }

  // Records the time and the record's number in `counters` for each work record that NCCL has
  // marked as profiled. The caller passes Communicator::started before it runs a batch, and
  // Communicator::finished afterwards. NCCL's proxy thread waits for both before it finishes an
  // operation that a profiler is watching.
  void publish(records::ProfilerCounters* counters, const Batch& batch,
               const std::vector<Record>& work) const {
    using records::CollectiveHeader, records::SendReceive;
    std::uint64_t number = channel_.records_done;
    for (const Record& record : work) {
      ++number;
      const bool profiled =
          batch.kind == Batch::send_receive
              ? read<SendReceive>(record).flags & SendReceive::kProfiled
              : read<CollectiveHeader>(record).flags & CollectiveHeader::kProfiled;
      if (!profiled) continue;
      auto& entries = counters[number_].entries;
      auto& entry = entries[number % entries.size()];
      entry.nanoseconds = std::chrono::steady_clock::now().time_since_epoch().count();
      std::atomic_ref(entry.record_number).store(number);
    }
  }

  Connection connection(records::Connection& record) const {
    const auto slot_size = [&](int protocol) -> std::size_t {
      return communicator_.buffer_sizes[protocol] / kSlots;
    };
    return {
        .buffers = record.buffers,
        .slot_sizes{slot_size(0), slot_size(1), static_cast<std::size_t>(record.simple_slot_size)},
        .tail = record.tail,
        .head = record.head,
        .step = &record.step,
        .nic_reaches_gpu = (record.flags & records::Connection::kNicReachesGpu) != 0,
        .notes = record.notes};
  }

  Channel channel() const {
    const auto& children = channel_.tree.children;
    return {
        .ring{channel_.ring[0], static_cast<std::size_t>(communicator_.ranks)},
        .ring_position = channel_.ring_position,
        .parent = channel_.tree.parent,
        .children{children.begin(), std::ranges::find(children, -1)},
        .to = [this](int rank) { return connection(channel_.peers[rank]->send.collective); },
        .from = [this](int rank) { return connection(channel_.peers[rank]->receive.collective); }};
  }

  Collective collective(unsigned function, const Record& record) const {
    static const std::vector<Function> kFunctions = number_functions(Release::functions);
    const auto header = read<records::CollectiveHeader>(record);
    const auto buffers = read<records::CollectiveBuffers>(record, Release::collective.buffers);
    const auto parts = read<records::CollectiveParts>(record, Release::collective.parts);
    Collective result = kFunctions.at(function).collective(parts.reduction_argument);
    Framing& framing = result.framing;
    result.root = header.root;
    result.input = buffers.input;
    result.output = buffers.output;

    const auto size_of = [&](unsigned part) { return parts.counts[part] * framing.element_size; };
    const auto offset_of = [&](unsigned channel) -> std::size_t {
      const unsigned before = channel - header.first_channel;
      return before == 0 ? 0 : size_of(0) + (before - 1) * size_of(1);
    };
    const auto part_of = [&](unsigned channel) -> unsigned {
      return channel == header.first_channel ? 0 : channel == header.last_channel ? 2 : 1;
    };
    constexpr std::array<std::size_t, kProtocols> kChunkUnits{16, 1920, 512};
    result.size = offset_of(header.last_channel) + size_of(part_of(header.last_channel));
    result.part_offset = offset_of(number_);
    result.part_size = size_of(part_of(number_));
    result.chunk_size = (parts.chunk_sizes >> 21 * part_of(number_) & 0x1F'FFFF) *
                        kChunkUnits[static_cast<unsigned>(framing.protocol)];

    result.registered = Release::registers_collectives && (header.flags & header.kRegistered);
    if (result.registered && (header.flags & header.kOneRankOnEachHost) &&
        result.operation == Operation::all_gather) {
      framing.sliced = false;
      result.chunk_size = Release::largest_registered_chunk;
    }
    return result;
  }

  void add_transfers(const records::SendReceive& record, std::vector<Task>& transfers) const {
    unsigned part = (number_ - record.first_channel) & (record.all_channels - 1);
    if (Release::reverses_part_numbers) part = reverse_bits(part, record.all_channels);
    for (const unsigned side : {0, 1}) {
      const bool sending = side == 0;
      const std::size_t parts = record.parts[side], size = record.sizes[side];
      if (part >= parts) continue;
      const std::size_t share = round_up(size, 4096 * parts) / parts;
      const std::size_t offset = std::min(part * share, size);
      const std::span bytes(record.buffers[side] + offset, std::min(share, size - offset));
      if (record.peers[0] == communicator_.rank) {
        std::memmove(record.buffers[1] + offset, bytes.data(), bytes.size());
        return;
      }
      records::Peer& peer = *channel_.peers[record.peers[side]];
      const unsigned flags = record.flags >> side;
      const Pipe pipe(connection((sending ? peer.send : peer.receive).point_to_point),
                      {.protocol = flags & record.kUsesLl ? Protocol::ll : Protocol::simple,
                       .zero_copy = (flags & record.kRegistered) != 0});
      const std::size_t chunk_size = pipe.zero_copy() ? Release::largest_registered_chunk
                                                      : decode_chunk_size(record.chunk_sizes[side]);
      transfers.emplace_back([=] { run_send_or_receive(sending, pipe, bytes, chunk_size); });
    }
  }

  std::span<const std::byte> bytes_;
  records::Arguments arguments_;
  Communicator& communicator_;
  unsigned number_;
  typename Release::Channel& channel_;
};

template <class Release>
Task kernel_of(std::span<const std::byte> launch) {
  return [bytes = std::vector(launch.begin(), launch.end())] {
    const auto arguments = read<records::Arguments>(bytes);
    std::vector<Task> blocks;
    for (std::uint64_t rest = arguments.channels; rest != 0; rest &= rest - 1) {
      blocks.emplace_back([&bytes, rest, first_batch = blocks.size()] {
        Block<Release>(bytes, std::countr_zero(rest)).run(first_batch);
      });
    }
    using Communicator = typename Block<Release>::Communicator;
    run_until_aborted(blocks, *static_cast<Communicator*>(arguments.communicator)->aborted);
  };
}

}  // namespace

Task nccl_kernel(int version, std::span<const std::byte> arguments) {
  switch (version) {
    case 2'22'03:
      return kernel_of<records::Nccl2_22>(arguments);
    case 2'23'04:
      return kernel_of<records::Nccl2_23>(arguments);
    case 2'26'02:
      return kernel_of<records::Nccl2_26>(arguments);
    case 2'27'07:
      return kernel_of<records::Nccl2_27>(arguments);
    case 2'28'03:
      return kernel_of<records::Nccl2_28>(arguments);
    case 2'29'07:
      return kernel_of<records::Nccl2_29>(arguments);
    case 2'30'07:
      return kernel_of<records::Nccl2_30>(arguments);
    default:
      unsupported(
          formatted("the kernels of NCCL {}.{}.{}: use 2.14.3, 2.22.3, 2.23.4, 2.26.2, 2.27.7, "
                    "2.28.3, 2.29.7 or 2.30.7",
                    version / 10000, version / 100 % 100, version % 100));
  }
}

}  // namespace weft::stand_in
