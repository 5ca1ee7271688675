// Two workers on simulated time, and what they log.
#pragma once

#include "common/log.h"
#include "sim/two_workers.h"

namespace weft::sim {

class Watched : public TwoWorkers {
 protected:
  explicit Watched(const Build& build = {.rails = 2, .patience = {30s, 10s}, .backstop = true})
      : TwoWorkers(build, build) {
    warnings.clear();
    remarks.clear();
    set_log_sink([](Severity severity, const char* text, const std::source_location&) {
      (severity == Severity::warning ? warnings : remarks).emplace_back(text);
    });
  }
  ~Watched() override { set_log_sink(nullptr); }

  // Only these run, as their backstops would.
  void pass(Duration time, std::initializer_list<Node*> running) {
    for (const Time end = network.now() + time; network.now() < end; network.skip(pace)) {
      network.step();
      for (Node* node : running) {
        node->engine.sweep();
        node->engine.tick();
      }
    }
  }
  void pass(Duration time) { pass(time, {&*a, &b}); }

  static inline std::vector<std::string> warnings, remarks;
  Duration pace = 10ms;  // Of the network's steps.
};

}  // namespace weft::sim
