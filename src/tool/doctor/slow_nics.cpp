// Sets the limits below which a rate is too slow, and tells a slow NIC from its partners.
#include "tool/doctor/slow_nics.h"

#include <algorithm>
#include <map>
#include <set>

namespace weft::tool::doctor {
namespace {

// A rate is an outlier below this share of what other NICs reach. Where the processor sets the
// rate, as on TCP, healthy NICs differ by up to threefold.
constexpr double kShareOfOthers = 1.0 / 5;
// A rate is far below its rated speed under kShareOfRated. A slow or busy processor may be unable
// to drive a healthy NIC that fast, so the limit is lowered to kShareOfCopyRate of the rate at
// which the host copies memory, but not below kLeastLimit, in Mbit/s.
constexpr double kShareOfRated = 1.0 / 10, kShareOfCopyRate = 1.0 / 200, kLeastLimit = 30;

// Returns the rate that healthy NICs reach, for each rated speed. That is the upper quartile of the
// first measurements. The median would not do, because one slow NIC in a ring of three slows two of
// the three streams. If no repeated measurement reached that rate, the hosts have become busier,
// and the fastest repeated measurement is taken instead.
std::map<int, double> healthy_rates(std::span<const RateSample> samples) {
  std::map<int, std::vector<double>> first;
  std::map<int, double> fastest_repeat, healthy;
  for (const RateSample& sample : samples) {
    if (!sample.crosses_nic) continue;
    if (sample.repeated) {
      fastest_repeat[sample.rated] = std::max(fastest_repeat[sample.rated], sample.rate);
    } else {
      first[sample.rated].push_back(sample.rate);
    }
  }
  for (auto& [rated, rates] : first) {
    std::ranges::sort(rates);
    healthy[rated] = rates[rates.size() * 3 / 4];
    if (fastest_repeat.contains(rated))
      healthy[rated] = std::min(healthy[rated], fastest_repeat[rated]);
  }
  return healthy;
}

bool far_below_rated(const RateSample& sample) {
  return sample.rate < std::min(sample.rated * kShareOfRated,
                                std::max(sample.copy_rate * kShareOfCopyRate, kLeastLimit));
}

template <class Key>
void keep_best(std::map<Key, RateSample>& best, const Key& key, const RateSample& sample) {
  RateSample& kept = best.try_emplace(key, sample).first->second;
  if (sample.rate > kept.rate) kept = sample;
}

}  // namespace

std::vector<Slowness> find_slow_nics(std::span<const RateSample> samples) {
  std::map<int, double> healthy = healthy_rates(samples);
  const auto is_outlier = [&](const RateSample& sample) {
    return sample.crosses_nic && sample.rate < healthy[sample.rated] * kShareOfOthers;
  };
  const auto sender = [](const RateSample& sample) { return NicId{sample.rail, sample.from}; };
  const auto receiver = [](const RateSample& sample) { return NicId{sample.rail, sample.to}; };

  // A busy host can make any one measurement slow, but nothing makes a slow NIC fast. So one good
  // measurement clears its sender of sending slowly, and its receiver of receiving slowly.
  std::set<NicId> sends_well, receives_well;
  for (const RateSample& sample : samples) {
    if (is_outlier(sample) || far_below_rated(sample)) continue;
    sends_well.insert(sender(sample));
    receives_well.insert(receiver(sample));
  }

  // A slow stream is the fault of one end if the other end has been cleared, or is the same NIC.
  // These maps hold the best such stream of each NIC.
  std::map<NicId, RateSample> slow_senders, slow_receivers;
  for (const RateSample& sample : samples) {
    const bool sent_well = sends_well.contains(sender(sample)),
               received_well = receives_well.contains(receiver(sample)),
               alone = sample.from == sample.to;
    if (!sent_well && (received_well || alone)) keep_best(slow_senders, sender(sample), sample);
    if (!received_well && (sent_well || alone)) keep_best(slow_receivers, receiver(sample), sample);
  }

  // A slow stream that no such NIC explains could be the fault of either end.
  std::map<std::pair<NicId, NicId>, RateSample> slow_pairs;
  for (const RateSample& sample : samples) {
    const NicId from = sender(sample), to = receiver(sample);
    if (!sends_well.contains(from) && !receives_well.contains(to) && !slow_senders.contains(from) &&
        !slow_receivers.contains(to)) {
      keep_best(slow_pairs, {from, to}, sample);
    }
  }

  const auto record = [&](Slowness& slowness, const RateSample& sample, int rank) {
    if (slowness.ranks.empty() || sample.rate < slowness.slowest.rate) {
      slowness.slowest = sample;
      slowness.others = is_outlier(sample) ? healthy[sample.rated] : 0;
    }
    slowness.rail = sample.rail;
    if (std::ranges::count(slowness.ranks, rank) == 0) slowness.ranks.push_back(rank);
  };
  std::map<NicId, Slowness> at_fault;
  for (const auto& [nic, sample] : slow_senders) {
    record(at_fault[nic], sample, nic.rank);
    at_fault[nic].sending = sample.rate;
  }
  for (const auto& [nic, sample] : slow_receivers) {
    record(at_fault[nic], sample, nic.rank);
    at_fault[nic].receiving = sample.rate;
  }
  std::map<std::size_t, Slowness> unplaced;
  for (const auto& [ends, sample] : slow_pairs) {
    record(unplaced[sample.rail], sample, sample.from);
    record(unplaced[sample.rail], sample, sample.to);
  }

  std::vector<Slowness> found;
  found.reserve(at_fault.size() + unplaced.size());
  for (const auto& [nic, slowness] : at_fault) found.push_back(slowness);
  for (auto& [rail, slowness] : unplaced) {
    std::ranges::sort(slowness.ranks);
    found.push_back(slowness);
  }
  return found;
}

}  // namespace weft::tool::doctor
