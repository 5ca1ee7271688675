// Emulates one NCCL channel's share of a collective, on a ring or a tree.
#pragma once

#include <functional>
#include <vector>

#include "nccl/stand_in/kernel/pipe.h"
#include "nccl/stand_in/kernel/reduction.h"

namespace weft::stand_in {

enum class Operation { all_gather, all_reduce, broadcast, reduce, reduce_scatter };

struct Channel {
  std::span<const int> ring;  // All ranks in the ring's order, starting with this rank.
  int ring_position = 0;      // This rank's distance along the ring from rank 0.
  int parent = -1;            // This rank's parent in the tree, or -1 at the root.
  std::vector<int> children;
  std::function<Connection(int rank)> to, from;
};

// The work of one collective on one channel. Sizes and offsets are in bytes.
struct Collective {
  Operation operation;
  bool on_tree = false;
  Framing framing;
  Reduction reduction;
  bool registered = false;  // The user's buffers are registered with the network plugin.
  int root = 0;
  const std::byte* input;
  std::byte* output;
  // The size of the whole array or, for an all-gather or a reduce-scatter, of one rank's block.
  std::size_t size;
  std::size_t part_offset, part_size;  // The part of `size` that this channel moves.
  std::size_t chunk_size;
};

void run_collective(const Channel& channel, const Collective& collective);

}  // namespace weft::stand_in
