// Tests each rail with real transfers, and works out from the failures which NIC or node is at
// fault.
#include "tool/doctor/transfers.h"

#include <algorithm>
#include <map>

#include "common/format.h"
#include "common/stats/snapshot.h"
#include "tool/doctor/probe.h"
#include "tool/doctor/rate_check.h"

namespace weft::tool::doctor {
namespace {

constexpr const char* kAlone = "transfer";
constexpr const char* kTogether = "between nodes";
constexpr const char* kCheckNic = "check that NIC in dmesg, and replace the node if it stays so";
constexpr const char* kCheckNetwork =
    "on EFA, give the security group an inbound and an outbound rule for all traffic that name the "
    "group itself, and keep the nodes in one subnet; on TCP, check routes and firewalls";

// What a rank tells the others about one rail. `ready` is true if the rail could send to itself.
struct RailStatus {
  stats::Name nic;
  bool ready;
};

// The test of one rail, which every rank runs at the same time.
class RailTest {
 public:
  // Sends a message from `nic` to itself, and shares the outcome with the other ranks. `nic` is
  // empty on a node that lacks this rail.
  RailTest(Cluster& cluster, const std::string& library, const std::string& nic,
           std::chrono::seconds timeout)
      : cluster_(cluster), timeout_(timeout) {
    cluster.watchdog.expect(formatted("a transfer on {}", nic));
    try {
      if (!nic.empty()) probe_.emplace(library, nic);
      if (probe_) probe_->send_and_receive(probe_->listen(), timeout);
    } catch (const std::runtime_error& error) {
      probe_.reset();
      failure = formatted("rail {} cannot send to itself: {}", nic, error.what());
    }
    statuses = cluster.bootstrap.gather(RailStatus{{nic}, probe_.has_value()});
    std::ranges::copy_if(cluster.ring, std::back_inserter(ring),
                         [&](int rank) { return statuses[rank].ready; });
  }

  bool works_alone() const { return probe_.has_value(); }
  // Returns the plugin that is open on this node's NIC, or null if that cannot send to itself.
  Probe* probe() { return probe_ ? &*probe_ : nullptr; }

  // Returns the ranks of `ring` whose rates can be measured, given the result of find_suspects().
  // There are none if a transfer failed between two ranks that are not suspects.
  std::vector<int> ring_without(const std::vector<int>& suspects) const {
    const auto is_suspect = [&](int rank) { return std::ranges::count(suspects, rank) > 0; };
    for (const auto& [from, to] : broken) {
      if (!is_suspect(from) && !is_suspect(to)) return {};
    }
    std::vector<int> connected = ring;
    std::erase_if(connected, is_suspect);
    return connected;
  }

  // Has each rank of `ring` send to the next, and returns the suspects, which are the ranks that
  // could neither send nor receive on this rail. A good rank between two bad ones would be a
  // suspect too. So if there are several suspects and some ranks worked, the transfers are repeated
  // in an order that puts suspects next to ranks that worked. Every rank must call it.
  std::vector<int> find_suspects() {
    if (ring.size() < 2) return {};
    std::vector<int> suspects = ring;
    send_round_ring(ring, suspects);
    if (suspects.size() < 2 || suspects.size() == ring.size()) return suspects;
    std::vector<int> mixed;
    auto suspect = suspects.begin();
    for (const int rank : ring) {
      if (std::ranges::count(suspects, rank) > 0) continue;
      mixed.push_back(rank);
      if (suspect != suspects.end()) mixed.push_back(*suspect++);
    }
    mixed.insert(mixed.end(), suspect, suspects.end());
    send_round_ring(mixed, suspects);
    return suspects;
  }

  // Why this node's NIC could not send to itself. Empty if it could, or if this node lacks the
  // rail.
  std::string failure;
  // The plugin's error if it refused to connect to the next rank in the ring and this rank received
  // nothing either. Otherwise empty.
  std::string refusal;
  // The outcome of each rank's transfer to itself, indexed by rank.
  std::vector<RailStatus> statuses;
  // The ranks whose NICs could send to themselves, in the order of the cluster's ring.
  std::vector<int> ring;
  // The sending and the receiving rank of each transfer between nodes that failed.
  std::vector<std::pair<int, int>> broken;

 private:
  // Has each rank in `order` send to the next, and removes both ranks of every successful transfer
  // from `suspects`.
  void send_round_ring(const std::vector<int>& order, std::vector<int>& suspects) {
    const auto handles = cluster_.bootstrap.gather(probe_ ? probe_->listen() : loader::Handle{});
    const std::size_t place = std::ranges::find(order, cluster_.bootstrap.rank()) - order.begin();
    char received = 1;
    try {
      if (probe_) probe_->send_and_receive(handles[order[(place + 1) % order.size()]], timeout_);
    } catch (const std::runtime_error& error) {
      received = 0;
      // The plugin's connect fails at once if the peer's version, network or settings differ from
      // ours. That error is kept because it says what differs, which a failed transfer alone does
      // not.
      if (std::string_view(error.what()).starts_with("connect failed")) refusal = error.what();
    }
    const std::vector<char> outcomes = cluster_.bootstrap.gather(received);
    for (int from = order.back(); const int to : order) {
      if (outcomes[to] == 0) broken.emplace_back(from, to);
      if (outcomes[to] != 0)
        std::erase_if(suspects, [&](int rank) { return rank == from || rank == to; });
      from = to;
    }
  }

  Cluster& cluster_;
  const std::chrono::seconds timeout_;
  std::optional<Probe> probe_;
};

// Reports on one rail between the nodes, and returns true if it worked on all of them. A NIC that
// reaches no other node, while other nodes reach each other, is added to `isolated_nics` under its
// rank. Other failures are added to `shared`.
bool check_between_nodes(const RailTest& test, const std::vector<int>& suspects,
                         const Cluster& cluster,
                         std::map<int, std::vector<std::string>>& isolated_nics, Findings& shared) {
  const auto nic_of = [&](int rank) {
    return formatted("{} of {}", test.statuses[rank].nic.text(), cluster.nodes[rank]);
  };
  if (!suspects.empty() && suspects.size() == test.ring.size()) {
    const std::string ends =
        suspects.size() == 2 ? formatted("{} and {}", nic_of(suspects[0]), nic_of(suspects[1]))
                             : formatted("any nodes, on the rail that is {}", nic_of(suspects[0]));
    shared.fail(kTogether, "nothing passes between " + ends,
                formatted("if other rails work, check those NICs; else {}", kCheckNetwork));
    return false;
  }
  for (const int rank : suspects) isolated_nics[rank].push_back(test.statuses[rank].nic.text());
  for (const auto& [from, to] : test.broken) {
    if (std::ranges::count(suspects, from) + std::ranges::count(suspects, to) > 0) continue;
    shared.fail(kTogether,
                formatted("nothing passes from {} to {}, though each reaches another node",
                          nic_of(from), nic_of(to)),
                kCheckNetwork);
  }
  return test.broken.empty() && test.ring.size() == cluster.nodes.size();
}

}  // namespace

void check_transfers(Cluster& cluster, const std::string& library, const std::vector<Rail>& rails,
                     std::chrono::seconds timeout, Findings& own, Findings& shared) {
  const std::vector<std::size_t> counts = cluster.bootstrap.gather(rails.size());
  const std::size_t most = std::ranges::max(counts);
  if (!rails.empty() && rails.size() < most) {
    own.fail(kTogether, formatted("it has {} rail(s), and another node {}", rails.size(), most),
             "compare `weft topo` on the two, and look for a missing NIC in dmesg");
  }
  std::vector<std::string> failures;
  std::size_t alone = 0, together = 0;
  std::map<int, std::vector<std::string>> isolated_nics;
  RateCheck rates(cluster, library, rails, timeout);
  for (std::size_t rail = 0; rail < most; ++rail) {
    RailTest test(cluster, library, rail < rails.size() ? rails[rail].name : "", timeout);
    if (!test.failure.empty()) failures.push_back(test.failure);
    alone += test.works_alone();
    const std::vector<int> suspects = test.find_suspects();
    together += check_between_nodes(test, suspects, cluster, isolated_nics, shared);
    if (!test.refusal.empty()) own.fail(kTogether, test.refusal);
    rates.measure_next_rail(test.probe(), test.ring_without(suspects));
  }
  // The remedy in the plugin's own message is kept only if no rail of this node could send to
  // itself. If one could, the failing NIC is the likely cause, so the remedy is to check that NIC.
  for (const std::string& failure : failures) {
    const bool has_remedy = alone == 0 && failure.find("Remedy") != std::string::npos;
    own.fail(kAlone, failure, has_remedy ? "" : kCheckNic);
  }
  if (alone > 0)
    own.ok(kAlone,
           formatted("{} of {} rail(s) carried 1 MiB to themselves, intact", alone, rails.size()));
  if (together > 0 && cluster.nodes.size() > 1)
    shared.ok(kTogether, formatted("{} of {} rail(s) carried 1 MiB round all the nodes, intact",
                                   together, most));
  for (const auto& [rank, nics] : isolated_nics) {
    const bool wholly = nics.size() == counts[rank];
    shared.add({kTogether,
                Verdict::failure,
                wholly ? "it reaches no other node, on any rail"
                       : formatted("no other node is reached by {}", joined(nics, ", ")),
                wholly ? kCheckNetwork : kCheckNic,
                {cluster.nodes[rank]}});
  }
  rates.conclude(shared);
}

}  // namespace weft::tool::doctor
