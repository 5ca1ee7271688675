#include "tool/doctor/transfers.h"

#include <algorithm>
#include <map>

#include "common/format.h"
#include "common/stats/snapshot.h"
#include "tool/doctor/probe.h"

namespace weft::doctor {
namespace {

constexpr const char* kAlone = "transfer";
constexpr const char* kTogether = "between nodes";
constexpr const char* kCheckNic = "check that NIC in dmesg, and replace the node if it stays so";
constexpr const char* kCheckNetwork =
    "on EFA, give the security group an inbound and an outbound rule for all traffic that name the "
    "group itself, and keep the nodes in one subnet; on TCP, check routes and firewalls";

struct Entrant {
  stats::Name nic;
  bool ready;
};

class RailTrial {
 public:
  // `nic` is empty on a node that lacks this rail.
  RailTrial(Crew& crew, const std::string& library, const std::string& nic,
            std::chrono::seconds patience)
      : crew_(crew), patience_(patience) {
    crew.watchdog.expect(formatted("a transfer on {}", nic));
    try {
      if (!nic.empty()) probe_.emplace(library, nic);
      if (probe_) probe_->pass_on(probe_->listen(), patience);
    } catch (const std::runtime_error& error) {
      probe_.reset();
      failure = formatted("rail {} cannot send to itself: {}", nic, error.what());
    }
    entrants = crew.team.gather(Entrant{{nic}, probe_.has_value()});
    std::ranges::copy_if(crew.ring, std::back_inserter(ring),
                         [&](int rank) { return entrants[rank].ready; });
  }

  bool works_alone() const { return probe_.has_value(); }

  // Gives the ranks that could neither send nor receive. A good one can lie between two bad, so
  // the suspects get a second turn, beside those that are cleared.
  std::vector<int> find_suspects() {
    if (ring.size() < 2) return {};
    std::vector<int> suspects = ring;
    go_round(ring, suspects);
    if (suspects.size() < 2 || suspects.size() == ring.size()) return suspects;
    std::vector<int> mixed;
    auto suspect = suspects.begin();
    for (const int rank : ring) {
      if (std::ranges::count(suspects, rank) > 0) continue;
      mixed.push_back(rank);
      if (suspect != suspects.end()) mixed.push_back(*suspect++);
    }
    mixed.insert(mixed.end(), suspect, suspects.end());
    go_round(mixed, suspects);
    return suspects;
  }

  std::string failure;  // Of this node, by itself.
  std::string refusal;
  std::vector<Entrant> entrants;            // By rank.
  std::vector<int> ring;                    // Those that are ready.
  std::vector<std::pair<int, int>> broken;  // From and to.

 private:
  void go_round(const std::vector<int>& order, std::vector<int>& suspects) {
    const auto handles = crew_.team.gather(probe_ ? probe_->listen() : loader::Handle{});
    const std::size_t place = std::ranges::find(order, crew_.team.rank()) - order.begin();
    char received = 1;
    try {
      if (probe_) probe_->pass_on(handles[order[(place + 1) % order.size()]], patience_);
    } catch (const std::runtime_error& error) {
      received = 0;
      // The plugin refuses at once a peer whose version, network or settings differ.
      if (std::string_view(error.what()).starts_with("connect failed")) refusal = error.what();
    }
    const std::vector<char> outcomes = crew_.team.gather(received);
    for (int from = order.back(); const int to : order) {
      if (outcomes[to] == 0) broken.emplace_back(from, to);
      if (outcomes[to] != 0)
        std::erase_if(suspects, [&](int rank) { return rank == from || rank == to; });
      from = to;
    }
  }

  Crew& crew_;
  const std::chrono::seconds patience_;
  std::optional<Probe> probe_;
};

// Gives whether the rail was tried and sound. A node that alone is cut off joins `cut_off`.
bool judge(RailTrial& trial, const Crew& crew, std::map<int, std::vector<std::string>>& cut_off,
           Findings& shared) {
  const std::vector<int> suspects = trial.find_suspects();
  const auto nic_of = [&](int rank) {
    return formatted("{} of {}", trial.entrants[rank].nic.text(), crew.nodes[rank]);
  };
  if (!suspects.empty() && suspects.size() == trial.ring.size()) {
    const std::string ends =
        suspects.size() == 2 ? formatted("{} and {}", nic_of(suspects[0]), nic_of(suspects[1]))
                             : formatted("any nodes, on the rail that is {}", nic_of(suspects[0]));
    shared.fail(kTogether, "nothing passes between " + ends,
                formatted("if other rails work, check those NICs; else {}", kCheckNetwork));
    return false;
  }
  for (const int rank : suspects) cut_off[rank].push_back(trial.entrants[rank].nic.text());
  for (const auto& [from, to] : trial.broken) {
    if (std::ranges::count(suspects, from) + std::ranges::count(suspects, to) > 0) continue;
    shared.fail(kTogether,
                formatted("nothing passes from {} to {}, though each reaches another node",
                          nic_of(from), nic_of(to)),
                kCheckNetwork);
  }
  return trial.broken.empty() && trial.ring.size() == crew.nodes.size();
}

}  // namespace

void check_transfers(Crew& crew, const std::string& library, const std::vector<std::string>& rails,
                     std::chrono::seconds patience, Findings& own, Findings& shared) {
  const std::vector<std::size_t> counts = crew.team.gather(rails.size());
  const std::size_t most = std::ranges::max(counts);
  if (!rails.empty() && rails.size() < most) {
    own.fail(kTogether, formatted("it has {} rail(s), and another node {}", rails.size(), most),
             "compare `weft topo` on the two, and look for a missing NIC in dmesg");
  }
  std::vector<std::string> failures;
  std::size_t alone = 0, together = 0;
  std::map<int, std::vector<std::string>> cut_off;
  for (std::size_t rail = 0; rail < most; ++rail) {
    RailTrial trial(crew, library, rail < rails.size() ? rails[rail] : "", patience);
    if (!trial.failure.empty()) failures.push_back(trial.failure);
    alone += trial.works_alone();
    together += judge(trial, crew, cut_off, shared);
    if (!trial.refusal.empty()) own.fail(kTogether, trial.refusal);
  }
  // Beside a rail that works, the cause is the NIC, whatever the plugin has guessed.
  for (const std::string& failure : failures) {
    const bool has_remedy = alone == 0 && failure.find("Remedy") != std::string::npos;
    own.fail(kAlone, failure, has_remedy ? "" : kCheckNic);
  }
  if (alone > 0)
    own.ok(kAlone,
           formatted("{} of {} rail(s) carried 1 MiB to themselves, intact", alone, rails.size()));
  if (together > 0 && crew.nodes.size() > 1)
    shared.ok(kTogether, formatted("{} of {} rail(s) carried 1 MiB round all the nodes, intact",
                                   together, most));
  for (const auto& [rank, nics] : cut_off) {
    const bool wholly = nics.size() == counts[rank];
    shared.add({kTogether,
                Verdict::failure,
                wholly ? "it reaches no other node, on any rail"
                       : formatted("no other node is reached by {}", joined(nics, ", ")),
                wholly ? kCheckNetwork : kCheckNic,
                {crew.nodes[rank]}});
  }
}

}  // namespace weft::doctor
