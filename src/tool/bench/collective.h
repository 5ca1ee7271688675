// The interface of the collectives that `weft bench` runs over all ranks, and the function that
// times and checks one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tool/bench/job.h"
#include "tool/bench/net.h"

namespace weft::bench {

// The largest message that the collectives send. It is the size of the receives that NCCL posts for
// most collectives with the Simple protocol, so that the plugin sees traffic like NCCL's.
inline constexpr std::size_t kChunkBytes = std::size_t{512} << 10;

class Collective {
 public:
  struct Shape {
    // The size of each rank's buffer. It is the size that was asked for, rounded down to whole
    // floats and, for an all-to-all, to an equal number of floats for each rank.
    std::size_t bytes;
    // The number of floats that NCCL's call for this operation would be given as `count`. It is
    // that of the whole buffer for an all-reduce, and that of one peer's part for an all-to-all.
    std::size_t count;
    // The number of bytes that a rank sends for each byte of its buffer. The bus bandwidth in the
    // report is the algorithm bandwidth times this factor.
    double bus_factor;
  };

  virtual ~Collective() = default;

  // resize() sets the size, and fill() the input, of the runs that follow. Each seed gives
  // different input.
  virtual Shape resize(std::size_t bytes) = 0;
  virtual void fill(bool in_place, std::uint64_t seed) = 0;

  virtual void run() = 0;
  // Returns the number of wrong values in the result. It is meaningful only after exactly one run()
  // since the last fill().
  virtual std::uint64_t count_wrong() const = 0;
};

std::unique_ptr<Collective> make_all_reduce(Job& job, const Net& net);
std::unique_ptr<Collective> make_all_to_all(Job& job, const Net& net);

void measure_collective(Job& job, Collective& collective);

}  // namespace weft::bench
