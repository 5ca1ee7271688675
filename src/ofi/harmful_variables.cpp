// Lists the harmful values of libfabric's variables, and unsets or refuses them.
#include "ofi/harmful_variables.h"

#include <bit>
#include <climits>
#include <cstdlib>
#include <string>
#include <vector>

#include "common/environment.h"
#include "common/error.h"
#include "common/format.h"
#include "common/log.h"
#include "common/text.h"
#include "ofi/startup.h"

namespace weft::ofi {
namespace {

// Reads a number as libfabric does, so that "64K" is 64 and "many" is 0.
long number_in(const char* name) { return std::strtol(environment(name).c_str(), nullptr, 0); }

// Each of these predicates says whether the variable `name`, which is set, has a harmful value.
bool has_any_value(const char* /*name*/) { return true; }
bool is_empty(const char* name) { return environment(name).empty(); }
bool is_on(const char* name) { return libfabric_switch(name) == true; }
bool is_off(const char* name) { return libfabric_switch(name) == false; }
template <long Least, long Most = INT_MAX>
bool is_outside(const char* name) {
  return number_in(name) < Least || number_in(name) > Most;
}
// The efa fabric posts all the packets of one batch or none, so its queues must hold a whole batch.
// The limits on credits and on sizes below keep a batch within 128 packets. A depth of zero or less
// leaves the default.
bool is_shallow_queue(const char* name) { return number_in(name) > 0 && number_in(name) < 256; }
bool is_bad_window(const char* name) {
  return is_outside<1024, 1 << 20>(name) ||
         !std::has_single_bit(static_cast<unsigned long>(number_in(name)));
}
bool conflicts_with_fork_safety(const char* name) {
  return is_on(name) && (is_on("FI_EFA_FORK_SAFE") || std::getenv("RDMAV_FORK_SAFE") ||
                         std::getenv("IBV_FORK_SAFE"));
}
bool names_failing_hook(const char* name) {
  const std::string hooks = environment(name);
  return hooks.find("debug") != std::string::npos || hooks.find("hmem") != std::string::npos;
}

struct VariableRule {
  // The part of libfabric that goes wrong. Nothing for a value that makes libfabric abort as it
  // starts, because that value has done no harm if libfabric is already running.
  std::optional<FabricPart> part;
  const char* name;  // For TCP, this is what follows FI_TCP_ or FI_NET_.
  bool (*is_harmful)(const char* name);
  const char* harm;
};

constexpr const char* kAborts = "makes libfabric abort";
constexpr const char* kStallsBelow256 = "can stall the efa fabric if it is below 256";
constexpr const char* kStallsAbove1M = "can stall the efa fabric unless it is from 0 to 1048576";
constexpr const char* kHoldsBuffers = "lets early packets use up the efa fabric's receive buffers";
constexpr const char* kTcpQueue =
    "keeps the TCP provider from opening unless it is from 1 to 65536";

constexpr VariableRule kVariableRules[] = {
    {{}, "FI_EFA_MTU_SIZE", has_any_value, kAborts},
    {{}, "FI_EFA_TX_IOV_LIMIT", has_any_value, kAborts},
    {{}, "FI_EFA_RX_IOV_LIMIT", has_any_value, kAborts},
    {{}, "FI_EFA_IFACE", is_empty, kAborts},
    {{},
     "FI_EFA_USE_HUGE_PAGE",
     conflicts_with_fork_safety,
     "can make libfabric abort while FI_EFA_FORK_SAFE, RDMAV_FORK_SAFE or IBV_FORK_SAFE is set"},
    {FabricPart::efa_direct, "FI_EFA_TRACK_MR", is_on,
     "makes efa-direct complete the wrong operations"},
    {FabricPart::efa_fabric, "FI_EFA_TX_MIN_CREDITS", is_outside<1, 128>,
     "makes libfabric abort, or can stall it, unless it is from 1 to 128"},
    {FabricPart::efa_fabric, "FI_EFA_TX_SIZE", is_shallow_queue, kStallsBelow256},
    {FabricPart::efa_fabric, "FI_EFA_TX_QUEUE_SIZE", is_shallow_queue, kStallsBelow256},
    {FabricPart::efa_fabric, "FI_EFA_INTER_MAX_MEDIUM_MESSAGE_SIZE", is_outside<0, 1 << 20>,
     kStallsAbove1M},
    {FabricPart::efa_fabric, "FI_EFA_RUNT_SIZE", is_outside<0, 1 << 20>, kStallsAbove1M},
    {FabricPart::efa_fabric, "FI_EFA_INTER_READ_SEGMENT_SIZE", is_outside<1>,
     "stalls the efa fabric's reads unless it is from 1 to 2147483647"},
    {FabricPart::efa_fabric, "FI_EFA_RECVWIN_SIZE", is_bad_window,
     "can crash the efa fabric unless it is a power of two from 1024 to 1048576"},
    {FabricPart::efa_fabric, "FI_EFA_CQ_SIZE", is_outside<0, 32768>,
     "can ask for a longer queue than the NIC has unless it is from 0 to 32768"},
    {FabricPart::efa_fabric, "FI_EFA_RX_COPY_UNEXP", is_off, kHoldsBuffers},
    {FabricPart::efa_fabric, "FI_EFA_RX_COPY_OOO", is_off, kHoldsBuffers},
    {FabricPart::efa_fabric, "FI_EFA_IMPLICIT_AV_SIZE", is_outside<0, 0>,
     "makes the efa fabric drop the packets of new peers beyond that number"},
    {FabricPart::tcp, "TX_SIZE", is_outside<1, 65536>, kTcpQueue},
    {FabricPart::tcp, "RX_SIZE", is_outside<1, 65536>, kTcpQueue},
    {FabricPart::tcp, "MAX_SAVED", is_outside<64>,
     "can let an early message block those behind it if it is below 64"},
    {FabricPart::tcp, "IO_URING", is_on,
     "keeps the TCP provider from opening unless it has io_uring"},
    {FabricPart::tcp, "FIREWALL_ADDR", is_on, "keeps peers from connecting to this host"},
    {FabricPart::tcp, "PROV_NAME", has_any_value, "hides the TCP provider under another name"},
    {FabricPart::all, "FI_HOOK", names_failing_hook,
     "names a hook under which Weft's endpoints do not open"},
};

struct HarmfulSetting {
  std::string name;
  const VariableRule& rule;

  std::string describe() const {
    return formatted("{}=\"{}\", which {}", name, printable(environment(name.c_str())), rule.harm);
  }
};

std::vector<HarmfulSetting> harmful_settings() {
  std::vector<HarmfulSetting> found;
  for (const VariableRule& rule : kVariableRules) {
    const auto check = [&](const char* prefix) {
      const std::string name = formatted("{}{}", prefix, rule.name);
      if (std::getenv(name.c_str()) && rule.is_harmful(name.c_str())) found.push_back({name, rule});
    };
    check(rule.part == FabricPart::tcp ? "FI_TCP_" : "");
    if (rule.part == FabricPart::tcp) check("FI_NET_");
  }
  return found;
}

}  // namespace

void unset_harmful_variables() {
  for (const HarmfulSetting& setting : harmful_settings()) {
    log(Severity::warning, formatted("ignores {}. Remedy: unset it", setting.describe()));
    unset_environment(setting.name.c_str());
  }
}

void refuse_harmful_variables(FabricPart used) {
  for (const HarmfulSetting& setting : harmful_settings()) {
    if (setting.rule.part != used && setting.rule.part != FabricPart::all) continue;
    throw SetupError(Blame::usage,
                     formatted("the application has started libfabric with {}", setting.describe()),
                     "unset it");
  }
}

}  // namespace weft::ofi
