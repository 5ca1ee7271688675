// The table of EC2 instance types, and the NCCL defaults that suit each.
#include "topology/instance.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstdlib>

#include "common/environment.h"
#include "common/format.h"
#include "common/text.h"

namespace weft::topology {
namespace {

constexpr unsigned kP5Defaults = kLargeBuffers | kLargeNvlsChunks | kNoForcedFlush;

constexpr unsigned kP5enDefaults = kP5Defaults | kOneDevicePerGpu;

// The first row that matches a type describes it.
// clang-format off
constexpr Instance kInstances[] = {
    {.types = "p3dn.24xlarge", .nics = 1, .latency = 150, .lacks_gpu_direct = true},
    {.types = "p4d.24xlarge", .nics = 4, .nccl_defaults = kLargeBuffers, .concealed = Concealed::switches},
    {.types = "p4de.24xlarge", .nics = 4, .nccl_defaults = kLargeBuffers, .concealed = Concealed::switches},
    {.types = "p5.4xlarge", .lacks_gpu_direct = true},
    {.types = "p5.48xlarge", .nics = 32, .nccl_defaults = kP5Defaults, .tuning = "p5"},
    {.types = "p5e.48xlarge", .nics = 32, .nccl_defaults = kP5Defaults, .tuning = "p5"},
    {.types = "p5.*", .nccl_defaults = kP5Defaults},
    {.types = "p5e.*", .nccl_defaults = kP5Defaults},
    {.types = "p5en.48xlarge", .nics = 16, .latency = 35, .nccl_defaults = kP5enDefaults, .exempt_from_ordering_flag = true, .nic_speed = 200'000, .tuning = "p5en"},
    {.types = "p5en*.*", .latency = 35, .nccl_defaults = kP5enDefaults},
    {.types = "p6-b200.48xlarge", .nics = 8, .latency = 35, .nccl_defaults = kP5enDefaults, .nic_speed = 400'000, .tuning = "p6-b200"},
    {.types = "p6-b200*.*", .latency = 35, .nccl_defaults = kP5enDefaults},
    {.types = "p6-b300.48xlarge", .nics = 16, .latency = 35, .nccl_defaults = kP5Defaults, .nic_speed = 400'000, .tuning = "p6-b300"},
    {.types = "p6e-gb200*.*", .latency = 35, .nccl_defaults = kP5Defaults, .skips_nics_without_gpu = true},
    {.types = "p[5-9]*.*", .latency = 35, .nccl_defaults = kP5Defaults},
    {.types = "p[1-9][0-9]*.*", .latency = 35, .nccl_defaults = kP5Defaults},
    {.types = "p[23].*", .lacks_gpu_direct = true},
    {.types = "g5.48xlarge", .nics = 1, .lacks_gpu_direct = true, .concealed = Concealed::numa_nodes},
    {.types = "g7e.8xlarge", .latency = 35, .nccl_defaults = kLargeBuffers, .lacks_gpu_direct = true},
    {.types = "g7e.[124][248]xlarge", .latency = 35, .nccl_defaults = kLargeBuffers},
    {.types = "g[3-7]*.*", .lacks_gpu_direct = true},
    {.types = "gr6*.*", .lacks_gpu_direct = true},
    {.types = "trn1.32xlarge", .nics = 8},
    {.types = "trn2.48xlarge", .nics = 16},
    {.types = "trn*.*"},
};
// clang-format on

constexpr const char* kNvlsChunk = "NCCL_NVLS_CHUNKSIZE";
constexpr const char* kNvlsTreeChunk = "NCCL_NVLSTREE_MAX_CHUNKSIZE";

// Parses a numeric variable as NCCL would. Returns `otherwise` if the variable is unset or empty.
long long number_in(const char* name, long long otherwise) {
  const std::string text = environment(name);
  return text.empty() ? otherwise : std::strtoll(text.c_str(), nullptr, 0);
}

}  // namespace

Instance instance_of(std::string_view product) {
  const std::string type = lower_case(product);
  for (const Instance& instance : kInstances) {
    if (fnmatch(std::string(instance.types).c_str(), type.c_str(), 0) == 0) return instance;
  }
  return {};
}

int rated_speed(const Host& host, const PciDevice& nic) {
  if (!nic.is_efa()) return 0;
  if (const int speed = instance_of(host.product).nic_speed; speed > 0) return speed;
  return nic.model <= 0xefa1 ? 100'000 : nic.model == 0xefa2 ? 200'000 : 0;
}

int missing_nics(const Host& host) {
  const auto present = static_cast<int>(std::ranges::count_if(host.nics, &PciDevice::is_efa));
  return std::max(instance_of(host.product).nics - present, 0);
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
