// Writes the output of `weft drill --json`.
#include <nlohmann/json.hpp>

#include "tool/drill/drill.h"

namespace weft::tool::drill {
namespace {

using Json = nlohmann::ordered_json;

Json as_json(double number) { return number; }
Json as_json(Seconds time) { return time.count(); }
Json as_json(const Pause& pause) {
  return {{"at_least", pause.at_least.count()}, {"at_most", pause.at_most.count()}};
}

Json as_json(Verdict verdict) {
  return verdict == Verdict::carried_on         ? "carried_on"
         : verdict == Verdict::did_not_carry_on ? "did_not_carry_on"
         : verdict == Verdict::could_not_tell   ? "could_not_tell"
                                                : "refused";
}

template <class T>
Json as_json(const std::optional<T>& value) {
  return value ? as_json(*value) : Json();
}

template <class T>
Json as_json(const Phases<T>& values) {
  return {{"before", as_json(values[0])},
          {"during", as_json(values[1])},
          {"after", as_json(values[2])}};
}

}  // namespace

std::string to_json(const Report& report) {
  Json rails = Json::array(), devices = Json::array();
  for (const RailTraffic& rail : report.rails) {
    rails.push_back({{"rail", rail.rail},
                     {"name", rail.nic},
                     {"silenced", rail.silenced},
                     {"bytes_per_s", as_json(rail.bytes_per_second)}});
  }
  for (const Outcome& outcome : report.outcomes) {
    devices.push_back({{"pid", outcome.pid},
                       {"name", outcome.device},
                       {"rail", outcome.rail},
                       {"nic_shared", outcome.nic_shared},
                       {"verdict", as_json(outcome.verdict)},
                       {"reason", outcome.reason},
                       {"longest_pause_s", as_json(outcome.longest_pause)},
                       {"given_up_after_s", as_json(outcome.given_up_after)},
                       {"back_after_s", as_json(outcome.back_after)}});
  }
  const Json document{{"verdict", as_json(report.verdict)},
                      {"reason", report.reason},
                      {"silence_s", report.duration.count()},
                      {"bytes_per_s", as_json(report.total_bytes_per_second)},
                      {"rails", rails},
                      {"devices", devices}};
  return document.dump(2) + '\n';
}

}  // namespace weft::tool::drill
