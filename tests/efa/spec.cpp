// Parses the options of tests/efa/run, and holds the profile of each emulated instance type.
#include "efa/spec.h"

#include <bit>
#include <optional>
#include <stdexcept>

#include "common/format.h"
#include "common/quantity.h"
#include "common/text.h"

namespace efa {
namespace {

using weft::formatted;

struct Option {
  std::string_view name, value;

  bool is(std::string_view other) const { return weft::iequals(name, other); }

  [[noreturn]] void reject(std::string_view expected) const {
    throw std::invalid_argument(
        formatted("{} is \"{}\"; give {}", name, weft::printable(value), expected));
  }

  std::uint64_t count(std::uint64_t least, std::uint64_t most) const {
    const auto number = weft::parse_count(value);
    if (!number || *number < least || *number > most) {
      reject(formatted("a number from {} to {}", least, most));
    }
    return *number;
  }

  std::uint32_t depth(std::uint32_t most) const {
    const std::uint64_t number = count(1, most);
    if (!std::has_single_bit(number)) reject("a power of two");
    return static_cast<std::uint32_t>(number);
  }

  std::uint64_t size() const {
    const auto bytes = weft::iequals(value, "unlimited") ? kUnlimited : weft::parse_size(value);
    if (!bytes) reject("a size such as 64K, or unlimited");
    return *bytes;
  }

  bool yes() const {
    const auto answer = weft::parse_switch(value);
    if (!answer) reject("yes or no");
    return *answer;
  }

  std::uint64_t indices() const {
    std::uint64_t bits = 0;
    for (const std::string_view range : weft::split(value, ',')) {
      const auto ends = weft::split(range, '-');
      const auto first = weft::parse_count(ends.front()), last = weft::parse_count(ends.back());
      if (ends.size() > 2 || !first || !last || *first > *last || *last >= kMaxNics) {
        reject("indices such as 0,4-7");
      }
      for (std::uint64_t i = *first; i <= *last; ++i) bits |= 1ULL << i;
    }
    return bits;
  }
};

std::vector<Option> pair_up(const Options& words) {
  std::vector<Option> options;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (const std::size_t equals = word.find('='); equals != std::string_view::npos) {
      options.push_back({word.substr(0, equals), weft::trim(word.substr(equals + 1))});
    } else {
      options.push_back({word, ++i < words.size() ? weft::trim(words[i]) : ""});
    }
  }
  return options;
}

Spec profile(const Option& option) {
  const auto is = [&](std::string_view name) { return weft::iequals(option.value, name); };
  Spec spec;
  Hardware& nic = spec.hardware;
  // Each Shape below lists: the instance type, whether it has PCIe switches, the number of groups,
  // the NICs and the GPUs in each group, the NICs on a card, the GPU's device id, the NIC's PCIe
  // lanes and generation, and the GPU's PCIe generation.
  if (is("g5")) {
    nic = {.device_id = 0xefa0, .gigabits = 100};
    spec.shape = {"g5.48xlarge", false, 1, 1, 8, 1, 0x2237, 0, 0, 4};
  } else if (is("p4d")) {
    nic = {.device_id = 0xefa0, .gigabits = 100, .read = true};
    spec.shape = {"p4d.24xlarge", false, 4, 1, 2, 1, 0x20b0, 0, 0, 4};
  } else if (is("p5")) {
    nic = {.device_id = 0xefa1, .gigabits = 100, .read = true, .write = true};
    nic.in_order_128 = nic.confirms_128 = true;
    spec.shape = {"p5.48xlarge", true, 8, 4, 1, 2, 0x2330, 8, 4, 5};
  } else if (is("p5en")) {
    nic = {.device_id = 0xefa2, .gigabits = 200, .read = true, .write = true, .unsolicited = true};
    nic.in_order_128 = nic.repeats = true;
    spec.shape = {"p5en.48xlarge", true, 4, 4, 2, 1, 0x2335, 8, 5, 5};
  } else if (is("p6-b200")) {
    nic = {.device_id = 0xefa3, .gigabits = 400, .read = true, .write = true, .unsolicited = true};
    nic.in_order_128 = nic.confirms_128 = true;
    spec.shape = {"p6-b200.48xlarge", true, 4, 2, 2, 1, 0x2901, 16, 5, 5};
  } else {
    option.reject("g5, p4d, p5, p5en or p6-b200");
  }
  spec.nics = spec.shape.groups * spec.shape.nics_per_group;
  return spec;
}

bool apply_limit(const Option& option, Limits& limits) {
  const auto set = [](std::uint64_t& limit, std::uint64_t value) {
    std::atomic_ref(limit).store(value);
    return true;
  };
  if (option.is("--max-domains")) return set(limits.domains, option.count(0, kMaxDomains));
  if (option.is("--max-queue-pairs")) {
    return set(limits.queue_pairs, option.count(0, kMaxQueuePairs));
  }
  if (option.is("--max-registrations")) {
    return set(limits.registrations, option.count(0, kMaxRegions));
  }
  if (option.is("--memlock")) return set(limits.memlock, option.size());
  if (option.is("--memlock-hard")) return set(limits.memlock_hard, option.size());
  if (option.is("--timeout-ms")) return set(limits.timeout_ms, option.count(0, UINT32_MAX));
  return false;
}

bool apply_capability(const Option& option, Hardware& nic) {
  const std::pair<std::string_view, bool&> switches[] = {{"--read", nic.read},
                                                         {"--write", nic.write},
                                                         {"--unsolicited", nic.unsolicited},
                                                         {"--in-order-128", nic.in_order_128},
                                                         {"--confirms-128", nic.confirms_128},
                                                         {"--repeats", nic.repeats},
                                                         {"--dmabuf", nic.dmabuf},
                                                         {"--direct-path", nic.direct_path},
                                                         {"--fork-safe", nic.fork_safe},
                                                         {"--shuffle", nic.shuffle}};
  for (const auto& [name, value] : switches) {
    if (!option.is(name)) continue;
    value = option.yes();
    return true;
  }
  return false;
}

}  // namespace

Spec parse_spec(const Options& words) {
  const std::vector<Option> options = pair_up(words);
  Option chosen{"--profile", "p5"};
  for (const Option& option : options) {
    if (option.is("--profile")) chosen = option;
  }
  Spec spec = profile(chosen);
  Shape& shape = spec.shape;
  std::optional<Option> gpus;
  for (const Option& option : options) {
    if (option.is("--nics")) {
      spec.nics = static_cast<int>(option.count(1, std::min(kMaxNics, 16 * shape.nics_per_group)));
    } else if (option.is("--gpus")) {
      gpus = option;
    } else if (option.is("--hide-nics")) {
      spec.hardware.hidden_nics = option.indices();
    } else if (option.is("--hide-gpus")) {
      spec.hidden_gpus = option.indices();
    } else if (option.is("--instance")) {
      shape.instance = option.value;
    } else if (option.is("--seed")) {
      spec.hardware.seed = option.count(0, UINT32_MAX);
    } else if (option.is("--send-depth")) {
      spec.hardware.send_depth = option.depth(kMaxSendDepth);
    } else if (option.is("--receive-depth")) {
      spec.hardware.receive_depth = option.depth(kMaxReceiveDepth);
    } else if (!option.is("--profile") && !apply_capability(option, spec.hardware) &&
               !apply_limit(option, spec.limits)) {
      throw std::invalid_argument(
          formatted("there is no option {}; see --help", weft::printable(option.name)));
    }
  }
  shape.groups = (spec.nics + shape.nics_per_group - 1) / shape.nics_per_group;
  spec.gpus = (spec.nics * shape.gpus_per_group + shape.nics_per_group - 1) / shape.nics_per_group;
  if (gpus) spec.gpus = static_cast<int>(gpus->count(0, spec.gpus));
  if (spec.gpus > 64)
    throw std::invalid_argument("that makes over 64 GPUs; give fewer with --gpus");
  return spec;
}

void parse_limits(const Options& words, Limits& limits) {
  for (const Option& option : pair_up(words)) {
    if (apply_limit(option, limits)) continue;
    throw std::invalid_argument(formatted("{} is not a limit of a running machine; see --help",
                                          weft::printable(option.name)));
  }
}

std::string options_help() {
  return R"(The machine:
  --profile NAME         g5, p4d, p5 (the default), p5en or p6-b200
  --nics N               this many NICs, and GPUs in proportion
  --gpus N               fewer GPUs than that
  --hide-nics LIST       such as 0,4-7: on the PCI bus but not usable, as in a container
  --hide-gpus LIST
  --instance NAME        the product name in its firmware
  --send-depth N         the deepest queues that a NIC offers
  --receive-depth N
  --seed N               for all shuffling

Each of these takes yes or no:
  --read, --write        RDMA read; RDMA write
  --unsolicited          a write with immediate data needs no posted receive
  --in-order-128         each aligned 128 bytes of a write land in order
  --confirms-128         the NIC says that they do
  --repeats              bytes of an unfinished write may land twice
  --dmabuf               ibv_reg_dmabuf_mr works
  --direct-path          libfabric 2.3 and later may use the NIC's rings in place of verbs
  --fork-safe            the kernel needs no ibv_fork_init
  --shuffle              operations, pieces of writes and completions are reordered

Limits, which may change while it runs:
  --max-domains N        for each NIC, over all processes
  --max-queue-pairs N
  --max-registrations N
  --memlock SIZE         RLIMIT_MEMLOCK of each process; unlimited by default
  --memlock-hard SIZE    how far setrlimit may raise that
  --timeout-ms N         how long an operation waits for a silent NIC; 500 by default
)";
}

}  // namespace efa
