// Follows this process's stalls, knows which verdict belongs to the present one, and decides when
// that is logged.
#pragma once

#include "diagnosis/verdict.h"

namespace weft::diagnosis {

class StallReporter {
 public:
  // A stall is logged once it has lasted for `stall_warning`, or never if that is zero.
  explicit StallReporter(std::chrono::seconds stall_warning) : stall_warning_(stall_warning) {}

  void observe(const Observation& own, Time now);
  // Takes the findings of a round. They explain the present stall if it began before `asked_at`.
  void conclude(const Findings& findings, Time asked_at);

  // Since when the process has waited for a peer or, if it waits for none, has done nothing.
  Time held_since() const { return held_since_; }
  const std::optional<Verdict>& verdict() const { return verdict_; }
  // Gives the warning that is due now, or an empty string.
  std::string line_to_log(Time now);

 private:
  const std::chrono::seconds stall_warning_;
  ProcessName self_;
  FixedText<64> job_;
  bool waits_ = false;
  Time held_since_{};
  Time estimate_{};  // What the latest observation made of `held_since_`.
  std::optional<Verdict> verdict_;

  std::vector<std::string> logged_;  // The verdicts that have been logged for the present stall.
  bool counted_ = false;             // True if the present stall is included in `stalls_`.
  unsigned stalls_ = 0;              // How many stalls have lasted long enough for a warning.
  Duration longest_{};               // The longest of those that have ended.
};

}  // namespace weft::diagnosis
