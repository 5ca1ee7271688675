// Starts the plugin: reads the settings, plans and opens the devices, and logs what was chosen.
#include "plugin/runtime.h"

#include <algorithm>

#include "common/environment.h"
#include "common/format.h"
#include "common/log.h"
#include "common/settings/ofi_settings.h"
#include "common/text.h"
#include "diagnosis/communicators.h"
#include "ofi/recovery.h"
#include "ofi/transport.h"
#include "plugin/all_to_all_option.h"
#include "plugin/nccl_settings.h"
#include "plugin/own_profiler.h"
#include "plugin/standing_grants.h"
#include "topology/instance.h"
#include "tracing_impl/tracer.h"

namespace weft::plugin {
namespace {

Settings start_with_settings() {
  for (const std::string& warning : misspelt_settings()) log(Severity::warning, warning);
  if (static bool told = false; !std::exchange(told, true)) {
    for (const OfiNote& note : describe_ofi_settings())
      log(note.has_effect ? Severity::startup : Severity::warning, note.text);
  }
  Settings settings = read_settings();
  trace::Selected::start(settings.trace_rows == TraceRows::rail ? trace::RowGrouping::rail
                                                                : trace::RowGrouping::connection);
  return settings;
}

const ofi::Nic& best_nic(const std::vector<topology::DevicePlan>& plans) {
  const auto efa = std::ranges::find_if(plans, [](auto& plan) { return plan.rails.front().efa(); });
  return (efa == plans.end() ? plans.front() : *efa).rails.front();
}

void avoid_faulty_nvls() {
  constexpr const char* kVariable = "NCCL_NVLS_ENABLE";
  if (!NcclRelease::current().has_faulty_nvls_on_efa || nccl_setting(kVariable)) return;
  set_environment(kVariable, "0");
  log(Severity::startup, formatted("set {}=0, because NVLS needs NCCL 2.18.5 on EFA", kVariable));
}

std::string describe_failover(const topology::DevicePlan& plan, const Settings& settings) {
  const std::string obstacle = ofi::obstacle_to_recovery(plan.rails.front(), settings);
  if (!obstacle.empty()) return formatted("failover off ({})", obstacle);
  if (plan.standby) return formatted("failover on (standby {})", plan.standby->name);
  if (plan.rails.size() == 1) return "failover off (one rail)";
  return topology::distinct_nics(plan.rails).size() > 1
             ? "failover on"
             : "failover on (for a lost rail, but not for a lost NIC)";
}

std::string describe(const topology::DevicePlan& plan, const Settings& settings,
                     const ofi::GpuAccess& gpu) {
  const ofi::Nic& nic = plan.rails.front();
  const char* fabric = !nic.efa() ? "" : nic.mode.direct ? ", fabric efa-direct" : ", fabric efa";
  return formatted("{}, provider {} of libfabric {}{}, {} protocol, {}, {} Mbit/s, {}, {}",
                   plan.facts.name, nic.provider, ofi::library_version(), fabric,
                   nic.mode.tagged ? "tagged" : "RDMA", topology::describe_rails(plan),
                   plan.facts.speed, gpu.describe(nic), describe_failover(plan, settings));
}

}  // namespace

Runtime::Runtime()
    : settings_(start_with_settings()),
      host_(topology::survey_host()),
      plans_(topology::plan_devices(ofi::discover(settings_), host_, settings_.rails,
                                    settings_.interfaces)),
      gpu_(best_nic(plans_), settings_.dma_buf),
      backstop_(settings_.backstop) {
  for (const topology::DevicePlan& plan : plans_) {
    numbered_.push_back({plan.facts, open_device(plan), {static_cast<int>(numbered_.size())}});
  }
  for (std::size_t index = 0; index < plans_.size(); ++index) {
    log(Severity::startup, formatted("{} device {}: {}", PACKAGE_VERSION, index,
                                     describe(plans_[index], settings_, gpu_)));
  }
  if (const ofi::Nic& nic = plans_.front().rails.front(); !ofi::tested(nic)) {
    log(Severity::warning,
        formatted("has not been tested on the provider {}. Remedy: check your results, or set "
                  "FI_PROVIDER=tcp",
                  nic.provider));
  }
  if (const std::string warning = topology::missing_efa_warning(plans_, host_); !warning.empty())
    log(Severity::warning, warning);
  publisher_.emplace(stats::Publisher::Source{
      .identity = [this] { return identity_.now(); },
      .take_snapshot = [this] { return snapshot(); },
      .begin_drill = [this](const stats::DrillRequest& request) { begin_drill(request); },
      .ask_why = [this](std::uint64_t request) { inquirer_.ask(request); }});
}

stats::Snapshot Runtime::snapshot() {
  const std::scoped_lock lock(mutex_);
  stats::Snapshot snapshot{identity_.now(), diagnosis::Communicators::own().list()};
  snapshot.answer = inquirer_.answer();
  const Time deadline = std::chrono::steady_clock::now() + stats::kLongestWaitForLocks;
  for (std::size_t index = 0; index < devices_.size(); ++index)
    snapshot.devices.push_back(drills_.snapshot(index, deadline));
  snapshot.taken_at = std::chrono::steady_clock::now();
  return snapshot;
}

void Runtime::begin_drill(const stats::DrillRequest& request) {
  const std::scoped_lock lock(mutex_);
  drills_.begin(request);
}

Device& Runtime::open_device(const topology::DevicePlan& plan) {
  return devices_.emplace_back(plan, settings_, gpu_, backstop_, inquirer_);
}

RankChoices Runtime::admit_communicator(std::uint64_t id) {
  if (id != 0 || !identity_.job().empty())
    log(Severity::startup, "runs in " + identity_.describe(id));
  if (trace::on()) {
    trace::mark(trace::Init{{.self = std::string_view(identity_.name().text()),
                             .job = std::string_view(identity_.job()),
                             .communicator = id}});
  }
  const std::scoped_lock lock(mutex_);
  const ofi::Nic& nic = best_nic(plans_);
  const bool keeps_order = topology::instance_of(host_.product).exempt_from_ordering_flag;
  const bool first = !hints_;
  if (first && settings_.all_to_all_ll)
    all_to_all_ll_ = apply_all_to_all_option(suits_ll(nic, keeps_order));
  FlagProtocols protocols = settle_flag_protocols(nic, keeps_order);
  protocols.all_to_all_ll = all_to_all_ll_;
  std::string_view obstacle = obstacle_to_standing_grants(settings_);
  const auto has_mailboxes = [&](const topology::DevicePlan& plan) {
    return ofi::has_mailboxes(nic, plan.rails.size() + (plan.standby ? 1 : 0));
  };
  if (std::ranges::none_of(plans_, has_mailboxes)) {
    obstacle = ofi::has_mailboxes(nic, 1) ? "they need a device with at most four rails"
                                          : "they need libfabric's efa-direct fabric, and failover";
  }
  if (first) offer_own_profiler();
  if (first && nic.efa()) avoid_faulty_nvls();
  const Tuning tuning = settings_.tuning_check ? find_tuning() : Tuning{};
  if (first) hints_.emplace(host_, plans_);
  if (first && nic.efa() && !nic.mode.tagged) {
    log(Severity::startup, obstacle.empty()
                               ? std::string("may use standing grants")
                               : formatted("uses no standing grants, because {}", obstacle));
  }
  return {protocols, tuning};
}

const SignalAccess& Runtime::signals() {
  const std::scoped_lock lock(mutex_);
  return signals_ ? *signals_ : signals_.emplace(best_nic(plans_), gpu_, settings_.rma);
}

int Runtime::device_count() const {
  const std::scoped_lock lock(mutex_);
  return static_cast<int>(numbered_.size());
}

const NumberedDevice& Runtime::numbered_device(int index) const {
  const std::scoped_lock lock(mutex_);
  if (index >= 0 && std::cmp_less(index, numbered_.size())) return numbered_[index];
  throw SetupError(Blame::caller, formatted("there is no device {}", index),
                   formatted("use a number below {}", numbered_.size()));
}

int Runtime::fuse(std::span<const int> members) {
  const std::scoped_lock lock(mutex_);
  topology::DevicePlan plan = fuse_devices(plans_, members, host_);
  Device& device = members.size() == 1 ? numbered_[members.front()].device : open_device(plan);
  const auto index = static_cast<int>(numbered_.size());
  log(Severity::startup, formatted("fused device {}: {}", index, describe(plan, settings_, gpu_)));
  numbered_.push_back({plan.facts, device, {members.begin(), members.end()}});
  plans_.push_back(std::move(plan));
  return index;
}

}  // namespace weft::plugin
