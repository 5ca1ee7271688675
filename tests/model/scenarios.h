// The scenarios that the rig runs. docs/performance.md describes each.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "model/net.h"
#include "model/options.h"

namespace model {

// A scenario's results, by name.
using Figures = std::vector<std::pair<std::string_view, double>>;

// collectives.cpp has the scenarios that give a modelled time.
Figures time_ring(Net& net, const Scenario& scenario);
Figures time_tree(Net& net, const Scenario& scenario);
Figures time_all_to_all(Net& net, const Scenario& scenario);
Figures time_late_receiver(Net& net, const Scenario& scenario);

// costs.cpp has the scenarios that count instructions.
Figures count_one_connection(Net& net, const Scenario& scenario);
Figures count_many_connections(Net& net, const Scenario& scenario);
Figures count_idle_pass(Net& net, const Scenario& scenario);

}  // namespace model
