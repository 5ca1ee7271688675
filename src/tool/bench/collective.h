// Times and checks an operation over all ranks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tool/bench/job.h"
#include "tool/bench/net.h"

namespace weft::bench {

// The receive that NCCL posts for most Simple collectives.
inline constexpr std::size_t kChunkBytes = std::size_t{512} << 10;

class Collective {
 public:
  struct Shape {
    std::size_t bytes;  // In each rank's buffer, after rounding down.
    std::size_t count;  // The operation's count argument.
    double bus_factor;  // Bytes that a rank sends for each byte of its buffer.
  };

  virtual ~Collective() = default;

  // Both apply to the calls that follow. Each seed gives other values.
  virtual Shape resize(std::size_t bytes) = 0;
  virtual void fill(bool in_place, std::uint64_t seed) = 0;

  virtual void run() = 0;
  // Meaningful after exactly one run since the fill.
  virtual std::uint64_t count_wrong() const = 0;
};

std::unique_ptr<Collective> make_all_reduce(Job& job, const Net& net);
std::unique_ptr<Collective> make_all_to_all(Job& job, const Net& net);

void measure_collective(Job& job, Collective& collective);

}  // namespace weft::bench
