// Writes the output of `weft why --json`.
#include <nlohmann/json.hpp>

#include "tool/why/why.h"

namespace weft::tool::why {
namespace {

using Json = nlohmann::ordered_json;

Json as_json(const Report& report) {
  const diagnosis::Verdict verdict = report.verdict.value_or(diagnosis::Verdict{
      "none", false, "no rank is stalled, and none is found to be slow", "", {}});
  Json object{{"verdict", verdict.text()},
              {"cause", verdict.cause},
              {"certain", verdict.certain},
              {"suspects", Json::array()},
              {"remedy", verdict.remedy},
              {"evidence", verdict.evidence},
              {"job", report.job.empty() ? Json() : Json(report.job)},
              {"pids", Json::array()}};
  for (const ProcessName& suspect : verdict.suspects) {
    object["suspects"].push_back({{"rank", suspect.rank < 0 ? Json() : Json(suspect.rank)},
                                  {"host", suspect.host.text()},
                                  {"pid", suspect.pid}});
  }
  for (const stats::Process& process : report.processes) object["pids"].push_back(process.pid);
  return object;
}

}  // namespace

std::string to_json(std::span<const Report> reports) {
  Json jobs = Json::array();
  for (const Report& report : reports) jobs.push_back(as_json(report));
  return Json{{"jobs", jobs}}.dump(2) + '\n';
}

}  // namespace weft::tool::why
