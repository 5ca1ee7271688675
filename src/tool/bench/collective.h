// Times and checks an operation over all ranks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tool/bench/job.h"
#include "tool/bench/net.h"

namespace weft::bench {

// The size of the receives that NCCL posts for most collectives with the Simple protocol.
inline constexpr std::size_t kChunkBytes = std::size_t{512} << 10;

class Collective {
 public:
  struct Shape {
    // The size of each rank's buffer, after rounding down to what the operation can divide.
    std::size_t bytes;
    // The count that NCCL's call for this operation would be given.
    std::size_t count;
    // The number of bytes that a rank sends for each byte of its buffer.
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
