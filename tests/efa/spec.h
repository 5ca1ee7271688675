// The description from which an emulated machine is made: a profile, and options that vary it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "efa/state.h"

namespace efa {

// Options as words of a command line, such as {"--profile", "p5", "--nics=4"}.
using Options = std::vector<std::string>;

// The PCI layout of an instance type. A group is the NICs and GPUs under one host bridge.
struct Shape {
  std::string instance;
  // True if each group is behind a PCIe switch, and false if it is directly on its host bridge.
  bool switches = false;
  int groups = 0, nics_per_group = 0, gpus_per_group = 0;
  int nics_per_card = 1;
  std::uint32_t gpu_id = 0;
  // The width and generation of the PCIe links. A GPU always has 16 lanes.
  int nic_lanes = 0, nic_generation = 0, gpu_generation = 0;
};

struct Spec {
  Hardware hardware;
  Limits limits;
  Shape shape;
  int nics = 0, gpus = 0;
  // One bit for each GPU that is on the PCI bus but has no device file.
  std::uint64_t hidden_gpus = 0;
};

// parse_spec and parse_limits throw std::invalid_argument for a bad option, with a message that
// names the option and the values that it takes.
Spec parse_spec(const Options& options);
void parse_limits(const Options& options, Limits& limits);

std::string options_help();

}  // namespace efa
