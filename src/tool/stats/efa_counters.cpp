// Reads an EFA NIC's hardware counters from sysfs.
#include "tool/stats/efa_counters.h"

#include <fstream>
#include <thread>

#include "common/blocked_signals.h"
#include "common/format.h"
#include "common/quantity.h"
#include "common/text.h"

namespace weft::tool::stats {

std::optional<std::string> efa_nic_of(std::string_view rail_name) {
  // libfabric's efa provider names a domain after its NIC, with this suffix. The rail's name comes
  // from another process and goes into a path, so it must not lead to another folder.
  constexpr std::string_view kSuffix = "-rdm";
  if (!rail_name.ends_with(kSuffix) || rail_name.starts_with('.') ||
      rail_name.find('/') != std::string_view::npos)
    return {};
  rail_name.remove_suffix(kSuffix.size());
  return std::string(rail_name);
}

std::future<EfaReading> start_reading_efa(const std::string& nic) {
  // SYSFS_PATH names a folder to read in place of /sys, as it does for the plugin and libibverbs.
  const std::string sysfs = environment("SYSFS_PATH");
  // The traffic counters belong to the NIC's one port. The hw_counters folder of the device itself
  // counts admin commands.
  std::packaged_task<EfaReading()> task(
      [folder = formatted("{}/class/infiniband/{}/ports/1/hw_counters/",
                          sysfs.empty() ? "/sys" : sysfs, nic)] {
        EfaReading reading;
        for (std::size_t i = 0; i < kEfaCounters.size(); ++i) {
          std::string line;
          std::getline(std::ifstream(folder + kEfaCounters[i].name), line);
          reading.values[i] = parse_count(line);
        }
        return reading;
      });
  std::future<EfaReading> result = task.get_future();
  const BlockedSignals blocked;
  std::thread(std::move(task)).detach();
  return result;
}

}  // namespace weft::tool::stats
