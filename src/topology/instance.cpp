// The table of EC2 instance types, and the NCCL defaults that suit each.
#include "topology/instance.h"

#include <algorithm>
#include <cstdlib>

#include "common/environment.h"
#include "common/format.h"
#include "common/text.h"

namespace weft::topology {
namespace {

constexpr unsigned kP5Defaults = kLargeBuffers | kLargeNvlsChunks | kNoForcedFlush;

// clang-format off
constexpr Instance kInstances[] = {
    {.type = "p4d.24xlarge", .latency = 75, .nccl_defaults = kLargeBuffers, .concealed = Concealed::switches},
    {.type = "p4de.24xlarge", .latency = 75, .nccl_defaults = kLargeBuffers, .concealed = Concealed::switches},
    {.type = "p5.48xlarge", .latency = 75, .nccl_defaults = kP5Defaults},
    {.type = "p5e.48xlarge", .latency = 75, .nccl_defaults = kP5Defaults},
    {.type = "p5en.48xlarge", .latency = 35, .nccl_defaults = kP5Defaults | kOneDevicePerGpu, .exempt_from_ordering_flag = true, .nic_speed = 200'000},
    {.type = "p6-b200.48xlarge", .latency = 35, .nccl_defaults = kP5Defaults | kOneDevicePerGpu, .nic_speed = 400'000},
    {.type = "p6-b300.48xlarge", .latency = 35, .nccl_defaults = kP5Defaults, .nic_speed = 400'000},
    {.type = "p6e-gb200.36xlarge", .latency = 35, .nccl_defaults = kP5Defaults, .skips_nics_without_gpu = true},
    {.type = "g5.48xlarge", .latency = 75, .concealed = Concealed::numa_nodes},
    {.type = "trn1.32xlarge", .latency = 75},
    {.type = "trn2.48xlarge", .latency = 75},
};
// clang-format on

constexpr const char* kNvlsChunk = "NCCL_NVLS_CHUNKSIZE";
constexpr const char* kNvlsTreeChunk = "NCCL_NVLSTREE_MAX_CHUNKSIZE";

std::string_view family_of(std::string_view type) { return type.substr(0, type.find('.')); }

// Parses a numeric variable as NCCL would. Returns `otherwise` if the variable is unset or empty.
long long number_in(const char* name, long long otherwise) {
  const std::string text = environment(name);
  return text.empty() ? otherwise : std::strtoll(text.c_str(), nullptr, 0);
}

}  // namespace

Instance instance_of(std::string_view product) {
  for (const Instance& instance : kInstances) {
    if (iequals(product, instance.type)) return instance;
    if (iequals(family_of(product), family_of(instance.type))) return {.latency = instance.latency};
  }
  return {};
}

int rated_speed(const Host& host, const PciDevice& nic) {
  if (!nic.is_efa()) return 0;
  if (const int speed = instance_of(host.product).nic_speed; speed > 0) return speed;
  return nic.model <= 0xefa1 ? 100'000 : nic.model == 0xefa2 ? 200'000 : 0;
}

std::string known_instance_types() {
  std::vector<std::string_view> types;
  for (const Instance& instance : kInstances) types.push_back(instance.type);
  return joined(types, ", ");
}

std::vector<std::string> apply_nccl_defaults(const Instance& instance) {
  std::vector<std::string> applied;
  const auto offer = [&](NcclDefaults set, const char* name, const auto& value) {
    if (!(instance.nccl_defaults & set) || std::getenv(name)) return;
    const std::string text = formatted("{}", value);
    set_environment(name, text);
    applied.push_back(formatted("{}={}", name, text));
  };
  constexpr long long kChunk = 512 << 10, kNcclsOwnNvlsChunk = 128 << 10;
  offer(kLargeBuffers, "NCCL_BUFFSIZE", 8 << 20);
  offer(kLargeBuffers, "NCCL_P2P_NET_CHUNKSIZE", kChunk);
  // An NVLS tree's chunk must fit in an NVLS chunk, whichever of the two sizes the user has set.
  offer(kLargeNvlsChunks, kNvlsChunk, std::max(kChunk, number_in(kNvlsTreeChunk, 0)));
  offer(kLargeNvlsChunks, kNvlsTreeChunk,
        std::min(kChunk, number_in(kNvlsChunk, kNcclsOwnNvlsChunk)));
  offer(kNoForcedFlush, "NCCL_NET_FORCE_FLUSH", 0);
  offer(kOneDevicePerGpu, "NCCL_NETDEVS_POLICY", "max:1");
  return applied;
}

}  // namespace weft::topology
