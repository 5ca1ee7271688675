// The model of a GPU. Its kernels run one after another, and the blocks of a kernel run side by
// side. A block waits for messages and for free slots, and checks every byte that it reads.
#pragma once

#include <deque>
#include <vector>

#include "model/connection.h"

namespace model {

// A block's step reads the next message of each input, and writes the next of each output.
struct Step {
  std::vector<Transfer*> inputs, outputs;
};

struct Block {
  std::vector<Step> steps;
  std::size_t next = 0;
  Nanoseconds busy_until = 0;
};

using Kernel = std::vector<Block>;

class Gpu {
 public:
  // The kernel starts at `earliest`, or `gap` after the end of the one before if that is later.
  void launch(Kernel kernel, Nanoseconds earliest, Nanoseconds gap);

  // Takes every step whose inputs and slots are known to be ready, even if the step's time is
  // still to come.
  void advance();

  const std::vector<Nanoseconds>& kernel_ends() const { return kernel_ends_; }

 private:
  struct Launch {
    Kernel kernel;
    Nanoseconds earliest, gap;
  };

  static bool take_step(Block& block, Nanoseconds kernel_start);
  static Nanoseconds arrival_time(Transfer& input);

  std::deque<Launch> launches_;
  std::vector<Nanoseconds> kernel_ends_;
};

}  // namespace model
