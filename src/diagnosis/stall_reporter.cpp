// The rules for when a stall begins and ends, and for how often it is logged.
#include "diagnosis/stall_reporter.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "common/format.h"

namespace weft::diagnosis {

void StallReporter::observe(const Observation& own, Time now) {
  self_ = own.self;
  job_ = own.job;
  const Duration held = std::max(own.longest_wait(), own.quiet);
  waits_ = own.longest_wait() >= kSettled;
  // Waits are counted coarsely, so the estimate of a stall's start drifts while the stall goes on.
  const bool goes_on = held >= kSettled && now - held < estimate_ + kSettled;
  estimate_ = now - held;
  if (goes_on) return;
  if (std::exchange(counted_, false)) longest_ = std::max(longest_, estimate_ - held_since_);
  held_since_ = estimate_;
  verdict_.reset();
  logged_.clear();
}

void StallReporter::conclude(const Findings& findings, Time asked_at) {
  // The cause of an ending is known at once, before the stall that it brings has been noticed.
  const bool explains = held_since_ <= asked_at + kSettled;
  const bool is_stall = !findings.empty() && findings.all().front().kind != Finding::Kind::late;
  verdict_ = explains && is_stall ? judge(findings) : std::nullopt;
}

std::string StallReporter::line_to_log(Time now) {
  constexpr std::size_t kMostLinesForOneStall = 3;
  const Duration held = now - held_since_;
  if (!verdict_ || stall_warning_.count() == 0 || held < stall_warning_) return {};
  if (!waits_ && verdict_->suspects.empty()) return {};
  stalls_ += !std::exchange(counted_, true);
  // A rank that is late at every step must not flood the log, but a hang must always be in it.
  if (!std::has_single_bit(stalls_) && held < 2 * longest_) return {};
  const std::string text = verdict_->text();
  if (logged_.size() == kMostLinesForOneStall || std::ranges::count(logged_, text) > 0) return {};
  logged_.push_back(text);
  const std::string job = job_.text();
  return formatted(
      "{}{} has {} {} s{}: {}. Remedy: {}", self_.text(), job.empty() ? "" : " of job " + job,
      waits_ ? "waited" : "moved nothing for", held / std::chrono::seconds(1),
      stalls_ > 1 ? formatted(" ({} such stalls so far)", stalls_) : "", text, verdict_->remedy);
}

}  // namespace weft::diagnosis
