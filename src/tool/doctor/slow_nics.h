// Works out from measured rates which NICs are too slow. It moves no data itself.
#pragma once

#include <compare>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

namespace weft::tool::doctor {

// One measurement of a stream on one rail. All rates are in Mbit/s.
struct RateSample {
  std::size_t rail = 0;
  // The sending and the receiving rank, which are the same for a NIC's stream to itself.
  int from = 0, to = 0;
  double rate = 0;
  // The lower of the two NICs' rated speeds.
  int rated = 0;
  // The rate at which the slower of the two ranks copied memory just before the stream.
  double copy_rate = 0;
  // False if the stream never reached a NIC, as on TCP from an interface to itself. Such a rate
  // shows how busy its host is, and so is not compared with other rates.
  bool crosses_nic = true;
  // True if this measurement was made to confirm a low rate, at a later time than the first ones.
  bool repeated = false;
};

struct NicId {
  std::size_t rail;
  int rank;
  auto operator<=>(const NicId&) const = default;
};

// A NIC that is slow, or several NICs of one rail between which the rates cannot place the fault.
struct Slowness {
  std::size_t rail = 0;
  std::vector<int> ranks;
  // For a single NIC, its best rate in each direction in which it is slow.
  std::optional<double> sending, receiving;
  // The best measurement of the slowest direction, or of the slowest pair if there are several
  // NICs.
  RateSample slowest;
  // The rate that healthy NICs reached, if `slowest` is an outlier among them. It is 0 if `slowest`
  // is only far below its rated speed.
  double others = 0;
};

// Returns the NICs that were too slow in every one of their measurements, in at least one
// direction. `samples` are either all of NICs to themselves or all between ranks.
std::vector<Slowness> find_slow_nics(std::span<const RateSample> samples);

}  // namespace weft::tool::doctor
