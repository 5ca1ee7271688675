// Usage: rig PLUGIN SCENARIO [NAME=VALUE...]
// Runs one scenario through a net plugin in virtual time, and prints its figures as NAME=VALUE. The
// program works only under tests/model/run. docs/internals/test-rigs.md describes it.
#include <unistd.h>

#include <cstdio>

#include "model/scenarios.h"
#include "model/threads.h"
#include "model/verbs.h"

namespace model {
namespace {

Figures run_scenario(Net& net, const Scenario& scenario) {
  switch (scenario.kind) {
    case Scenario::Kind::ring:
      return time_ring(net, scenario);
    case Scenario::Kind::tree:
      return time_tree(net, scenario);
    case Scenario::Kind::all_to_all:
      return time_all_to_all(net, scenario);
    case Scenario::Kind::late:
      return time_late_receiver(net, scenario);
    case Scenario::Kind::cost:
      return count_one_connection(net, scenario);
    case Scenario::Kind::many:
      return count_many_connections(net, scenario);
    case Scenario::Kind::idle:
      return count_idle_pass(net, scenario);
  }
  return {};
}

}  // namespace
}  // namespace model

int main(int argc, char** argv) try {
  using namespace model;
  if (argc < 3) fail("give a plugin and a scenario");
  const Scenario scenario = parse_options({argv + 2, argv + argc});
  clock::attach(argv[1]);
  start_emulator();
  threads::take_charge();
  Net net(argv[1], scenario.ranks);
  for (const auto& [name, value] : run_scenario(net, scenario)) {
    std::fputs(weft::formatted("{}={:.3f} ", name, value).c_str(), stdout);
  }
  std::puts("");
  std::fflush(stdout);
  _exit(0);  // The plugin's exit handlers must not run, because it still has requests open.
} catch (const std::exception& error) {
  model::fail("{}", error.what());
}
