// Decides which node or NIC is the cause of slow links.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "tool/trace/links.h"

namespace weft::tool::trace {

// A node, or some NICs of a node, whose links to several other nodes are slow.
struct SlowNode {
  std::string node;
  // False if the node's other NICs are as fast as usual.
  bool whole = false;
  std::set<std::string> nics, peers;
  // Which directions are slow.
  bool sending = false, receiving = false;
  // The median bytes per second of the slow links, and of the links they were compared with.
  double rate = 0, usual_rate = 0;
};

// Slow links from one node to another, for which the evidence does not single out either node.
struct SlowRoute {
  std::string sender, receiver;
  std::set<std::string> sender_nics, receiver_nics;
  // Whether the end may be the cause. It is cleared if the same NICs were fast with other nodes.
  bool sender_suspected = false, receiver_suspected = false;
  double rate = 0, usual_rate = 0;
};

struct SlowHardware {
  std::vector<SlowNode> nodes;
  std::vector<SlowRoute> routes;

  bool empty() const { return nodes.empty() && routes.empty(); }
};

// Explains each slow link in `links` by a whole node, or else by a NIC, or else lists its route.
SlowHardware locate_slow_hardware(const std::vector<Link>& links);

}  // namespace weft::tool::trace
