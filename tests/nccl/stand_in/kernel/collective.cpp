// Emulates NCCL's ring and tree algorithms for one channel of a collective.
#include "nccl/stand_in/kernel/collective.h"

#include <algorithm>
#include <cstring>

#include "nccl/stand_in/kernel/fibers.h"

namespace weft::stand_in {
namespace {

struct Range {
  std::size_t offset, size;

  // Returns up to `length` bytes of this range, from offset `start` within the range.
  Range part(std::size_t start, std::size_t length) const {
    start = std::min(start, size);
    return {offset + start, std::min(length, size - start)};
  }
};

// Cuts the channel's part of a collective into chunks. An empty part gives one empty chunk, because
// NCCL's proxy thread still expects the kernel to pass one chunk through the connection.
std::vector<Range> chunks_of(const Collective& collective, std::size_t chunk_size) {
  const Range whole{collective.part_offset, collective.part_size};
  std::vector<Range> chunks;
  for (std::size_t done = 0; done == 0 || done < whole.size; done += chunk_size) {
    chunks.push_back(whole.part(done, chunk_size));
  }
  return chunks;
}

// The pipes on which one task receives and sends, with the operations on chunks from which the ring
// and tree algorithms are built.
class Neighbours {
 public:
  Neighbours(const Channel& channel, const Collective& collective, const std::vector<int>& sources,
             const std::vector<int>& targets)
      : collective_(collective) {
    const auto pipe_on = [&](const Connection& connection) {
      Framing framing = collective.framing;
      framing.zero_copy = collective.registered && connection.nic_reaches_gpu;
      return Pipe(connection, framing);
    };
    for (const int rank : sources) in_.emplace_back(pipe_on(channel.from(rank))).start_receiving();
    for (const int rank : targets) out_.push_back(pipe_on(channel.to(rank)));
  }

  std::span<const std::byte> input(Range range) const {
    return {collective_.input + range.offset, range.size};
  }
  std::span<std::byte> output(Range range) const {
    return {collective_.output + range.offset, range.size};
  }

  // Reduces this rank's input with one chunk from each source. The result is valid until the next
  // call.
  std::span<const std::byte> reduce(Range range) {
    total_.assign(input(range).begin(), input(range).end());
    for (Pipe& pipe : in_) {
      received_.resize(range.size);
      const std::span<std::byte> chunk = pipe.zero_copy() ? output(range) : std::span(received_);
      pipe.receive(chunk);
      collective_.reduction.apply(total_, chunk.data());
    }
    // With zero copy, NCCL's proxy thread sends a partly reduced chunk from the user's output
    // buffer, so the total must be stored there. Only a chunk that is this rank's input alone is
    // sent from the input buffer.
    if (!in_.empty() && std::ranges::any_of(out_, &Pipe::zero_copy)) store(total_, range);
    return total_;
  }

  void store(std::span<const std::byte> chunk, Range range) const {
    std::memmove(output(range).data(), chunk.data(), range.size);
  }
  void receive(Range range) {
    for (Pipe& pipe : in_) pipe.receive(output(range));
  }
  void send(std::span<const std::byte> chunk) {
    for (Pipe& pipe : out_) pipe.send(chunk);
  }
  void finish() const {
    for (const Pipe& pipe : out_) pipe.finish_sending();
  }

 private:
  const Collective& collective_;
  std::vector<Pipe> in_, out_;
  std::vector<std::byte> total_, received_;
};

// The reduce-scatter half of a ring algorithm. Returns the fully reduced block of this rank.
// `block_of(n)` must give the block that belongs to the rank n places ahead in the ring.
std::span<const std::byte> reduce_round_ring(Neighbours& ring, int ranks, auto block_of) {
  std::span<const std::byte> partial = ring.input(block_of(ranks - 1));
  for (int ahead = ranks - 2; ahead >= 0; --ahead) {
    ring.send(partial);
    partial = ring.reduce(block_of(ahead));
  }
  return partial;
}

// The all-gather half of a ring algorithm. `block_of(n)` must give the block that belongs to the
// rank n places ahead in the ring.
void gather_round_ring(Neighbours& ring, int ranks, auto block_of) {
  for (int ahead = ranks; ahead > 1; --ahead) {
    ring.send(ring.output(block_of(ahead % ranks)));
    ring.receive(block_of(ahead - 1));
  }
}

void run_block_ring(const Channel& channel, const Collective& collective) {
  const int ranks = static_cast<int>(channel.ring.size());
  Neighbours ring(channel, collective, {channel.ring.back()}, {channel.ring[1]});
  if (collective.operation == Operation::all_reduce) {
    for (const Range round : chunks_of(collective, collective.chunk_size * ranks)) {
      const std::size_t block = round_up(round.size, 16 * ranks) / ranks;
      const auto block_of = [&](int ahead) {
        return round.part((channel.ring_position + ahead) % ranks * block, block);
      };
      ring.store(reduce_round_ring(ring, ranks, block_of), block_of(0));
      gather_round_ring(ring, ranks, block_of);
    }
    return ring.finish();
  }
  for (const Range chunk : chunks_of(collective, collective.chunk_size)) {
    const auto block_of = [&](int ahead) {
      return Range{channel.ring[ahead] * collective.size + chunk.offset, chunk.size};
    };
    if (collective.operation == Operation::reduce_scatter) {
      ring.store(reduce_round_ring(ring, ranks, block_of), chunk);
    } else {
      ring.store(ring.input(chunk), block_of(0));
      gather_round_ring(ring, ranks, block_of);
    }
  }
  ring.finish();
}

std::vector<int> unless(bool absent, int rank) {
  return absent ? std::vector<int>{} : std::vector{rank};
}

// Reduces each chunk from the sources with this rank's input, and sends the total to the target. If
// there is no target, the total is stored in the output.
void reduce_towards(const Channel& channel, const Collective& collective,
                    const std::vector<int>& sources, const std::vector<int>& target) {
  Neighbours chain(channel, collective, sources, target);
  for (const Range chunk : chunks_of(collective, collective.chunk_size)) {
    const std::span<const std::byte> total = chain.reduce(chunk);
    target.empty() ? chain.store(total, chunk) : chain.send(total);
  }
}

// Stores each chunk from the source and forwards it to the targets. If there is no source, the
// chunks come from this rank's input.
void spread_from(const Channel& channel, const Collective& collective,
                 const std::vector<int>& source, const std::vector<int>& targets) {
  Neighbours chain(channel, collective, source, targets);
  for (const Range chunk : chunks_of(collective, collective.chunk_size)) {
    source.empty() ? chain.store(chain.input(chunk), chunk) : chain.receive(chunk);
    chain.send(chain.output(chunk));
  }
  chain.finish();
}

void run_tree(const Channel& channel, const Collective& collective) {
  if (channel.parent >= 0) {
    return run_side_by_side(
        {[&] { reduce_towards(channel, collective, channel.children, {channel.parent}); },
         [&] { spread_from(channel, collective, {channel.parent}, channel.children); }});
  }
  Neighbours root(channel, collective, channel.children, channel.children);
  for (const Range chunk : chunks_of(collective, collective.chunk_size)) {
    root.store(root.reduce(chunk), chunk);
    root.send(root.output(chunk));
  }
}

}  // namespace

void run_collective(const Channel& channel, const Collective& collective) {
  const int rank = channel.ring.front(), next = channel.ring[1], previous = channel.ring.back();
  const int root = collective.root;
  if (collective.on_tree) {
    run_tree(channel, collective);
  } else if (collective.operation == Operation::broadcast) {
    spread_from(channel, collective, unless(rank == root, previous), unless(next == root, next));
  } else if (collective.operation == Operation::reduce) {
    reduce_towards(channel, collective, unless(previous == root, previous),
                   unless(rank == root, next));
  } else {
    run_block_ring(channel, collective);
  }
}

}  // namespace weft::stand_in
