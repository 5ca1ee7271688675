// The check of `weft doctor` that all nodes have the same settings, tuning and software.
#pragma once

#include <map>
#include <string>

#include "tool/doctor/transfers.h"

namespace weft::tool::doctor {

// What one node has of each thing that is compared, by the thing's name.
using NodeFacts = std::map<std::string, std::string>;

// Collects this node's facts. `tuning` is the result of check_tuner. Call it before the plugin
// starts, because the plugin and the doctor's own tests then set variables.
NodeFacts collect_facts(const std::string& tuning, bool with_gpu);

// Gives rank 0 a finding for each thing that differs between nodes. Every rank must call it.
void check_differences(Cluster& cluster, const NodeFacts& ours, Findings& shared);

}  // namespace weft::tool::doctor
