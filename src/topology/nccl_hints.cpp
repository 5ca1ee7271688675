// Sets NCCL's variables, and hands NCCL the topology file as a memfd.
#include "topology/nccl_hints.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "common/environment.h"
#include "common/format.h"
#include "common/log.h"
#include "common/text.h"
#include "topology/gpu_affinity.h"
#include "topology/instance.h"
#include "topology/nccl_topology.h"

namespace weft::topology {
namespace {

constexpr const char* kVariable = "NCCL_TOPO_FILE";
constexpr const char* kNcclsOwnFile = "/var/run/nvidia-topologyd/virtualTopology.xml";

// The start of the path by which NCCL_TOPO_FILE names the topology memfd. A program that this
// process executes inherits the variable but not the memfd. If that program loads Weft, the
// redundant dots show that Weft wrote the path and may replace it. If it runs NCCL without Weft,
// NCCL should find nothing at the path and carry on, so the memfd is moved to descriptor
// kRareNumber or above, which programs rarely reach.
constexpr std::string_view kFolder = "/proc/self/fd/./././";
constexpr int kRareNumber = 1000;

std::string path_of(const UniqueFd& file) { return formatted("{}{}", kFolder, file.number()); }

UniqueFd file_holding(const std::string& text) {
  UniqueFd file(memfd_create("weft-topology", MFD_CLOEXEC));
  if (!file.is_open() || write(file.number(), text.data(), text.size()) != std::ssize(text)) {
    return {};
  }
  UniqueFd renumbered(fcntl(file.number(), F_DUPFD_CLOEXEC, kRareNumber));
  return std::move(renumbered.is_open() ? renumbered : file);
}

}  // namespace

bool nccl_reads_our_topology() { return environment(kVariable).starts_with(kFolder); }

NcclHints::NcclHints(const Host& host, const std::vector<DevicePlan>& plans) {
  static std::atomic<bool> warned;
  if (const std::string warning = distance_warning(plans);
      !warning.empty() && !warned.exchange(true)) {
    log(Severity::warning, warning);
  }
  if (plans.front().rails.front().efa()) {
    const auto applied = apply_nccl_defaults(instance_of(host.product));
    if (!applied.empty()) {
      log(Severity::startup, formatted("set for {}: {}", host.product, joined(applied, " ")));
    }
  }
  if (nccl_reads_our_topology()) unset_environment(kVariable);
  if (const std::string topology = nccl_topology(host, plans); !topology.empty()) publish(topology);
}

NcclHints::~NcclHints() {
  if (file_.is_open() && environment(kVariable) == path_of(file_)) unset_environment(kVariable);
}

void NcclHints::publish(const std::string& topology) {
  const char* users = std::getenv(kVariable);
  if (users || access(kNcclsOwnFile, R_OK) == 0) {
    log(Severity::startup,
        formatted(
            "leaves NCCL the topology file \"{}\", in place of what `weft topo --nccl` prints",
            printable(users ? users : kNcclsOwnFile)));
    return;
  }
  file_ = file_holding(topology);
  const std::string path = path_of(file_);
  if (file_.is_open() && access(path.c_str(), R_OK) == 0) return set_environment(kVariable, path);
  log(Severity::warning,
      formatted("could not give NCCL a topology file ({}), so it will underrate the NICs. Remedy: "
                "save what `weft topo --nccl` prints, and name that file in NCCL_TOPO_FILE",
                std::generic_category().message(errno)));
}

}  // namespace weft::topology
