// `weft topo`: the devices that the plugin would make, here or on the machine that a file
// describes.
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
  std::vector<topology::DevicePlan> devices;  // A speed of 0 is unknown.
  std::vector<std::string> nccl_defaults;     // As NAME=VALUE.
  std::string warning;
};

// What the command prints. Throws SetupError.
std::string run(const Arguments& arguments);

std::string draw(const Layout& layout);
std::string to_json(const Layout& layout);

}  // namespace weft::tool::topo
