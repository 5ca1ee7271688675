// `weft topo`, which shows the NCCL devices that the plugin would make, on this machine or on the
// machine that a file describes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "topology/device_plan.h"

namespace weft::tool::topo {

struct Arguments {
  std::optional<std::string> input, instance_type;
  bool json = false;
  bool nccl = false;
};

struct Layout {
  topology::Host host;
  // The planned devices. A device's speed is 0 if an input file does not reveal it.
  std::vector<topology::DevicePlan> devices;
  // The variables that the plugin would set for NCCL, each as NAME=VALUE.
  std::vector<std::string> nccl_defaults;
  // The warning about GPUs that are far from their NICs, or empty if there are none.
  std::string warning;
};

// Returns the text that `weft topo` prints. Throws std::runtime_error if the input is bad or no
// device can be made.
std::string run(const Arguments& arguments);

std::string draw(const Layout& layout);
std::string to_json(const Layout& layout);

}  // namespace weft::tool::topo
