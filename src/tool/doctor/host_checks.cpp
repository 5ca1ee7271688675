// Checks that this host has what Weft needs: libfabric, NICs, drivers, lockable memory, and GPUs
// that are near their NICs.
#include <dlfcn.h>
#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "common/format.h"
#include "common/text.h"
#include "gpu/gdrcopy.h"
#include "ofi/gpu_access.h"
#include "ofi/locked_memory.h"
#include "ofi/recovery.h"
#include "ofi/startup.h"
#include "tool/doctor/checks.h"
#include "topology/device_facts.h"
#include "topology/gpu_affinity.h"
#include "topology/instance.h"

namespace weft::tool::doctor {
namespace {

using Plans = std::vector<topology::DevicePlan>;

void check_libfabric(Findings& findings) {
  Dl_info place{};
  dladdr(dlsym(RTLD_NEXT, "fi_version"), &place);
  findings.ok("libfabric", formatted("{}, from {}", ofi::library_version(),
                                     place.dli_fname ? place.dli_fname : "this program"));
}

void check_locked_memory(const Plans& plans, const Settings& settings, Findings& findings) {
  constexpr const char* kCheck = "locked memory";
  constexpr rlim_t kForOneNic = 6 << 20;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return findings.ok(kCheck, "unlimited");
  const std::string stated = formatted("the locked-memory limit is {} KiB", limit.rlim_cur >> 10);
  if (plans.empty()) return findings.warn(kCheck, stated, ofi::kRaiseLockedMemory);
  const std::vector<ofi::Nic>& rails = plans.front().rails;
  if (rails.front().over_ip) {
    return limit.rlim_cur < kForOneNic
               ? findings.fail(kCheck, stated + ", which TCP can bear, but no EFA NIC could",
                               ofi::kRaiseLockedMemory)
               : findings.warn(kCheck, stated + ", which TCP does not need, but EFA would",
                               ofi::kRaiseLockedMemory);
  }
  try {
    ofi::require_locked_memory(ofi::Domain(rails.front()), static_cast<unsigned>(rails.size()),
                               settings.workers);
    findings.warn(kCheck, stated + ", and every NIC counts each of NCCL's host buffers against it",
                  ofi::kRaiseLockedMemory);
  } catch (const SetupError& error) {
    findings.fail(kCheck, error.what());
  }
}

// Returns whether the NIC's file under /dev/infiniband exists. The file is missing in a container
// that was not given the NIC.
bool has_device_file(const topology::PciDevice& nic) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::directory_iterator verbs(nic.sysfs_path + "/infiniband_verbs", error);
  return verbs != fs::directory_iterator() &&
         fs::exists("/dev/infiniband" / verbs->path().filename(), error);
}

// Compares the EFA NICs on the PCI bus with those that libfabric lists, because a NIC that has died
// may simply be missing from libfabric's list.
void check_efa_driver(const topology::Host& host, const ofi::Discovery& found, Findings& findings) {
  const auto on_bus = std::ranges::count_if(host.nics, &topology::PciDevice::is_efa);
  if (on_bus == 0 || !ofi::ProviderFilter(environment("FI_PROVIDER")).allows("efa")) return;
  bool all_usable = true;
  std::vector<std::string> withheld;
  for (const topology::PciDevice& nic : host.nics) {
    if (!nic.is_efa() || std::ranges::count(found.nics, nic.address, &ofi::Nic::pci_address) > 0)
      continue;
    all_usable = false;
    if (nic.rdma_names.empty()) {
      findings.fail("EFA driver", "no driver has the EFA NIC at " + nic.address,
                    "load the efa module, and see why in dmesg");
    } else if (has_device_file(nic)) {
      findings.fail("EFA driver", "Weft cannot use " + nic.rdma_names.front(),
                    "check that NIC in dmesg, and that `fi_info -l` lists efa");
    } else {
      withheld.push_back(nic.rdma_names.front());
    }
  }
  if (!withheld.empty()) {
    findings.warn("EFA driver", formatted("/dev/infiniband lacks {}", joined(withheld, ", ")),
                  "none if this container is meant to have only the other NICs");
  }
  if (!all_usable) return;
  std::string version = "the kernel's own";
  std::ifstream("/sys/module/efa/version") >> version;
  findings.ok("EFA driver", formatted("{}, with all {} NICs usable", version, on_bus));
}

ofi::Discovery discover(const topology::Host& host, const Settings& settings,
                        Findings& findings) try {
  ofi::Discovery found = ofi::discover(settings);
  check_efa_driver(host, found, findings);
  return found;
} catch (const SetupError& error) {
  if (error.cause().find("offers no provider") != std::string_view::npos)
    check_efa_driver(host, {}, findings);
  throw;
}

void check_devices(const Plans& plans, const Settings& settings, Findings& findings) {
  const ofi::Nic& nic = plans.front().rails.front();
  findings.ok("devices",
              formatted("{}, on provider {}; the first has {} and {} Mbit/s, with the {} protocol",
                        plans.size(), nic.provider, topology::describe_rails(plans.front()),
                        plans.front().facts.speed, nic.mode.tagged ? "tagged" : "RDMA"));
  if (settings.protocol == Protocol::tagged && (nic.over_ip || nic.mode.native_writes)) {
    const bool own = !setting_text("WEFT_PROTOCOL").empty();
    findings.warn("devices",
                  formatted("{} gives up striping, failover and GIN, which these NICs have with "
                            "the RDMA protocol",
                            own ? "WEFT_PROTOCOL=tagged" : "OFI_NCCL_PROTOCOL=SENDRECV"),
                  "unset it");
  }
  const std::string obstacle = ofi::obstacle_to_recovery(nic, settings);
  if (!obstacle.empty() && settings.failover && !nic.mode.tagged) {
    findings.warn("devices", formatted("a failed NIC will end the job: {}", obstacle),
                  "use libfabric 2.4 or later, on the efa-direct fabric");
  }
}

void check_nic_count(const topology::Host& host, Findings& findings) {
  const int whole = topology::instance_of(host.product).nics,
            missing = topology::missing_nics(host);
  if (missing == 0) return;
  findings.warn(
      "devices",
      formatted("this {} has {} of its {} EFA NICs", host.product, whole - missing, whole),
      "launch it with an EFA interface on every network card; if it was, look for the "
      "lost NICs in dmesg");
}

void check_gpu(const topology::Host& host, const ofi::Nic& nic, const Settings& settings,
               Findings& findings) {
  const auto driver = gpu::find_accelerator();
  if (!driver && std::ranges::all_of(host.gpus, &topology::PciDevice::hidden))
    return findings.ok("GPU driver", "there is no GPU");
  if (!driver) {
    return findings.fail("GPU driver", driver.error(),
                         "install NVIDIA's driver, or give it to this container; with no GPU asked "
                         "for, pass --no-gpu");
  }
  findings.ok("GPU driver", (*driver)->describe());
  const ofi::GpuAccess gpu(nic, settings.dma_buf);
  if (!gpu.reaches(nic) && topology::instance_of(host.product).lacks_gpu_direct)
    return findings.ok("GPUDirect", formatted("a {} has none", host.product));
  if (!gpu.reaches(nic) && nic.mode.native_reads) {
    return findings.fail("GPUDirect", gpu.describe(nic), ofi::kGetGpuDirect);
  }
  if (!gpu.reaches(nic))
    return findings.warn(
        "GPUDirect", gpu.describe(nic),
        "use EFA on p4d or later, with neither FI_PROVIDER=tcp nor FI_EFA_USE_DEVICE_RDMA=0");
  if (gpu.takes_dma_buf(nic) || !settings.dma_buf) {
    findings.ok("GPUDirect", gpu.describe(nic));
  } else {
    findings.warn("GPUDirect", gpu.describe(nic),
                  "supply what is missing, or see that efa_nv_peermem is loaded");
  }
  if (nic.mode.tagged || settings.rma == Tristate::no) return;
  if (const auto gdrcopy = gpu::GdrCopy::open(); !gdrcopy) {
    findings.warn("RMA and GIN", gdrcopy.error(),
                  "install GDRCopy for symmetric memory and the device API, or set WEFT_RMA=no");
  }
}

void check_huge_pages(const ofi::Nic& nic, Findings& findings) {
  if (!nic.efa() || ofi::libfabric_switch("FI_EFA_USE_HUGE_PAGE") != true)
    return findings.ok("huge pages", "Weft needs none");
  std::ifstream meminfo("/proc/meminfo");
  std::uint64_t available = 0;
  for (std::string word; meminfo >> word;) {
    if (word == "HugePages_Free:") meminfo >> available;
  }
  findings.warn("huge pages",
                formatted("FI_EFA_USE_HUGE_PAGE is on, with {} free, and a forked child dies "
                          "without as many as its parent holds",
                          available),
                "unset it");
}

void check_topology(const Plans& plans, Findings& findings) {
  const std::string file = environment("NCCL_TOPO_FILE"), far = topology::distance_warning(plans);
  if (!file.empty() && !std::ifstream(file)) {
    findings.fail("topology", formatted("NCCL_TOPO_FILE={} cannot be read", file),
                  "unset it: Weft writes one where NCCL needs it");
  }
  far.empty() ? findings.ok("topology", "every GPU has its nearest NICs")
              : findings.warn("topology", far);
}

std::vector<Rail> rails_of(const Plans& plans, const topology::Host& host) {
  std::vector<Rail> rails;
  for (const topology::DevicePlan& plan : plans) {
    for (const ofi::Nic& nic : plan.rails) {
      if (std::ranges::count(rails, nic.name, &Rail::name) > 0) continue;
      rails.push_back({nic.name, topology::facts_of(nic.name, {&nic, 1}, host).speed, nic.over_ip});
    }
  }
  return rails;
}

}  // namespace

std::vector<Rail> check_host(const Settings& settings, bool with_gpu, Findings& findings) {
  check_libfabric(findings);
  Plans plans;
  std::vector<Rail> rails;
  try {
    const topology::Host& host = topology::survey_host();
    const ofi::Discovery found = discover(host, settings, findings);
    plans = topology::plan_devices(found, host, settings.rails, settings.interfaces);
    rails = rails_of(plans, host);
    const ofi::Nic& nic = plans.front().rails.front();
    check_devices(plans, settings, findings);
    if (const std::string lack = topology::missing_efa_warning(plans, host); !lack.empty())
      findings.fail("devices", lack);
    if (nic.efa()) check_nic_count(host, findings);
    if (with_gpu) check_gpu(host, nic, settings, findings);
    check_huge_pages(nic, findings);
    check_topology(plans, findings);
  } catch (const SetupError& error) {
    findings.fail("devices", error.what());
  }
  check_locked_memory(plans, settings, findings);
  return rails;
}

}  // namespace weft::tool::doctor
