// The table of settings, from which they are parsed, printed and documented.
#include "common/settings/settings.h"

#include <algorithm>
#include <array>
#include <span>
#include <variant>

#include "common/error.h"
#include "common/format.h"
#include "common/quantity.h"
#include "common/settings/ofi_settings.h"
#include "common/text.h"

namespace weft {
namespace {

struct Unit {
  const char* noun;
  std::optional<std::uint64_t> (*parse)(std::string_view);
  std::string (*format)(std::uint64_t);
};

std::string format_count(std::uint64_t value) { return std::to_string(value); }

constexpr Unit kBytes{"bytes", parse_size, format_size};
constexpr Unit kCount{"a whole number", parse_count, format_count};
constexpr Unit kSeconds{"seconds", parse_seconds, format_count};
constexpr Unit kMilliseconds{"milliseconds", parse_milliseconds, format_count};

// `Field` is a std::optional for a number whose default follows the load.
template <class Field = std::uint32_t>
struct Number {
  Field Settings::* field;
  Unit unit;
  std::uint32_t least, most;  // The range of values that the user may type.
  // The range that the engine supports. An accepted value outside this range is clamped to it.
  std::uint32_t least_used = least, most_used = most;

  bool assign(Settings& settings, std::string_view text) const {
    const std::optional<std::uint64_t> value = unit.parse(text);
    if (!value || *value < least || *value > most) return false;
    settings.*field = std::clamp(static_cast<std::uint32_t>(*value), least_used, most_used);
    return true;
  }
  // A default that is below the allowed range stands for one that depends on the device.
  std::string show(const Settings& settings) const {
    const std::optional<std::uint32_t> value = settings.*field;
    if (!value) return "by load";
    return *value < std::min(least, least_used) ? "automatic" : unit.format(*value);
  }
  std::string allowed() const {
    return formatted("{}, from {} to {}", unit.noun, unit.format(least), unit.format(most));
  }
};

struct Switch {
  bool Settings::* field;

  bool assign(Settings& settings, std::string_view text) const {
    const std::optional<bool> value = parse_switch(text);
    if (value) settings.*field = *value;
    return value.has_value();
  }
  std::string show(const Settings& settings) const { return settings.*field ? "yes" : "no"; }
  std::string allowed() const { return "yes or no"; }
};

template <class Enum, std::size_t Count = 3>
struct Choice {
  Enum Settings::* field;
  std::array<std::string_view, Count> names;  // The name of each enumerator, indexed by its value.

  bool assign(Settings& settings, std::string_view text) const {
    std::string spelt(text);
    std::ranges::replace(spelt, '_', '-');
    const auto name = std::ranges::find_if(names, [&](auto one) { return iequals(one, spelt); });
    if (name != names.end()) settings.*field = static_cast<Enum>(name - names.begin());
    return name != names.end();
  }
  std::string show(const Settings& settings) const {
    return std::string(names[static_cast<std::size_t>(settings.*field)]);
  }
  std::string allowed() const {
    return formatted("{} or {}", joined(std::span(names).first(Count - 1), ", "), names.back());
  }
};

struct SwitchOrAuto {
  Tristate Settings::* field;

  bool assign(Settings& settings, std::string_view text) const {
    const std::optional<bool> value = parse_switch(text);
    if (value) settings.*field = *value ? Tristate::yes : Tristate::no;
    return value || iequals(text, "auto");
  }
  std::string show(const Settings& settings) const {
    return std::array{"auto", "yes", "no"}[static_cast<std::size_t>(settings.*field)];
  }
  std::string allowed() const { return "auto, yes or no"; }
};

struct Groups {
  RailGroups Settings::* field;

  bool assign(Settings& settings, std::string_view text) const {
    RailGroups groups;
    for (const std::string_view group : split(text, ';')) {
      std::vector<std::string> names;
      for (const std::string_view name : split(group, ',')) {
        if (name.find_first_of(" \t") != std::string_view::npos) return false;
        if (!name.empty()) names.emplace_back(name);
      }
      if (names.size() > kMaxRails) return false;
      if (!names.empty()) groups.push_back(std::move(names));
    }
    if (groups.empty() || groups.size() > kMaxDevices) return false;
    settings.*field = std::move(groups);
    return true;
  }
  std::string show(const Settings& settings) const {
    std::vector<std::string> groups;
    for (const auto& names : settings.*field) {
      groups.push_back(joined(names, ","));
    }
    return groups.empty() ? "automatic" : joined(groups, ";");
  }
  std::string allowed() const {
    return formatted("names as in a,b;c,d, with 1 to {} rails in each of up to {} devices",
                     kMaxRails, kMaxDevices);
  }
};

struct Folder {
  std::string Settings::* field;

  bool assign(Settings& settings, std::string_view text) const {
    settings.*field = iequals(text, kNoFolder) ? kNoFolder : text;
    return true;
  }
  std::string show(const Settings& settings) const {
    return (settings.*field).empty() ? "TMPDIR, or /tmp" : settings.*field;
  }
  std::string allowed() const { return formatted("a folder, or {}", kNoFolder); }
};

struct Text {
  std::string Settings::* field;
  const char *noun, *if_unset;

  bool assign(Settings& settings, std::string_view text) const {
    settings.*field = text;
    return true;
  }
  std::string show(const Settings& settings) const {
    return (settings.*field).empty() ? if_unset : settings.*field;
  }
  std::string allowed() const { return noun; }
};

struct Setting {
  const char* name;
  std::variant<Number<>, Number<std::optional<std::uint32_t>>, Switch, SwitchOrAuto, Text,
               Choice<Protocol>, Choice<Fabric>, Choice<TraceRows, 2>, Groups, Folder>
      kind;
  const char* meaning;

  bool assign(Settings& settings, std::string_view text) const {
    return std::visit([&](const auto& k) { return k.assign(settings, text); }, kind);
  }
  std::string show(const Settings& settings) const {
    return std::visit([&](const auto& k) { return k.show(settings); }, kind);
  }
  std::string allowed() const {
    return std::visit([](const auto& k) { return k.allowed(); }, kind);
  }
};

constexpr std::string_view kPrefix = "WEFT_";

constexpr const char* kStrict = "WEFT_STRICT";

constexpr Setting kSettings[] = {
    {"WEFT_RAILS", Groups{&Settings::rails},
     "Groups libfabric domains (interfaces, on TCP) into devices. Commas separate rails and "
     "semicolons devices. Rail i talks to the peer's rail i, and a name may repeat. Overrides "
     "NCCL_SOCKET_IFNAME. By default each interface is a device with one rail, or with four on "
     "EC2, and EFA's NICs are grouped beside their GPUs."},
    {"WEFT_PROTOCOL", Choice<Protocol>{&Settings::protocol, {"auto", "rdma", "tagged"}},
     "How data travels: in remote writes, or in tagged messages. By default, in writes wherever "
     "the NIC has them. All ranks must agree."},
    {"WEFT_FABRIC", Choice<Fabric>{&Settings::fabric, {"auto", "efa-direct", "efa"}},
     "Which of libfabric's two fabrics drives EFA. By default efa-direct, wherever it is offered. "
     "All ranks must agree."},
    {"WEFT_DMABUF", Switch{&Settings::dma_buf},
     "Lets Weft register GPU memory by dma-buf, where the driver and libfabric support that. "
     "Without dma-buf, registering GPU memory needs the kernel's peer-memory support."},
    {"WEFT_EAGER_MAX", Number<>{&Settings::eager_max, kBytes, 0, kMaxPacket, 0, kMaxEager},
     "The largest message that may be sent before its receive is posted. 0 turns eager sends "
     "off. A packet of 8K holds a header too, so anything above 8064 counts as 8064."},
    {"WEFT_STRIPE_MIN",
     Number<std::optional<std::uint32_t>>{&Settings::stripe_min, kBytes, 0, kMaxMessage, kLine},
     "A message is cut across rails only into stripes of at least this average size. Anything "
     "below 128 counts as 128. By default the size is 16K on EFA while the worker has under 128K a "
     "rail in flight, and otherwise 128K."},
    {"WEFT_STANDING_GRANTS", Switch{&Settings::standing_grants},
     "On EFA, lets LL and LL128 messages be written before their receives are posted, and small LL "
     "sends finish at once. Weft does so only under the releases of NCCL that it knows, from 2.24 "
     "to 2.30.7."},
    {"WEFT_ALL_TO_ALL_LL", Switch{&Settings::all_to_all_ll},
     "Makes NCCL use LL for small sends and receives, as in an all-to-all, so that they get "
     "standing grants. That takes about 13 MiB of GPU memory at each end of each connection, and "
     "turns NCCL's registration of user buffers off. All ranks must agree."},
    {"WEFT_WORKERS", Number<>{&Settings::workers, kCount, 1, kMaxWorkers},
     "The most workers (sets of endpoints) that a device opens. RMA and GIN may open as many "
     "again. Communicators are given the workers in turn. Communicators on one worker share its "
     "lock, and without failover an abort in one can fail another's transfers."},
    {"WEFT_CONNECT_TIMEOUT", Number<>{&Settings::connect_timeout, kSeconds, 1, 86400},
     "How long connect waits for a peer that does not answer."},
    {"WEFT_PEER_TIMEOUT", Number<>{&Settings::peer_timeout, kSeconds, 0, 86400},
     "How long a transfer waits for a peer that has stopped answering. A peer that is only late "
     "still answers. 0 waits for ever, as when a rank is to be held in a debugger."},
    {"WEFT_STALL_WARNING", Number<>{&Settings::stall_warning, kSeconds, 0, 86400},
     "How long a connection may wait without progress before a warning names the rank that the job "
     "waits for, and why. 0 turns that off."},
    {"WEFT_FAILOVER", Switch{&Settings::failover},
     "When a rail fails, finishes its transfers on the other rails, and uses the rail again once "
     "it recovers. Failover needs the RDMA protocol, on TCP or on efa-direct with libfabric 2.4, "
     "or 2.3 on p5en and p6."},
    {"WEFT_RAIL_TIMEOUT", Number<>{&Settings::rail_timeout, kMilliseconds, 10, 10'000},
     "How long a rail may stay silent, while another answers, before its transfers move to the "
     "others. The default is 1000 on EFA and for the rails that Weft puts on one interface on EC2, "
     "and otherwise 100."},
    {"WEFT_EVENTS_DIR", Folder{&Settings::events_dir},
     "Where a process writes its last 512 events when a connection fails. The warning names the "
     "file, unless it could not be written. TMPDIR and /tmp keep a user's newest 100 files of each "
     "host, and any other folder keeps all."},
    {kStrict, Switch{&Settings::strict},
     "Ends the process, with status 1, if Weft cannot start, so that NCCL cannot go on over "
     "another network. To rule out Weft's own TCP too, set FI_PROVIDER=efa."},
    {"WEFT_EXIT_ON_ERROR", SwitchOrAuto{&Settings::exit_on_error},
     "Whether a failed connection ends the process, with status 1. By default the process ends "
     "only where NCCL 2.18 to 2.27 would hang, after a further WEFT_PEER_TIMEOUT. With yes, it "
     "ends at once."},
    {"WEFT_BACKSTOP", Switch{&Settings::backstop},
     "Runs the thread that answers peers while NCCL is not calling. Without it, a connect or a "
     "failover may wait until NCCL next calls Weft, peers cannot tell that this process has "
     "died, and it takes no part in verdicts."},
    {"WEFT_RMA", SwitchOrAuto{&Settings::rma},
     "Whether to offer NCCL one-sided operations (RMA and GIN). By default they are offered unless "
     "this host has a GPU that they cannot reach. With yes, they are offered even then, for host "
     "memory."},
    {"WEFT_TUNER_FILE", Text{&Settings::tuner_file, "a file", "none"},
     "A table of rules for the tuner, which come before those of the default table. All ranks must "
     "have the same rules."},
    {"WEFT_DEFAULT_TUNING", Switch{&Settings::default_tuning},
     "Whether the tuner follows the default table of the instance type, if there is one. Turn it "
     "off for a job that mixes instance types. All ranks must agree."},
    {"WEFT_TUNING_CHECK", Switch{&Settings::tuning_check},
     "Whether connect fails between ranks that are tuned differently. Turn it off, at either end, "
     "only if such ranks just send, receive or broadcast to each other."},
    {"WEFT_INSTANCE_TYPE",
     Text{&Settings::instance_type, "a name such as p5.48xlarge", "automatic"},
     "The EC2 instance type, for a sandbox that hides the machine's DMI product name. Weft trusts "
     "it, also for whether the NICs keep the order that LL128 needs."},
    {"WEFT_TRACE_ROWS", Choice<TraceRows, 2>{&Settings::trace_rows, {"rail", "connection"}},
     "Whether Nsight Systems shows a row for each rail and each peer, or a row for each "
     "connection. This setting needs a build configured --with-nvtx."},
};

}  // namespace

std::string setting_value(const char* name) {
  const std::string typed = setting_text(name);
  return typed.empty() ? inherited_value(name).value_or("") : typed;
}

Settings read_settings() {
  Settings settings;
  std::vector<std::string> causes;
  std::vector<std::string> remedies;
  for (const Setting& setting : kSettings) {
    const std::string text = setting_value(setting.name);
    if (text.empty() || setting.assign(settings, text)) continue;
    causes.push_back(
        formatted("{}=\"{}\" is not allowed", setting.name, printable(text.substr(0, 200))));
    remedies.push_back(formatted("set {} to {}", setting.name, setting.allowed()));
  }
  settings.interfaces = setting_value("NCCL_SOCKET_IFNAME");
  if (settings.events_dir.empty()) settings.events_dir = environment("TMPDIR");
  if (settings.events_dir.empty()) settings.events_dir = "/tmp";
  if (causes.empty()) return settings;
  throw SetupError(Blame::usage, joined(causes, "; "), joined(remedies, "; "));
}

bool strict_is_asked_for() {
  const std::string text = setting_text(kStrict);
  return !text.empty() && parse_switch(text).value_or(true);
}

std::vector<std::string> misspelt_settings() {
  std::vector<std::string> warnings;
  for (const std::string& name : variables_starting(kPrefix)) {
    const Setting& nearest = *std::ranges::min_element(
        kSettings, {}, [&](const Setting& setting) { return edit_distance(name, setting.name); });
    if (name == nearest.name) continue;
    warnings.push_back(formatted("{} is not a setting and has no effect. Did you mean {}?",
                                 printable(name), nearest.name));
  }
  return warnings;
}

std::string describe_settings() {
  const Settings settings = read_settings();
  std::string text;
  for (const Setting& setting : kSettings) {
    text += formatted("{:<22}{:<12} {:<9}{}\n", setting.name, printable(setting.show(settings)),
                      setting_value(setting.name).empty() ? "default" : "set", setting.allowed());
  }
  for (const std::string& warning : misspelt_settings()) text += "Warning: " + warning + "\n";
  for (const OfiNote& note : describe_ofi_settings())
    text += (note.has_effect ? "Weft " : "Warning: ") + note.text + "\n";
  return text;
}

std::string settings_reference() {
  std::string page =
      "# Settings\n\n"
      "<!-- Written by `weft settings --markdown`. Edit src/common/settings/settings.cpp instead. "
      "-->\n\n"
      "Settings are environment variables, read when NCCL initialises the plugin. `weft settings`\n"
      "prints the values in force. Case, surrounding spaces and quotes do not matter in a value,\n"
      "except that interfaces and paths keep their case. An empty value means the default. Sizes "
      "take\n"
      "`K`, `M` and `G`, as powers of 1,024. A bad value fails initialisation; a misspelt name "
      "gets\n"
      "a warning.\n\n"
      "| Name | Default | Allowed | Meaning |\n|---|---|---|---|\n";
  for (const Setting& setting : kSettings) {
    page += formatted("| `{}` | {} | {} | {} |\n", setting.name, setting.show(Settings{}),
                      setting.allowed(), setting.meaning);
  }
  return page +
         "\n[Running](running.md) says how `FI_PROVIDER` and `NCCL_SOCKET_IFNAME` choose "
         "devices, and\n[Migrating](migrating.md) what becomes of `OFI_NCCL_` variables.\n";
}

}  // namespace weft
