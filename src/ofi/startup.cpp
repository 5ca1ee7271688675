// Parses FI_PROVIDER, and sets the variables that libfabric must see when it starts.
#include "ofi/startup.h"

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>

#include <algorithm>
#include <cstdlib>

#include "common/environment.h"
#include "common/format.h"
#include "common/quantity.h"
#include "common/text.h"
#include "gpu/unversioned_names.h"
#include "ofi/harmful_variables.h"
#include "topology/host.h"

namespace weft::ofi {

ProviderFilter::ProviderFilter(std::string_view text) : excluding_(text.starts_with('^')) {
  for (const std::string_view name : split(text.substr(excluding_ ? 1 : 0), ',')) {
    // "tcp;ofi_rxm" is taken as plain TCP, because the rxm layer crashes when a target closes in
    // the middle of a write.
    const std::string_view core = excluding_ ? name : split(name, ';').front();
    if (iequals(core, "tcp") || iequals(core, "net")) {
      listed_.insert(listed_.end(), {"tcp", "net"});
    } else if (!core.empty()) {
      listed_.emplace_back(core);
    }
  }
}

bool ProviderFilter::lists(std::string_view provider) const {
  return std::ranges::any_of(listed_, [&](const auto& name) { return iequals(name, provider); });
}

bool ProviderFilter::allows(std::string_view provider) const {
  return listed_.empty() || lists(provider) != excluding_;
}

std::string ProviderFilter::for_libfabric() const {
  return listed_.empty() ? "" : formatted("{}{}", excluding_ ? "^" : "", joined(listed_, ","));
}

std::optional<bool> libfabric_switch(const char* name) {
  const char* text = std::getenv(name);
  if (!text || trim(text) != text || iequals(text, "y") || iequals(text, "n")) return {};
  return parse_switch(text);
}

StartupEnvironment::StartupEnvironment(const ProviderFilter& filter, bool dma_buf) {
  if (!dma_buf) set_default("FI_HMEM_CUDA_USE_DMABUF", "0");
  // libfabric defines its parameters when it starts, so FI_ENOENT means that it has not started
  // yet.
  char* ignored = nullptr;
  if (fi_param_get_str(nullptr, "provider", &ignored) == -FI_ENOENT) prepare(filter);
  // Unless FI_EFA_USE_DEVICE_RDMA is off, it can make the provider abort the process as an endpoint
  // opens. The variable is therefore unset during discovery, and check_device_rdma_variable checks
  // it afterwards against the NIC that was found.
  if (libfabric_switch(kDeviceRdmaVariable) != false) set(kDeviceRdmaVariable, "");
}

void StartupEnvironment::prepare_efa() {
  // Weft turns the efa provider's huge pages off unless the user has chosen otherwise, because a
  // forked child dies unless there are as many free huge pages as its parent holds. On a kernel
  // that is not fork-safe, fork also aborts unless FI_EFA_FORK_SAFE is set, and that variable rules
  // huge pages out.
  set_default("FI_EFA_USE_HUGE_PAGE", "0");
  if (libfabric_switch("FI_EFA_USE_HUGE_PAGE") != true) set_default("FI_EFA_FORK_SAFE", "1");
}

void StartupEnvironment::prepare(const ProviderFilter& filter) {
  if (std::getenv("FI_PROVIDER")) set("FI_PROVIDER", filter.for_libfabric());
  unset_harmful_variables();
  prepare_efa();
  if (filter.allows("efa") &&
      std::ranges::any_of(topology::survey_host().nics, &topology::PciDevice::is_efa)) {
    gpu::supply_unversioned_names();
  }
  set_default("FI_NET_IFACE", environment("FI_TCP_IFACE"));
  // With a staging buffer, the TCP provider completes a send whose data is still in user space.
  // NCCL may then stop calling Weft, and the peer would have to wait for our backstop thread.
  set_default("FI_NET_STAGING_SBUF_SIZE", "0");
  set_default("FI_TCP_STAGING_SBUF_SIZE", "0");
}

StartupEnvironment::~StartupEnvironment() {
  for (const auto& [name, value] : saved_) {
    if (value) {
      set_environment(name, *value);
    } else {
      unset_environment(name);
    }
  }
}

void StartupEnvironment::set(const char* name, const std::string& value) {
  const char* before = std::getenv(name);
  saved_.emplace_back(name, before ? std::optional<std::string>(before) : std::nullopt);
  if (value.empty()) {
    unset_environment(name);
  } else {
    set_environment(name, value);
  }
}

void StartupEnvironment::set_default(const char* name, const std::string& value) {
  if (!value.empty() && !std::getenv(name)) set(name, value);
}

}  // namespace weft::ofi
