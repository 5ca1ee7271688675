// The check of `weft doctor` that measures how fast each rail is, from each NIC to itself and
// between the nodes.
#pragma once

#include <chrono>
#include <map>

#include "tool/doctor/probe.h"
#include "tool/doctor/slow_nics.h"
#include "tool/doctor/transfers.h"

namespace weft::tool::doctor {

// Every rank must make the same calls in the same order. All ranks hold all the measurements, so
// they agree on which ones to repeat.
class RateCheck {
 public:
  // `rails` are this node's own.
  RateCheck(Cluster& cluster, const std::string& library, const std::vector<Rail>& rails,
            std::chrono::seconds timeout)
      : cluster_(cluster), library_(library), rails_(rails), timeout_(timeout) {}

  // Measures the next rail briefly. `probe` is open on this node's NIC of that rail, or null if
  // that NIC does not work. `ring` holds the ranks that reach each other on the rail, in sending
  // order.
  void measure_next_rail(Probe* probe, const std::vector<int>& ring);

  // Repeats the measurements that were slow, and adds the verdicts and the rates to `shared`. No
  // Probe may be open, because this opens its own.
  void conclude(Findings& shared);

 private:
  enum class Path : std::uint8_t { to_itself, between_nodes };

  std::vector<RateSample>& samples(Path path) { return path == Path::to_itself ? own_ : between_; }
  void measure(Path path, std::size_t rail, Probe* probe, const std::vector<int>& ring,
               bool repeated);
  std::vector<Slowness> confirm_slow_nics(Path path);
  std::vector<std::size_t> rails_to_repeat(Path path, const std::vector<Slowness>& slow);
  std::vector<NicRates> best_rates() const;
  void report(const std::vector<Slowness>& slow, Findings& shared) const;

  Cluster& cluster_;
  const std::string& library_;
  const std::vector<Rail>& rails_;
  const std::chrono::seconds timeout_;
  // The NICs that have been measured, on all the nodes.
  std::map<NicId, Rail> nics_;
  // For each rail, the ranks between which it is measured, in their first sending order.
  std::vector<std::vector<int>> rings_;
  // The measurements of NICs to themselves, and those between nodes.
  std::vector<RateSample> own_, between_;
};

}  // namespace weft::tool::doctor
