// Writes the results of `weft bench --json`, as one document at the end of the run.
#include <nlohmann/json.hpp>

#include "tool/bench/report.h"

namespace weft::bench {
namespace {

using Json = nlohmann::json;

Json as_json(const CollectiveRow::Result& result) {
  return {{"time_us", result.seconds * 1e6},
          {"algbw_gb_per_s", result.algorithm_gb_per_s},
          {"busbw_gb_per_s", result.bus_gb_per_s},
          {"wrong", result.wrong}};
}

Json as_json(const CollectiveRow& row) {
  return {{"bytes", row.bytes},
          {"count", row.count},
          {"out_of_place", as_json(row.out_of_place)},
          {"in_place", as_json(row.in_place)}};
}

Json as_json(const PairRow& row) {
  return {{"bytes", row.bytes},
          {"messages", row.messages},
          {"time_us", row.microseconds_each()},
          {"messages_per_s", row.per_second()},
          {"gb_per_s", row.gb_per_s()},
          {"wrong", row.wrong}};
}

Json as_json(const ConnectRow& row) {
  return {{"connections", row.connections},
          {"time_ms", row.seconds * 1e3},
          {"resident_kib", row.resident_kib()},
          {"kib_per_pair", row.kib_per_pair()},
          {"wrong", row.wrong}};
}

class JsonReport final : public Report {
 public:
  using Report::Report;

 private:
  std::string head_text() const override { return {}; }
  std::string row_text(const Row& /*row*/) const override { return {}; }
  std::string foot_text() const override;
};

std::string JsonReport::foot_text() const {
  Json document{{"mode", name_of(options_.mode)},
                {"ranks", ranks_},
                {"floor", options_.bare_libfabric},
                {"memory", name_of(options_.memory)},
                {"transport",
                 {{"name", transport_.name},
                  {"library", transport_.library},
                  {"device", transport_.device},
                  {"abi", transport_.abi ? Json(*transport_.abi) : Json()}}},
                {"iterations", options_.iterations},
                {"warmup", options_.warmup},
                {"depth", options_.depth},
                {"connections", options_.connections},
                {"idle", options_.idle},
                {"group", options_.group},
                {"wrong", wrong()}};
  for (const Row& row : rows_) {
    document["results"].push_back(std::visit([](const auto& r) { return as_json(r); }, row));
  }
  if (is_collective(options_.mode)) document["mean_busbw_gb_per_s"] = mean_bus_gb_per_s();
  if (options_.soak_seconds) {
    document.erase("iterations");
    document.erase("warmup");
    document["checked_operations"] = checked_operations_;
  }
  // Invalid UTF-8 is replaced rather than refused, because the plugin's path can hold any bytes.
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace

std::unique_ptr<Report> make_json_report(const Options& options, int rank, int ranks) {
  return std::make_unique<JsonReport>(options, rank, ranks);
}

}  // namespace weft::bench
