// Finds the pairs of algorithm and protocol that, when a run is forced to use them, beat NCCL's own
// choice by more than the noise.
#include "tool/tune/study.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "common/error.h"
#include "common/format.h"

namespace weft::tool::tune {
namespace {

using Runs = std::vector<const Run*>;

// The mean of the logarithms of some runs' times, and its uncertainty. Logarithms are used because
// the noise in a time is proportional to the time.
struct Estimate {
  double mean, variance_of_mean, degrees_of_freedom;
};

// Estimates the time at one size with Yuen's trimmed mean, which ignores the fastest fifth and the
// slowest fifth of the runs, because other jobs on a shared cluster disturb some runs. Returns
// nothing if fewer than kMinRepeats runs measured the size.
std::optional<Estimate> estimate(const Runs& runs, std::uint64_t bytes) {
  std::vector<double> values;
  for (const Run* run : runs) {
    const auto time = run->microseconds.find(bytes);
    if (time != run->microseconds.end()) values.push_back(std::log(time->second));
  }
  if (values.size() < kMinRepeats) return {};
  std::ranges::sort(values);
  const auto cut = std::ssize(values) / 5;
  const auto kept = static_cast<double>(std::ssize(values) - 2 * cut);
  const double mean = std::accumulate(values.begin() + cut, values.end() - cut, 0.0) / kept;

  const double low = values[cut], high = values[values.size() - 1 - cut];
  for (double& value : values) value = std::clamp(value, low, high);
  const double centre =
      std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  double squares = 0;
  for (const double value : values) squares += (value - centre) * (value - centre);
  return Estimate{mean, squares / (kept * (kept - 1)), kept - 1};
}

// Returns the 99.9th percentile of Student's t distribution. One tuner table rests on hundreds of
// comparisons, so the usual 95th would fill it with rules for gains that are only chance.
double critical_t(double degrees_of_freedom) {
  constexpr std::array kDegrees{2.0, 3.0, 4.0, 6.0, 10.0, 30.0};
  constexpr std::array kValues{22.327, 10.215, 7.173, 5.208, 4.144, 3.385};
  std::size_t i = 1;
  while (i + 1 < kDegrees.size() && kDegrees[i] < degrees_of_freedom) ++i;
  // The percentile's logarithm is nearly linear in the reciprocal of the degrees of freedom, so
  // kValues is interpolated on those scales.
  const double share =
      (1 / kDegrees[i - 1] - 1 / degrees_of_freedom) / (1 / kDegrees[i - 1] - 1 / kDegrees[i]);
  return kValues[i - 1] * std::pow(kValues[i] / kValues[i - 1], share);
}

// Returns how far apart chance alone could put the two means, by Welch's t-test.
double margin(const Estimate& a, const Estimate& b) {
  const double variance = a.variance_of_mean + b.variance_of_mean;
  if (variance == 0) return 0;
  const auto part = [](const Estimate& e) {
    return e.variance_of_mean * e.variance_of_mean / e.degrees_of_freedom;
  };
  return critical_t(variance * variance / (part(a) + part(b))) * std::sqrt(variance);
}

Comparison compare(std::uint64_t bytes, const Estimate& baseline,
                   const std::map<Choice, Runs>& forced, double min_gain) {
  Comparison comparison{bytes, std::exp(baseline.mean)};
  for (const auto& [choice, runs] : forced) {
    const auto own = estimate(runs, bytes);
    if (!own) continue;
    const double gain = -std::expm1(own->mean - baseline.mean);
    const double noise = -std::expm1(-margin(baseline, *own));
    comparison.candidates.push_back(
        {choice, std::exp(own->mean), gain, noise, gain > noise && gain >= min_gain});
  }
  std::ranges::stable_sort(comparison.candidates, {}, &Candidate::microseconds);
  return comparison;
}

void require_same_conditions(const Run& first, const Run& other) {
  if (first.conditions == other.conditions) return;
  throw SetupError(Blame::usage,
                   formatted("{} measured {}, but {} measured {}", first.place, first.conditions,
                             other.place, other.conditions),
                   "a table cannot tell them apart, so give only the runs that are like your job");
}

void fill(Study& study, const Runs& runs, double min_gain) {
  Runs defaults;
  std::map<Choice, Runs> forced;
  std::set<std::uint64_t> sizes;
  const Run* first = nullptr;
  for (const Run* run : runs) {
    if (!run->left_out.empty()) continue;
    if (first == nullptr) first = run;
    require_same_conditions(*first, *run);
    study.conditions = run->conditions;
    (run->forced ? forced[*run->forced] : defaults).push_back(run);
    for (const auto& [bytes, time] : run->microseconds) sizes.insert(bytes);
  }
  // A choice that gave wrong values in any run gets no rule. Data corruption is intermittent, so
  // the choice's correct runs do not show that it is safe.
  for (const Run* run : runs) {
    if (!run->wrong || !run->forced || forced.erase(*run->forced) == 0) continue;
    study.notes.push_back(formatted("{} is barred: it gave wrong values at {}",
                                    tuner::name_of(*run->forced), run->place));
  }

  const auto note_too_few = [&](const std::string& name, const Runs& repeats) {
    if (repeats.size() >= kMinRepeats) return;
    study.notes.push_back(formatted("{} has {} of the {} usable runs that it needs", name,
                                    repeats.size(), kMinRepeats));
  };
  note_too_few("NCCL's own choice", defaults);
  for (const auto& [choice, repeats] : forced) note_too_few(tuner::name_of(choice), repeats);
  if (forced.empty()) study.notes.emplace_back("no usable run forces an algorithm and a protocol");

  for (const std::uint64_t bytes : sizes) {
    if (const auto baseline = estimate(defaults, bytes)) {
      study.sizes.push_back(compare(bytes, *baseline, forced, min_gain));
    }
  }
}

}  // namespace

std::vector<Study> study(const std::vector<Run>& runs, double min_gain) {
  std::map<std::tuple<int, int, Collective>, Runs> groups;
  for (const Run& run : runs) {
    if (run.collective && (run.left_out.empty() || run.wrong)) {
      groups[{run.nodes, run.ranks, *run.collective}].push_back(&run);
    }
  }
  std::vector<Study> studies;
  for (const auto& [key, members] : groups) {
    const auto [nodes, ranks, collective] = key;
    fill(studies.emplace_back(Study{collective, nodes, ranks}), members, min_gain);
  }
  return studies;
}

}  // namespace weft::tool::tune
