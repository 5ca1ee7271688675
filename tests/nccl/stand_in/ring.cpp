#include "nccl/stand_in/ring.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "nccl/stand_in/pipe.h"

namespace weft::stand_in {
namespace {

using Element = std::uint32_t;

// NCCL numbers its kernels by operation, reduction, type, algorithm and protocol, in that order.
struct Function {
  enum Operation : unsigned { all_gather = 2, reduce_scatter = 3, all_reduce = 4 };
  static constexpr unsigned kRing = 1, kSum = 0, kUint32 = 3;

  explicit Function(unsigned number) {
    constexpr unsigned kTypes = 10, kAlgorithms = 4, kReductions = 6;
    number -= 1 + kTypes;
    const auto take = [&](unsigned radix) { return std::exchange(number, number / radix) % radix; };
    protocol = Protocol{take(kProtocols)};
    const unsigned algorithm = take(kAlgorithms), type = take(kTypes), sum = take(kReductions);
    operation = Operation{number};
    if (algorithm != kRing) unsupported("algorithms but Ring: set NCCL_ALGO=Ring");
    if (operation < all_gather) unsupported("broadcast and reduce");
    if (operation != all_gather && (type != kUint32 || sum != kSum)) {
      unsupported("reductions but sums of ncclUint32");
    }
  }

  Operation operation;
  Protocol protocol;
};

// One trip round the ring, in which each rank owns one block of the whole array.
class Trip {
 public:
  struct Block {
    std::size_t offset, size;
  };

  Trip(const Communicator& communicator, const Channel& channel, Protocol protocol)
      : ranks_(communicator.ranks),
        ring_(channel.ring),
        in_(communicator, channel.peers[channel.previous].receive.collective, protocol,
            Pipe::Use::ring),
        out_(communicator, channel.peers[channel.next].send.collective, protocol, Pipe::Use::ring) {
  }

  std::size_t chunk_size() const { return out_.chunk_size(); }

  // Leaves in `sum` the total of our own block.
  void reduce(const std::byte* input, auto block_of, std::byte* sum) {
    Block block = block_of(ring_[ranks_ - 1]);
    std::vector<std::byte> partial(input + block.offset, input + block.offset + block.size);
    for (int back = ranks_ - 2; back >= 0; --back) {
      out_.send(partial);
      block = block_of(ring_[back]);
      partial.resize(block.size);
      in_.receive(partial);
      for (std::size_t i = 0; i < block.size; i += sizeof(Element)) {
        *reinterpret_cast<Element*>(&partial[i]) +=
            *reinterpret_cast<const Element*>(input + block.offset + i);
      }
    }
    std::ranges::copy(partial, sum);
  }

  // Our own block is in `output` already.
  void gather(std::byte* output, auto block_of) {
    Block block = block_of(ring_[0]);
    for (int back = ranks_ - 1; back > 0; --back) {
      out_.send({output + block.offset, block.size});
      block = block_of(ring_[back]);
      in_.receive({output + block.offset, block.size});
    }
  }

 private:
  const int ranks_;
  const int* ring_;
  Pipe in_, out_;
};

// The index-th of `parts` even shares of a range.
Trip::Block share(Trip::Block whole, std::size_t index, std::size_t parts) {
  constexpr std::size_t kUnit = 16;
  const std::size_t size = (whole.size + parts * kUnit - 1) / (parts * kUnit) * kUnit;
  const std::size_t offset = std::min(index * size, whole.size);
  return {whole.offset + offset, std::min(size, whole.size - offset)};
}

}  // namespace

void run_collective(const Communicator& communicator, const Channel& channel, unsigned function,
                    const Collective& collective) {
  const auto [operation, protocol] = Function(function);
  Trip trip(communicator, channel, protocol);
  // NCCL turns an all-gather into one of bytes. Only an all-reduce counts the whole array.
  const std::size_t size =
      collective.count * (operation == Function::all_gather ? 1 : sizeof(Element));
  const std::size_t blocks = operation == Function::all_reduce ? communicator.ranks : 1;
  const std::size_t stride = trip.chunk_size() * collective.lanes * blocks;

  for (std::size_t done = 0; done < size; done += stride) {
    const Trip::Block lane =
        share({done, std::min(stride, size - done)}, collective.lane, collective.lanes);
    const auto block_of = [&](int rank) {
      if (blocks > 1) return share(lane, rank, blocks);
      return Trip::Block{rank * size + lane.offset, lane.size};
    };
    std::byte* ours = collective.output + block_of(communicator.rank).offset;
    if (operation == Function::reduce_scatter) {
      trip.reduce(collective.input, block_of, collective.output + lane.offset);
    } else if (operation == Function::all_reduce) {
      trip.reduce(collective.input, block_of, ours);
    } else {
      std::memmove(ours, collective.input + lane.offset, lane.size);
    }
    if (operation != Function::reduce_scatter) trip.gather(collective.output, block_of);
  }
}

void unsupported(const char* what) {
  std::fprintf(stderr, "The stand-in CUDA runtime does not play %s\n", what);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace weft::stand_in
