// Parses the rig's command line.
#include "model/options.h"

#include <charconv>
#include <map>
#include <string_view>

#include "common/quantity.h"
#include "common/text.h"
#include "model/failure.h"

namespace model {
namespace {

template <class Value>
using Names = std::map<std::string_view, Value>;

const Names<Scenario::Kind> kKinds{
    {"ring", Scenario::Kind::ring}, {"tree", Scenario::Kind::tree},
    {"late", Scenario::Kind::late}, {"all-to-all", Scenario::Kind::all_to_all},
    {"cost", Scenario::Kind::cost}, {"many", Scenario::Kind::many},
    {"idle", Scenario::Kind::idle}};

const Names<Protocol> kProtocolNames{{"LL", kLL}, {"LL128", kLL128}, {"Simple", kSimple}};

struct Count {
  std::size_t Scenario::* field;
  std::size_t least, most;
};
const Names<Count> kCounts{{"bytes", {&Scenario::bytes, 8, 2 << 20}},
                           {"ranks", {&Scenario::ranks, 2, 32}},
                           {"channels", {&Scenario::channels, 1, 64}},
                           {"rounds", {&Scenario::rounds, 1, 1000}},
                           {"group", {&Scenario::group, 1, 8}},
                           {"batch", {&Scenario::batch, 1, 8}},
                           {"connections", {&Scenario::connections, 1, 32768}},
                           {"gap", {&Scenario::gap, 0, 10'000}},
                           {"delay", {&Scenario::delay, 0, 10'000}},
                           {"iterations", {&Scenario::iterations, 1, 10'000}}};

const Names<double Parameters::*> kParameterNames{{"hop", &Parameters::hop},
                                                  {"jitter", &Parameters::jitter},
                                                  {"fetch", &Parameters::fetch},
                                                  {"operation", &Parameters::operation},
                                                  {"bandwidth", &Parameters::bandwidth},
                                                  {"forwarding", &Parameters::forwarding},
                                                  {"acknowledgement", &Parameters::acknowledgement},
                                                  {"loopback", &Parameters::loopback},
                                                  {"queueing", &Parameters::queueing},
                                                  {"instruction", &Parameters::instruction},
                                                  {"locked", &Parameters::locked},
                                                  {"fence", &Parameters::fence},
                                                  {"doorbell", &Parameters::doorbell},
                                                  {"miss", &Parameters::miss},
                                                  {"clock-read", &Parameters::clock_read},
                                                  {"yield", &Parameters::yield},
                                                  {"visit", &Parameters::visit},
                                                  {"flag-check", &Parameters::flag_check},
                                                  {"ll-step", &Parameters::ll_step},
                                                  {"simple-step", &Parameters::simple_step},
                                                  {"block-bandwidth", &Parameters::block_bandwidth},
                                                  {"gpu-read", &Parameters::gpu_read},
                                                  {"gpu-write", &Parameters::gpu_write},
                                                  {"seed", &Parameters::seed}};

template <class Value>
const Value* find_name(const Names<Value>& names, std::string_view wanted) {
  for (const auto& [name, value] : names) {
    if (weft::iequals(name, wanted)) return &value;
  }
  return nullptr;
}

std::string list_of(const auto& names) {
  std::vector<std::string_view> keys;
  keys.reserve(names.size());
  for (const auto& entry : names) keys.push_back(entry.first);
  return weft::joined(keys, ", ");
}

template <class Value>
Value choose(const Names<Value>& names, const char* what, std::string_view wanted) {
  if (const Value* value = find_name(names, wanted)) return *value;
  fail("there is no {} \"{}\"; give one of {}", what, wanted, list_of(names));
}

void set_option(Scenario& scenario, std::string_view name, std::string_view text) {
  if (weft::iequals(name, "protocol")) {
    scenario.protocols.clear();
    for (const std::string_view one : weft::split(text, '+')) {
      scenario.protocols.push_back(choose(kProtocolNames, "protocol", one));
    }
  } else if (const Count* count = find_name(kCounts, name)) {
    const auto value = weft::parse_size(text);
    if (!value || *value < count->least || *value > count->most) {
      fail("{} is \"{}\"; give a number from {} to {}", name, text, count->least, count->most);
    }
    scenario.*count->field = *value;
  } else if (const auto* field = find_name(kParameterNames, name)) {
    double value = -1;
    const char* end = std::from_chars(text.begin(), text.end(), value).ptr;
    if (end != text.end() || !(value >= 0 && value <= 1e9)) {
      fail("{} is \"{}\"; give a number from 0 to 1e9, with no unit", name, text);
    }
    parameters.** field = value;
  } else {
    fail("there is no option \"{}\"; give protocol, {}, {}", name, list_of(kCounts),
         list_of(kParameterNames));
  }
}

}  // namespace

Scenario parse_options(std::span<char* const> words) {
  Scenario scenario{.kind = choose(kKinds, "scenario", words.front())};
  for (const char* word : words.subspan(1)) {
    const auto parts = weft::split(word, '=');
    if (parts.size() != 2) fail("\"{}\" is not of the form NAME=VALUE", word);
    set_option(scenario, parts[0], parts[1]);
  }
  // Without `yield`, time would stand still for a proxy that is waiting.
  if (parameters.bandwidth == 0 || parameters.block_bandwidth == 0 || parameters.yield == 0) {
    fail("bandwidth, block-bandwidth and yield must be more than 0");
  }
  return scenario;
}

}  // namespace model
