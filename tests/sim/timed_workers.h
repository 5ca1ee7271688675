// A test fixture that lets simulated time pass for two workers, and collects what they log.
#pragma once

#include "common/log.h"
#include "sim/two_workers.h"

namespace weft::sim {

class TimedWorkers : public TwoWorkers {
 protected:
  explicit TimedWorkers(const NodeConfig& config = {.rails = 2,
                                                    .timeouts = {30s, 10s},
                                                    .backstop = true},
                        const Conditions& conditions = {})
      : TwoWorkers(config, config, conditions) {
    warnings.clear();
    other_lines.clear();
    set_log_sink([](Severity severity, const char* text, const std::source_location&) {
      (severity == Severity::warning ? warnings : other_lines).emplace_back(text);
    });
  }
  ~TimedWorkers() override { set_log_sink(nullptr); }

  // Lets `time` pass on the simulated clock. Only the workers in `running` run progress passes and
  // timers, as their backstops would, so the others look paused or dead.
  void pass(Duration time, std::initializer_list<Node*> running) {
    for (const Time end = network.now() + time; network.now() < end; network.skip(step_time)) {
      network.step();
      for (Node* node : running) {
        node->engine.progress();
        node->engine.run_timers();
      }
    }
  }
  void pass(Duration time) { pass(time, {&*a, &b}); }

  static inline std::vector<std::string> warnings, other_lines;
  Duration step_time = 10ms;  // How much time passes with each of the network's steps.
};

}  // namespace weft::sim
