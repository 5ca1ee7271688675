// Measures each rail's rates, repeats the low ones with other partners, and reports the slow NICs.
#include "tool/doctor/rate_check.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "common/format.h"
#include "common/stats/snapshot.h"
#include "common/text.h"

namespace weft::tool::doctor {
namespace {

constexpr const char* kRate = "rate";
constexpr const char* kCheckSlowNic =
    "check that nothing else is using that NIC, then its link speed and error counters, any "
    "traffic shaping (`tc qdisc`) and dmesg; replace the node if it stays so";
constexpr const char* kCheckSlowHost =
    "on TCP this stream stays inside the host, so check the host's load, and any traffic shaping "
    "on lo (`tc qdisc`)";
constexpr const char* kCheckSlowPath =
    "run weft doctor with another node as well, to tell which is slow; check each NIC's link speed "
    "and traffic shaping (`tc qdisc`), and the network between them";

// How long a stream lasts. The first is short, to keep the doctor quick on a healthy node. A
// repeated one is long enough to span many time slices of a busy processor.
constexpr std::chrono::milliseconds kFirstStream(20), kRepeatedStream(160);
// How often a low rate is measured again before it is reported.
constexpr int kRepeats = 3;

// What a rank tells the others about one stream that it received.
struct StreamReport {
  // False if the rank took no part, and the other fields then mean nothing.
  bool measured;
  stats::Name nic;
  int rated;
  bool over_ip;
  double rate, copy_rate;
};

// Returns the rate in Mbit/s at which this thread copies memory over `duration` of the clock's
// time, which is lower on a slow processor and on a busy one.
double measure_copy_rate(std::chrono::milliseconds duration) {
  constexpr std::size_t kBytes = 2 << 20;
  std::vector<char> from(kBytes, 1), to(kBytes);
  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double, std::micro> elapsed{};
  double bits = 0;
  for (; elapsed < duration; elapsed = std::chrono::steady_clock::now() - start) {
    std::memcpy(to.data(), from.data(), kBytes);
    // This use of the copy keeps an optimising compiler from dropping it.
    asm volatile("" : : "r"(to.data()) : "memory");
    bits += 8 * kBytes;
  }
  return bits / elapsed.count();
}

// Returns the sending order for the given repeat, counted from 0. Over the first measurement and
// the repeats, each rank sends to and receives from the ranks one and two places either side of it.
std::vector<int> order_for_repeat(std::vector<int> ring, int repeat) {
  if (repeat > 0) {
    std::vector<int> alternate;
    for (const std::size_t first : {0, 1}) {
      for (std::size_t place = first; place < ring.size(); place += 2)
        alternate.push_back(ring[place]);
    }
    ring = alternate;
  }
  if (repeat % 2 == 0) std::ranges::reverse(ring);
  return ring;
}

// Returns what a single slow NIC does slowly, as in "sends at only 9.48 Mbit/s".
std::string slow_directions(const Slowness& slow) {
  if (slow.slowest.from == slow.slowest.to)
    return "sends to itself at only " + rate_text(slow.slowest.rate);
  std::vector<std::string> parts;
  if (slow.sending) parts.push_back("sends at only " + rate_text(*slow.sending));
  if (slow.receiving) parts.push_back("receives at only " + rate_text(*slow.receiving));
  return joined(parts, " and ");
}

// Returns what a slow rate falls short of, as a clause that follows the rate.
std::string shortfall(const Slowness& slow) {
  return slow.others > 0 ? "where other transfers reach " + rate_text(slow.others)
                         : "far below the rated " + rate_text(slow.slowest.rated);
}

}  // namespace

void RateCheck::measure_next_rail(Probe* probe, const std::vector<int>& ring) {
  const std::size_t rail = rings_.size();
  rings_.push_back(ring);
  measure(Path::to_itself, rail, probe, cluster_.ring, false);
  measure(Path::between_nodes, rail, probe, ring, false);
}

// Has each rank of `ring` stream to itself or to the next, and records the rates.
void RateCheck::measure(Path path, std::size_t rail, Probe* probe, const std::vector<int>& ring,
                        bool repeated) {
  const bool alone = path == Path::to_itself;
  if (!alone && ring.size() < 2) return;
  const auto duration = repeated ? kRepeatedStream : kFirstStream;
  const auto target_of = [&](std::size_t place) {
    return ring[alone ? place : (place + 1) % ring.size()];
  };
  const std::size_t place = std::ranges::find(ring, cluster_.bootstrap.rank()) - ring.begin();
  StreamReport own{};
  loader::Handle handle{};
  if (probe && place < ring.size()) {
    const Rail& nic = rails_[rail];
    own = {true, {nic.name}, nic.rated, nic.over_ip, 0, measure_copy_rate(duration / 8)};
    handle = probe->listen();
  }
  if (!alone) {
    const std::vector<loader::Handle> handles = cluster_.bootstrap.gather(handle);
    if (own.measured) handle = handles[target_of(place)];
  }
  if (own.measured) {
    cluster_.watchdog.expect(formatted("the rate of {}", rails_[rail].name));
    own.rate = probe->measure_rate(handle, duration, timeout_);
  }

  const std::vector<StreamReport> reports = cluster_.bootstrap.gather(own);
  const bool several_hosts = std::ranges::any_of(
      ring, [&](int rank) { return cluster_.hosts[rank] != cluster_.hosts[ring.front()]; });
  for (std::size_t i = 0; i < ring.size(); ++i) {
    const int from = ring[i], to = target_of(i);
    const StreamReport &sender = reports[from], &receiver = reports[to];
    if (!sender.measured || !receiver.measured) continue;
    nics_.try_emplace({rail, from}, Rail{sender.nic.text(), sender.rated, sender.over_ip});
    // A stream between two ranks of one host need not leave it, and would clear a slow NIC.
    if (!alone && several_hosts && cluster_.hosts[from] == cluster_.hosts[to]) continue;
    samples(path).push_back({.rail = rail,
                             .from = from,
                             .to = to,
                             .rate = receiver.rate,
                             .rated = std::min(sender.rated, receiver.rated),
                             .copy_rate = std::min(sender.copy_rate, receiver.copy_rate),
                             .crosses_nic = !alone || !sender.over_ip,
                             .repeated = repeated});
  }
}

// Returns the rails of the NICs in `slow`. For each of their rated speeds it adds the fastest other
// rail, which shows whether all rates have fallen since the first measurements.
std::vector<std::size_t> RateCheck::rails_to_repeat(Path path, const std::vector<Slowness>& slow) {
  std::set<std::size_t> rails;
  std::map<int, const RateSample*> fastest_other;
  for (const Slowness& one : slow) {
    rails.insert(one.rail);
    fastest_other[one.slowest.rated] = nullptr;
  }
  for (const RateSample& sample : samples(path)) {
    const auto fastest = fastest_other.find(sample.rated);
    if (fastest == fastest_other.end() || rails.contains(sample.rail)) continue;
    if (!fastest->second || sample.rate > fastest->second->rate) fastest->second = &sample;
  }
  for (const auto& [rated, sample] : fastest_other) {
    if (sample) rails.insert(sample->rail);
  }
  return {rails.begin(), rails.end()};
}

// Measures the rails that have a slow NIC again, until none is slow or kRepeats are done, and
// returns the NICs that are still slow.
std::vector<Slowness> RateCheck::confirm_slow_nics(Path path) {
  std::vector<Slowness> slow = find_slow_nics(samples(path));
  for (int repeat = 0; repeat < kRepeats && !slow.empty(); ++repeat) {
    for (const std::size_t rail : rails_to_repeat(path, slow)) {
      cluster_.watchdog.expect("the plugin to start");
      std::optional<Probe> probe;
      try {
        if (nics_.contains({rail, cluster_.bootstrap.rank()}))
          probe.emplace(library_, rails_[rail].name);
      } catch (const std::runtime_error&) {
        probe.reset();  // A NIC that no longer opens is judged by its earlier measurements.
      }
      measure(path, rail, probe ? &*probe : nullptr,
              path == Path::to_itself ? cluster_.ring : order_for_repeat(rings_[rail], repeat),
              true);
    }
    slow = find_slow_nics(samples(path));
  }
  return slow;
}

void RateCheck::conclude(Findings& shared) {
  if (nics_.empty()) return;
  std::vector<Slowness> slow = confirm_slow_nics(Path::to_itself);
  // A NIC that is slow to itself explains its slow streams to other nodes, so those are left out.
  for (const Slowness& one : slow) {
    const int rank = one.ranks.front();
    std::erase(rings_[one.rail], rank);
    std::erase_if(between_, [&](const RateSample& sample) {
      return sample.rail == one.rail && (sample.from == rank || sample.to == rank);
    });
  }
  std::ranges::copy(confirm_slow_nics(Path::between_nodes), std::back_inserter(slow));
  report(slow, shared);
  shared.rates = best_rates();
}

std::vector<NicRates> RateCheck::best_rates() const {
  std::map<std::pair<int, std::size_t>, NicRates> by_rank_and_rail;
  for (const auto& [id, nic] : nics_)
    by_rank_and_rail[{id.rank, id.rail}] = {cluster_.nodes[id.rank], printable(nic.name), id.rail,
                                            nic.rated};
  const auto raise = [&](int rank, const RateSample& sample,
                         std::optional<double> NicRates::* field) {
    std::optional<double>& best = by_rank_and_rail.at({rank, sample.rail}).*field;
    best = std::max(best.value_or(0), sample.rate);
  };
  for (const RateSample& sample : own_) raise(sample.from, sample, &NicRates::to_itself);
  for (const RateSample& sample : between_) {
    raise(sample.from, sample, &NicRates::sending);
    raise(sample.to, sample, &NicRates::receiving);
  }
  std::vector<NicRates> rates;
  rates.reserve(by_rank_and_rail.size());
  for (const auto& [id, nic] : by_rank_and_rail) rates.push_back(nic);
  return rates;
}

void RateCheck::report(const std::vector<Slowness>& slow, Findings& shared) const {
  if (slow.empty()) {
    return shared.ok(kRate,
                     formatted("{} NIC(s) were measured, and none is too slow", nics_.size()));
  }
  for (const Slowness& one : slow) {
    const auto nic_of = [&](int rank) { return nics_.at({one.rail, rank}).name; };
    const auto place_of = [&](int rank) {
      return formatted("{} of {}", nic_of(rank), cluster_.nodes[rank]);
    };
    Finding finding{kRate, Verdict::failure};
    if (one.ranks.size() == 1) {
      finding.detail =
          formatted("{} {}, {}", nic_of(one.ranks.front()), slow_directions(one), shortfall(one));
      finding.remedy = one.slowest.crosses_nic ? kCheckSlowNic : kCheckSlowHost;
    } else {
      const std::string doubt =
          one.ranks.size() == 2
              ? "the fault may be at either end"
              : formatted("this rail is slow between {} nodes, and the fault may be at any of them",
                          one.ranks.size());
      finding.detail =
          formatted("{} sends to {} at only {}, {}; {}", place_of(one.slowest.from),
                    place_of(one.slowest.to), rate_text(one.slowest.rate), shortfall(one), doubt);
      finding.remedy = kCheckSlowPath;
    }
    if (cluster_.nodes.size() > 1) {
      for (const int rank : one.ranks) finding.nodes.push_back(cluster_.nodes[rank]);
    }
    shared.add(std::move(finding));
  }
}

}  // namespace weft::tool::doctor
