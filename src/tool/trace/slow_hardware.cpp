// A slow link has two ends, and either could be its cause. This file names a node or a NIC only if
// it is what the slow links to several other nodes have in common.
#include "tool/trace/slow_hardware.h"

#include <array>
#include <tuple>

#include "tool/trace/statistics.h"

namespace weft::tool::trace {
namespace {

using Links = std::vector<const Link*>;

const LinkEnd& end_of(const Link& link, bool sending) { return sending ? link.from : link.to; }

// Sets `rate` and `usual_rate` of `finding` to the medians of `links`.
void set_rates(auto& finding, const Links& links) {
  std::vector<double> rates, usual;
  for (const Link* link : links) {
    rates.push_back(link->rate);
    usual.push_back(link->usual_rate);
  }
  finding.rate = median(rates);
  finding.usual_rate = median(usual);
}

// The links of every node, or of every NIC, and what they say about it.
class Suspects {
 public:
  Suspects(const std::vector<Link>& links, bool whole_nodes) : whole_nodes_(whole_nodes) {
    for (const Link& link : links) {
      for (const bool sending : {false, true}) {
        Direction& direction = suspects_[key(link, sending)].directions[sending];
        direction.measured += link.speed != Link::kUnclear;
        if (link.slow()) direction.slow.push_back(&link);
      }
    }
    for (auto& [where, suspect] : suspects_) {
      for (const bool sending : {false, true}) {
        if (!suspect.directions[sending].is_slow()) continue;
        for (const Link* link : suspect.directions[sending].slow)
          suspect.peers.insert(end_of(*link, !sending).node);
      }
    }
  }

  // Returns whether the sending, or the receiving, end of `link` is slow on most of its links.
  bool suspected(const Link& link, bool sending) const {
    return suspects_.at(key(link, sending)).directions[sending].is_slow();
  }

  // Adds to `found` each suspect that is the best explanation of some link that is not yet in
  // `explained`, and then adds those suspects' slow links to `explained`.
  void name_causes(std::vector<SlowNode>& found, std::set<const Link*>& explained) const {
    // The NICs of one node that are slow in the same directions make one finding.
    std::map<std::tuple<std::string_view, bool, bool>, std::pair<SlowNode, Links>> findings;
    for (const auto& [where, suspect] : suspects_) {
      if ((!whole_nodes_ && where.nic.empty()) || !is_cause(suspect, explained)) continue;
      const bool sends = suspect.directions[true].is_slow();
      const bool receives = suspect.directions[false].is_slow();
      auto& [finding, links] = findings[{where.node, sends, receives}];
      finding.node = where.node;
      finding.whole = whole_nodes_;
      finding.sending = sends;
      finding.receiving = receives;
      for (const bool sending : {false, true}) {
        for (const Link* link : suspect.directions[sending].slow) {
          links.push_back(link);
          finding.peers.emplace(end_of(*link, !sending).node);
          if (!end_of(*link, sending).nic.empty()) finding.nics.emplace(end_of(*link, sending).nic);
        }
      }
    }
    for (auto& [where, entry] : findings) {
      set_rates(entry.first, entry.second);
      explained.insert(entry.second.begin(), entry.second.end());
      found.push_back(entry.first);
    }
  }

 private:
  struct Direction {
    // The number of links that are known to be either fast or slow.
    std::size_t measured = 0;
    Links slow;
    // A direction is slow if at least three quarters of its links are.
    bool is_slow() const { return !slow.empty() && 4 * slow.size() >= 3 * measured; }
  };
  struct Suspect {
    // The links on which the suspect receives, and then those on which it sends.
    std::array<Direction, 2> directions;
    // The nodes at the other end of the slow links, in the directions that are slow.
    std::set<std::string_view> peers;
  };

  LinkEnd key(const Link& link, bool sending) const {
    const LinkEnd& end = end_of(link, sending);
    return {end.node, whole_nodes_ ? std::string_view() : end.nic};
  }

  // A suspect must be slow with at least two other nodes, because with one the network between the
  // two could be the cause. A link does not count if its other end is slow with more nodes, and so
  // explains it better. One link must also have an other end that is slow with fewer nodes, which a
  // healthy node between two slow ones in a ring lacks.
  bool is_cause(const Suspect& suspect, const std::set<const Link*>& explained) const {
    std::set<std::string_view> peers;
    bool best_explanation = false;
    for (const bool sending : {false, true}) {
      if (!suspect.directions[sending].is_slow()) continue;
      for (const Link* link : suspect.directions[sending].slow) {
        const std::size_t rival =
            suspected(*link, !sending) ? suspects_.at(key(*link, !sending)).peers.size() : 0;
        if (explained.contains(link) || rival > suspect.peers.size()) continue;
        peers.insert(end_of(*link, !sending).node);
        best_explanation |= rival < suspect.peers.size();
      }
    }
    return peers.size() >= 2 && best_explanation;
  }

  const bool whole_nodes_;
  std::map<LinkEnd, Suspect> suspects_;
};

}  // namespace

SlowHardware locate_slow_hardware(const std::vector<Link>& links) {
  SlowHardware found;
  if (std::ranges::none_of(links, &Link::slow)) return found;
  const Suspects nodes(links, true), nics(links, false);
  std::set<const Link*> explained;
  nodes.name_causes(found.nodes, explained);
  nics.name_causes(found.nodes, explained);

  std::map<std::pair<std::string_view, std::string_view>, Links> routes;
  for (const Link& link : links) {
    if (link.slow() && !explained.contains(&link))
      routes[{link.from.node, link.to.node}].push_back(&link);
  }
  for (const auto& [ends, slow] : routes) {
    SlowRoute route{.sender = std::string(ends.first), .receiver = std::string(ends.second)};
    for (const Link* link : slow) {
      if (!link->from.nic.empty()) route.sender_nics.emplace(link->from.nic);
      if (!link->to.nic.empty()) route.receiver_nics.emplace(link->to.nic);
      // An end whose NICs have no names cannot be cleared, because its fast links may be on others.
      route.sender_suspected |= link->from.nic.empty() || nics.suspected(*link, true);
      route.receiver_suspected |= link->to.nic.empty() || nics.suspected(*link, false);
    }
    set_rates(route, slow);
    found.routes.push_back(std::move(route));
  }
  return found;
}

}  // namespace weft::tool::trace
