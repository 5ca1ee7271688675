// Compares the speeds of links, allowing for links that share a NIC or carry smaller messages.
#include "tool/trace/links.h"

#include <array>
#include <bit>

#include "tool/trace/flights.h"
#include "tool/trace/statistics.h"

namespace weft::tool::trace {
namespace {

// A link with fewer stripes than this is not judged.
constexpr std::size_t kFewestLinkStripes = 4;
// A link is not slow if it was busy for less than the busiest link's time divided by this.
constexpr Nanos kBusiestDivisor = 20;

// The speeds by which links are compared. kWhileBusy is a link's bytes divided by its busy time.
// kOfItsNics is the higher NicTraffic::best_rate of its two NICs. kTypicalStripe is unaffected by
// one long stall.
enum Measure : std::uint8_t { kWhileBusy, kOfItsNics, kTypicalStripe, kMeasures };
using Speeds = std::array<double, kMeasures>;
// A NIC counts as running at full rate from this share of the usual one. It is above kSlowShare,
// because the NIC at the healthy end of a slow link may also carry healthy links.
constexpr double kFullNicShare = 0.8;

struct LinkTraffic {
  std::uint64_t bytes = 0;
  // The sum, over the link's stripes, of the size of each stripe's whole message.
  std::uint64_t message_bytes = 0;
  // The link's stripes, on the common clock, and the merged times for which it had any in flight.
  std::vector<Part> parts;
  std::vector<Interval> flights;
  StripeSpeeds stripes;
  Nanos busy = 0;
  Speeds speeds{};

  bool can_be_judged() const { return stripes.count() >= kFewestLinkStripes; }
  // Returns the binary logarithm of the mean size of the link's messages.
  unsigned size_class() const {
    return static_cast<unsigned>(std::bit_width(message_bytes / stripes.count()));
  }
};

using TrafficByLink = std::map<std::pair<LinkEnd, LinkEnd>, LinkTraffic>;

LinkEnd link_end(const Recording& recording, const End& end, unsigned rail) {
  const auto nic = end.nics.find(rail);
  return {recording.processes[end.process].host,
          nic == end.nics.end() ? std::string_view() : nic->second};
}

TrafficByLink collect_traffic(const Recording& recording, const CommonClock& clock,
                              const std::vector<TransferRef>& transfers) {
  TrafficByLink links;
  for (const auto& [connection, transfer] : transfers) {
    const std::uint64_t bytes = transfer->bytes();
    if (bytes < kLeastMeasuredMessage) continue;
    const std::vector<Part> flights = flights_of(*transfer);
    // flights_of() lists first the parts that the sender recorded, and only those have a start.
    for (std::size_t i = 0; i < transfer->send.parts.size(); ++i) {
      const Part& flight = flights[i];
      const auto& recv = transfer->recv.whole;
      // A stripe that left under a standing grant may not be seen until a late receiver polls.
      const bool left_early = recv && flight.time.start < recv->start;
      if (flight.eager || !flight.finished || left_early) continue;
      const LinkEnd from = link_end(recording, connection->sender, flight.rail);
      const LinkEnd to = link_end(recording, connection->receiver, flight.rail);
      if (from.node == to.node) continue;
      LinkTraffic& link = links[{from, to}];
      link.bytes += flight.bytes;
      link.message_bytes += bytes;
      link.flights.push_back(clock.at(*connection, flight.time));
      link.parts.push_back({.time = link.flights.back(), .bytes = flight.bytes});
      link.stripes.add(flight.bytes, flight.time.length());
    }
  }
  for (auto& [ends, link] : links) link.flights = merged(std::move(link.flights));
  return links;
}

// All the traffic of one NIC in one direction.
struct NicTraffic {
  std::vector<const LinkTraffic*> links;
  // The NIC's bytes per second while it was busy.
  double rate = 0;
  // The same without the NIC's slower links, if that is higher. In an all-to-all, one slow node
  // keeps every NIC busy, so that no NIC's `rate` shows what a healthy one can do.
  double best_rate = 0;

  // Returns the bytes per second of those links together whose own rate is at least `least`.
  double rate_of_links_from(double least) const {
    std::uint64_t bytes = 0;
    std::vector<Interval> flights;
    for (const LinkTraffic* link : links) {
      if (link->speeds[kWhileBusy] < least) continue;
      bytes += link->bytes;
      flights.insert(flights.end(), link->flights.begin(), link->flights.end());
    }
    return bytes_per_second(bytes, covered(std::move(flights)));
  }

  // Returns the most bytes per second that the NIC can have moved while `link` was busy. That is
  // higher than `rate` if some other, slow link kept the NIC busy afterwards.
  double rate_during(const LinkTraffic& link) const {
    std::uint64_t bytes = 0;
    for (const LinkTraffic* other : links) {
      for (const Part& part : other->parts) {
        if (overlap(part.time, link.flights) > 0) bytes += part.bytes;
      }
    }
    return bytes_per_second(bytes, link.busy);
  }
};

// Returns the traffic of each sending, or each receiving, NIC.
std::map<LinkEnd, NicTraffic> traffic_by_nic(const TrafficByLink& links, bool sending) {
  std::map<LinkEnd, NicTraffic> nics;
  for (const auto& [ends, link] : links)
    nics[sending ? ends.first : ends.second].links.push_back(&link);
  for (auto& [end, nic] : nics) {
    std::vector<double> rates;
    rates.reserve(nic.links.size());
    for (const LinkTraffic* link : nic.links) rates.push_back(link->speeds[kWhileBusy]);
    nic.rate = nic.rate_of_links_from(0);
    nic.best_rate = std::max(nic.rate, nic.rate_of_links_from(kSlowShare * upper_quartile(rates)));
  }
  return nics;
}

// Returns the speeds of a healthy link whose messages are in `size_class`. Links with much larger
// messages are not considered, because they are faster for that reason alone.
Speeds usual_speeds(const TrafficByLink& links, unsigned size_class) {
  Speeds usual{};
  for (std::size_t measure = 0; measure < kMeasures; ++measure) {
    std::vector<double> speeds;
    for (const auto& [ends, link] : links) {
      if (link.can_be_judged() && link.size_class() <= size_class + 1)
        speeds.push_back(link.speeds[measure]);
    }
    usual[measure] = upper_quartile(std::move(speeds));
  }
  return usual;
}

}  // namespace

std::vector<Link> measure_links(const Recording& recording, const CommonClock& clock,
                                const std::vector<TransferRef>& transfers, Nanos least_busy) {
  TrafficByLink traffic = collect_traffic(recording, clock, transfers);
  for (auto& [ends, link] : traffic) {
    link.busy = covered(link.flights);
    link.speeds[kWhileBusy] = bytes_per_second(link.bytes, link.busy);
    link.speeds[kTypicalStripe] = link.stripes.typical();
    least_busy = std::max(least_busy, link.busy / kBusiestDivisor);
  }
  const auto sending = traffic_by_nic(traffic, true), receiving = traffic_by_nic(traffic, false);
  for (auto& [ends, link] : traffic) {
    link.speeds[kOfItsNics] =
        std::max(sending.at(ends.first).best_rate, receiving.at(ends.second).best_rate);
  }
  std::map<unsigned, Speeds> usual_by_size;
  std::vector<Link> links;
  for (const auto& [ends, link] : traffic) {
    if (!link.can_be_judged()) continue;
    const auto [entry, added] = usual_by_size.try_emplace(link.size_class());
    if (added) entry->second = usual_speeds(traffic, link.size_class());
    const Speeds& usual = entry->second;
    Link& result = links.emplace_back(
        Link{ends.first, ends.second, link.speeds[kWhileBusy], usual[kWhileBusy], Link::kFast});
    if (link.speeds[kWhileBusy] >= kSlowShare * usual[kWhileBusy]) continue;
    // A link that shares a NIC running at full rate, as in a tree, is only waiting its turn.
    const auto is_full = [&](const NicTraffic& nic, const LinkTraffic& during) {
      const double full = kFullNicShare * usual[kOfItsNics];
      return nic.rate >= full || nic.rate_during(during) >= full;
    };
    const bool slow = link.busy >= least_busy &&
                      link.speeds[kTypicalStripe] < kSlowShare * usual[kTypicalStripe] &&
                      !is_full(sending.at(ends.first), link) &&
                      !is_full(receiving.at(ends.second), link);
    result.speed = slow ? Link::kSlow : Link::kUnclear;
  }
  return links;
}

}  // namespace weft::tool::trace
