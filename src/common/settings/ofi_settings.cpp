// The tables that say what Weft does with each of aws-ofi-nccl's variables.
#include "common/settings/ofi_settings.h"

#include <algorithm>
#include <cstdlib>

#include "common/format.h"
#include "common/limits.h"
#include "common/quantity.h"
#include "common/text.h"

namespace weft {
namespace {

using Value = std::optional<std::string>;

constexpr std::string_view kOfiPrefix = "OFI_NCCL_";

Value protocol(std::string_view text) {
  if (iequals(text, "SENDRECV")) return "tagged";
  return iequals(text, "RDMA") ? Value("rdma") : std::nullopt;
}

Value trace_rows(std::string_view text) {
  if (iequals(text, "PER_COMM")) return "connection";
  return iequals(text, "PER_DEV") ? Value("rail") : std::nullopt;
}

template <bool kSame>
Value switched(std::string_view text) {
  const std::optional<bool> on = parse_switch(text);
  return on ? Value(*on == kSame ? "yes" : "no") : std::nullopt;
}

template <std::uint64_t kLeast, std::uint64_t kMost>
Value size_within(std::string_view text) {
  const std::optional<std::uint64_t> size = text == "-1" ? 0 : parse_size(text);
  return size ? Value(format_size(std::clamp(*size, kLeast, kMost))) : std::nullopt;
}

Value default_tuning(std::string_view text) {
  if (iequals(text, "Internal")) return "no";
  return iequals(text, "Region") ? Value("yes") : std::nullopt;
}

Value no_if_counted(std::string_view text) {
  return parse_count(text) ? Value("no") : std::nullopt;
}

Value unchanged(std::string_view text) { return std::string(text); }

Value all_but(std::string_view text) { return formatted("^={}", text); }

// An OFI_NCCL_ variable that has an equivalent among Weft's settings.
struct Mapped {
  std::string_view name;
  const char* setting;
  Value (*translate)(std::string_view);
  const char* how;
};

constexpr Mapped kMapped[] = {
    {"PROTOCOL", "WEFT_PROTOCOL", protocol, "RDMA is rdma, and SENDRECV is tagged"},
    {"DISABLE_DMABUF", "WEFT_DMABUF", switched<false>, "1 is no, and 0 is yes"},
    {"EAGER_MAX_SIZE", "WEFT_EAGER_MAX", size_within<0, kMaxEager>, "a size, cut to 8064; -1 is 0"},
    {"MIN_STRIPE_SIZE", "WEFT_STRIPE_MIN", size_within<kLine, kMaxMessage>,
     "a size, from 128 to 1G"},
    {"ABORT_ON_ERROR", "WEFT_EXIT_ON_ERROR", switched<true>, "1 is yes, and 0 is no"},
    {"NVTX_TRACE_DIMENSION", "WEFT_TRACE_ROWS", trace_rows,
     "PER_DEV is rail, and PER_COMM is connection"},
    {"EXCLUDE_TCP_IF", "NCCL_SOCKET_IFNAME", all_but, "all but those interfaces, for Weft alone"},
    {"FORCE_PRODUCT_NAME", "WEFT_INSTANCE_TYPE", unchanged, "the same name"},
    {"FORCE_NUM_RAILS", "WEFT_DEFAULT_TUNING", no_if_counted,
     "any number is no, since it marks a job of mixed instance types. Two ends use the rails that "
     "both have"},
    {"TUNER_TYPE", "WEFT_DEFAULT_TUNING", default_tuning, "Internal is no, and Region is yes"},
};

// OFI_NCCL_ variables that have no effect in Weft, with the reason to tell the user.
struct Ignored {
  const char* names;  // The names without their prefix, separated by commas.
  const char* why;
};

constexpr Ignored kIgnored[] = {
    {"NIC_DUP_CONNS, SKIP_NICS_WITHOUT_ACCEL_AT_SAME_PCI_LEVEL",
     "WEFT_RAILS chooses, groups and repeats NICs"},
    {"USE_IPV6_TCP", "Weft uses IPv6 where there is no IPv4, or with NCCL_SOCKET_FAMILY=AF_INET6"},
    {"GDR_FLUSH_DISABLE, CUDA_FLUSH_ENABLE",
     "Weft flushes whenever NCCL asks, and only then. It does so through the NIC, or through CUDA "
     "if that NIC has failed"},
    {"DISABLE_NATIVE_RDMA_CHECK", "WEFT_PROTOCOL=rdma takes emulated writes too"},
    {"DISABLE_GDR_REQUIRED_CHECK", "without GPUDirect Weft warns, and goes on"},
    {"MR_CACHE_DISABLE", "Weft keeps no registration after its last use, so none goes stale"},
    {"MR_KEY_SIZE", "Weft takes the provider's keys"},
    {"CQ_SIZE, CQ_READ_COUNT, GIN_CQ_PROCESS_MAX_ITER",
     "Weft sizes, reads and guards its completion queues by itself"},
    {"RDMA_MIN_POSTED_EAGER_BUFFERS, RDMA_MAX_POSTED_EAGER_BUFFERS, "
     "RDMA_MIN_POSTED_CONTROL_BUFFERS, "
     "RDMA_MAX_POSTED_CONTROL_BUFFERS, RDMA_MIN_POSTED_BOUNCE_BUFFERS, "
     "RDMA_MAX_POSTED_BOUNCE_BUFFERS, CM_NUM_RX_BUFFERS",
     "Weft keeps 256 buffers posted on each rail, and lends senders credit for them"},
    {"SCHED_MAX_SMALL_RR_SIZE, ROUND_ROBIN_THRESHOLD, RR_CTRL_MSG",
     "small messages and control packets always take turns on the rails"},
    {"USE_LOW_LATENCY_TC", "control packets always ask for the low-latency class"},
    {"ENDPOINT_PER_COMM, DOMAIN_PER_THREAD",
     "WEFT_WORKERS says how many sets of endpoints there are"},
    {"EARLY_COMPLETION", "Weft waits for every receive, which failover needs"},
    {"DISABLE_CLOSE_MESSAGE",
     "Weft always tells the peer of a close, and a close never waits for an answer"},
    {"PROGRESS_MODEL", "Weft always drives progress itself"},
    {"ERRORCHECK_MUTEX", "Weft has no such mutexes"},
    {"PLATFORM, NET_LATENCY", "Weft goes by the instance type, which `weft topo` shows"},
    {"TOPO_FILE_WRITE_ENABLE, TOPO_FILE_TEMPLATE",
     "Weft gives NCCL a topology whenever it needs one, unless NCCL_TOPO_FILE is set"},
    {"TUNER_NUM_CHANNELS, TUNER_NET_LATENCY, TUNER_NET_COMP_OVERHEAD",
     "Weft's tuner follows tables, and has no cost model that these could adjust"},
    {"GIN_TYPE, GIN_GDAKI, GDAKI_EFA_HW_COUNTER, GIN_STRONG_SIGNAL",
     "Weft has GIN in proxy mode only, and all its signals are strong"},
};

std::string typed(const Mapped& row) {
  return setting_text(formatted("{}{}", kOfiPrefix, row.name).c_str());
}

// Returns the first variable that gives `setting` a value, or null if none does.
const Mapped* source_of(std::string_view setting) {
  const auto* row = std::ranges::find_if(kMapped, [&](const Mapped& one) {
    return one.setting == setting && !typed(one).empty() && one.translate(typed(one));
  });
  return row == std::end(kMapped) ? nullptr : row;
}

OfiNote note_on(std::string_view variable) {
  const std::string_view name = variable.substr(kOfiPrefix.size());
  const auto ignored = [&](std::string_view why) {
    return OfiNote{false, formatted("{} has no effect: {}", printable(variable), why)};
  };
  if (const auto* row = std::ranges::find(kMapped, name, &Mapped::name); row != std::end(kMapped)) {
    const std::string text = typed(*row);
    if (!setting_text(row->setting).empty())
      return ignored(formatted("{} is set, and wins", row->setting));
    const Value value = row->translate(text);
    const std::string shown = printable(text.substr(0, 200));
    if (!value) return ignored(formatted("\"{}\" is not understood ({})", shown, row->how));
    if (const Mapped* source = source_of(row->setting); source != row)
      return ignored(formatted("{}{} is set, and wins", kOfiPrefix, source->name));
    return {true,
            formatted("takes {}={} as {}={}", variable, shown, row->setting, printable(*value))};
  }
  for (const Ignored& row : kIgnored) {
    if (std::ranges::count(split(row.names, ','), name) > 0) return ignored(row.why);
  }
  return ignored("Weft knows of no such setting in aws-ofi-nccl 1.21 or earlier");
}

}  // namespace

Value inherited_value(std::string_view setting) {
  const Mapped* row = source_of(setting);
  return row ? row->translate(typed(*row)) : std::nullopt;
}

std::vector<OfiNote> describe_ofi_settings() {
  std::vector<OfiNote> notes;
  for (const std::string& name : variables_starting(kOfiPrefix)) {
    if (!setting_text(name.c_str()).empty()) notes.push_back(note_on(name));
  }
  return notes;
}

const char* network_name() {
  for (const char* alias : {"Libfabric", "AWS Libfabric", "OFI"}) {
    if (const char* asked = std::getenv("NCCL_NET"); asked && iequals(asked, alias)) return alias;
  }
  return "Weft";
}

std::string ofi_settings_reference() {
  std::string page = "| `OFI_NCCL_` | In Weft |\n|---|---|\n";
  for (const Mapped& row : kMapped)
    page += formatted("| `{}` | `{}`: {} |\n", row.name, row.setting, row.how);
  for (const Ignored& row : kIgnored)
    page += formatted("| `{}` | No effect: {} |\n", joined(split(row.names, ','), "`, `"), row.why);
  return page;
}

}  // namespace weft
