// Reads the user's table and the default table, once each.
#include "tuner/rules_in_force.h"

#include <map>
#include <mutex>

#include "common/error.h"
#include "common/format.h"
#include "common/quantity.h"
#include "common/settings/settings.h"
#include "common/text.h"
#include "topology/instance.h"
#include "tuner/default_tables.h"
#include "tuner/named_tuner.h"

namespace weft::tuner {
namespace {

// Appends the table that is called `source`. `read` gives that table, and is called only the first
// time in a process that it succeeds.
void append(RulesInForce& rules, const std::string& source, const auto& read) {
  // There is one map for each caller, because each passes its own type of `read`. The maps are
  // never destroyed, because NCCL may call the tuner while the process exits.
  static std::mutex mutex;
  static auto& tables = *new std::map<std::string, std::pair<Table, std::string>>;
  const std::scoped_lock lock(mutex);
  if (!tables.contains(source)) {
    const Table table = read();
    tables.try_emplace(source, table, fingerprint(table));
  }
  const auto& [table, hash] = tables.at(source);
  rules.table.insert(rules.table.end(), table.begin(), table.end());
  rules.sources += formatted("{}{} (fingerprint {})", rules.sources.empty() ? "" : ", then ",
                             printable(source), hash);
}

}  // namespace

RulesInForce rules_in_force() {
  RulesInForce rules;
  if (const std::string path = setting_value("WEFT_TUNER_FILE"); !path.empty())
    append(rules, path, [&] { return read_table(path); });
  if (parse_switch(setting_value("WEFT_DEFAULT_TUNING")).value_or(true)) {
    const std::string& type = topology::survey_host().product;
    if (const std::string_view name = topology::instance_of(type).tuning; !name.empty()) {
      append(rules, "default table for " + type,
             [&] { return parse_table(default_table_text(name), name); });
    }
  }
  if (rules.sources.empty() && names_wefts_tuner(environment(kTunerVariable))) {
    throw SetupError(
        Blame::usage, "WEFT_TUNER_FILE is not set, and no default table applies here",
        "set it on every rank to a table from `weft tune`, or unset NCCL_TUNER_PLUGIN");
  }
  return rules;
}

}  // namespace weft::tuner
