// Builds NCCL's collectives out of operations for the proxies and kernels for the GPUs, and times
// them.
#include <bit>
#include <functional>

#include "model/cluster.h"
#include "model/scenarios.h"
#include "model/threads.h"

namespace model {
namespace {

// How long before its kernel starts a proxy learns of an operation, if the host is not running
// ahead of the GPU.
constexpr Nanoseconds kLaunchTime = 4 * kMicrosecond;

// Queues one collective's operations on the proxies, and adds its blocks to each rank's kernel.
using Planner = std::function<void(Protocol, std::vector<Kernel>&)>;

// Makes a transfer, and queues it on both proxies as an operation of its own.
Transfer* queue_transfer(Cluster& cluster, Connection& connection, Protocol protocol,
                         std::size_t messages) {
  Transfer* transfer = &cluster.transfer(connection, protocol, messages);
  cluster[connection.sender.comm.rank].proxy.add_send(*transfer);
  cluster[connection.receiver.comm.rank].proxy.add_receive({&transfer, 1});
  return transfer;
}

Block repeated(std::size_t count, const Step& step) { return {std::vector(count, step)}; }

// Runs collectives back to back, with the host ahead of the GPU as in nccl-tests, and returns the
// mean time from the end of one to the end of the next.
Figures time_collectives(Cluster& cluster, const Scenario& scenario, const Planner& plan) {
  std::size_t warm_up = 4, timed = scenario.ranks > 2 ? 10 : 40;
  if (scenario.iterations != 0) {
    timed = scenario.iterations;
  } else if (scenario.rounds > 2) {  // A long collective averages out the jitter by itself.
    warm_up = 1;
    timed = 2;
  }

  threads::pass_time(200 * kMicrosecond);  // The last packets of the set-up arrive.
  for (std::size_t i = 0; i < warm_up + timed; ++i) {
    std::vector<Kernel> kernels(scenario.ranks);
    plan(scenario.protocols[i % scenario.protocols.size()], kernels);
    for (std::size_t rank = 0; rank < scenario.ranks; ++rank) {
      cluster[rank].gpu.launch(std::move(kernels[rank]), clock::now + 30 * kMicrosecond,
                               static_cast<double>(scenario.gap) * kMicrosecond);
    }
  }
  const std::size_t operations = network.operations, completions = network.completions;
  cluster.run();

  Nanoseconds sum = 0;
  for (std::size_t rank = 0; rank < scenario.ranks; ++rank) {
    const std::vector<Nanoseconds>& ends = cluster[rank].gpu.kernel_ends();
    sum += ends.back() - ends[warm_up - 1];
  }
  const auto messages = static_cast<double>(cluster.messages());
  return {{"us", sum / static_cast<double>(scenario.ranks * timed) / kMicrosecond},
          {"operations", static_cast<double>(network.operations - operations) / messages},
          {"completions", static_cast<double>(network.completions - completions) / messages}};
}

// The parent of a rank other than 0 in NCCL's binary tree, whose root has one child.
std::size_t parent_in_tree(std::size_t rank, std::size_t ranks) {
  const std::size_t lowest_bit = std::size_t{1} << std::countr_zero(rank);
  const std::size_t above = (rank ^ lowest_bit) | lowest_bit << 1;
  return above < ranks ? above : rank ^ lowest_bit;
}

}  // namespace

// An all-reduce, in which each chunk goes twice round the ring.
Figures time_ring(Net& net, const Scenario& scenario) {
  const std::size_t ranks = scenario.ranks, hops = 2 * (ranks - 1);
  Cluster cluster(net);
  Connections connections(net, scenario.bytes);
  std::vector<std::vector<Connection*>> rings(scenario.channels);
  for (std::vector<Connection*>& ring : rings) {
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      ring.push_back(&connections.open_private(rank, (rank + 1) % ranks, 2));
    }
  }

  return time_collectives(cluster, scenario, [&](Protocol protocol, std::vector<Kernel>& kernels) {
    const std::size_t slices = protocol == kSimple ? 2 : 1;
    for (const std::vector<Connection*>& ring : rings) {
      std::vector<Transfer*> sent_by(ranks);
      for (std::size_t rank = 0; rank < ranks; ++rank) {
        sent_by[rank] =
            queue_transfer(cluster, *ring[rank], protocol, scenario.rounds * hops * slices);
      }
      for (std::size_t rank = 0; rank < ranks; ++rank) {
        std::vector<Step>& steps = kernels[rank].emplace_back().steps;
        Transfer *input = sent_by[(rank + ranks - 1) % ranks], *output = sent_by[rank];
        for (std::size_t round = 0; round < scenario.rounds; ++round) {
          steps.insert(steps.end(), slices, {{}, {output}});
          steps.insert(steps.end(), (hops - 1) * slices, {{input}, {output}});
          steps.insert(steps.end(), slices, {{input}, {}});
        }
      }
    }
  });
}

// An all-reduce, which reduces up a tree and broadcasts down it. Odd channels mirror the tree.
Figures time_tree(Net& net, const Scenario& scenario) {
  struct Edge {
    std::size_t child, parent;
    Connection *up, *down;
  };
  const std::size_t ranks = scenario.ranks;
  Cluster cluster(net);
  Connections connections(net, scenario.bytes);
  std::vector<std::vector<Edge>> trees(scenario.channels);
  for (std::size_t channel = 0; channel < trees.size(); ++channel) {
    const auto mirrored = [&](std::size_t rank) { return channel % 2 ? ranks - 1 - rank : rank; };
    for (std::size_t rank = 1; rank < ranks; ++rank) {
      const std::size_t child = mirrored(rank), parent = mirrored(parent_in_tree(rank, ranks));
      trees[channel].push_back({child, parent, &connections.open_private(child, parent, 1),
                                &connections.open_private(parent, child, 1)});
    }
  }

  return time_collectives(cluster, scenario, [&](Protocol protocol, std::vector<Kernel>& kernels) {
    for (const std::vector<Edge>& tree : trees) {
      std::vector<Step> reduce(ranks), broadcast(ranks);
      for (const Edge& edge : tree) {
        Transfer* up = queue_transfer(cluster, *edge.up, protocol, scenario.rounds);
        Transfer* down = queue_transfer(cluster, *edge.down, protocol, scenario.rounds);
        reduce[edge.child].outputs = {up};
        reduce[edge.parent].inputs.push_back(up);
        broadcast[edge.child].inputs = {down};
        broadcast[edge.parent].outputs.push_back(down);
      }
      for (std::size_t rank = 0; rank < ranks; ++rank) {
        if (reduce[rank].outputs.empty()) {  // The root does both in one step.
          reduce[rank].outputs = broadcast[rank].outputs;
        } else {
          kernels[rank].push_back(repeated(scenario.rounds, broadcast[rank]));
        }
        kernels[rank].push_back(repeated(scenario.rounds, reduce[rank]));
      }
    }
  });
}

// Each rank stands for one of a node's proxies under PXN. It sends for all `group` GPUs of its node
// to one GPU of every other node, on a channel for each such node. With NCCL_NET_SHARED_BUFFERS=0,
// each pair of GPUs has a comm, buffers and operations of its own, and small messages go by LL.
Figures time_all_to_all(Net& net, const Scenario& scenario) {
  const std::size_t ranks = scenario.ranks;
  const bool shared = nccl_setting("NCCL_NET_SHARED_BUFFERS", 1) != 0;
  const bool by_ll = !shared && std::cmp_less_equal(scenario.bytes * scenario.rounds,
                                                    nccl_setting("NCCL_P2P_LL_THRESHOLD", 16384));
  Cluster cluster(net);
  Connections connections(net, by_ll ? 2 * scenario.bytes : scenario.bytes);  // LL adds flags.
  const std::size_t slots = (ranks - 1) * kSharedSlots;
  std::vector<Buffer*> sources(ranks * scenario.group), targets(ranks);
  for (Buffer*& source : sources) source = &connections.shared_buffer(slots);
  for (Buffer*& target : targets) target = &connections.shared_buffer(slots);

  std::vector<std::vector<Connection*>> routes;
  for (std::size_t distance = 1; distance < ranks; ++distance) {
    for (std::size_t from = 0; from < ranks; ++from) {
      const std::size_t to = (from + distance) % ranks;
      std::vector<Connection*>& route = routes.emplace_back();
      Comms comms{};
      for (std::size_t gpu = from * scenario.group; route.size() < scenario.group; ++gpu) {
        if (!shared) {
          route.push_back(&connections.open_private(from, to, 1));
          continue;
        }
        if (route.empty() || net.largest_group() == 1) comms = net.connect(from, to);
        route.push_back(&connections.open_shared(comms, static_cast<int>(gpu), *sources[gpu],
                                                 *targets[to], (distance - 1) * kSharedSlots));
      }
    }
  }

  return time_collectives(cluster, scenario, [&](Protocol, std::vector<Kernel>& kernels) {
    for (const std::vector<Connection*>& route : routes) {
      const std::size_t from = route[0]->sender.comm.rank, to = route[0]->receiver.comm.rank;
      std::vector<Transfer*> transfers;
      for (Connection* connection : route) {
        Transfer& transfer = cluster.transfer(*connection, by_ll ? kLL : kSimple, scenario.rounds);
        transfers.push_back(&transfer);
        cluster[from].proxy.add_send(transfer);
        if (!shared) cluster[to].proxy.add_receive({&transfers.back(), 1});
        kernels[from].push_back(repeated(scenario.rounds, {{}, {&transfer}}));
        kernels[to].push_back(repeated(scenario.rounds, {{&transfer}, {}}));
      }
      if (shared) cluster[to].proxy.add_receive(transfers);
    }
  });
}

// Rank 1's kernel starts `delay` after rank 0's, which sends it one message. The result is the mean
// time from that late start to the kernel's end. LL and LL128 take a collective's connection, and
// Simple takes that of a send and a receive, as between the stages of a pipeline.
Figures time_late_receiver(Net& net, const Scenario& scenario) {
  constexpr std::size_t kWarmUp = 2 * kSteps;
  const std::size_t timed = scenario.iterations ? scenario.iterations : 8 * kSteps;
  const Protocol protocol = scenario.protocols.front();
  Cluster cluster(net);
  Connections connections(net, scenario.bytes);
  Connection& connection =
      protocol == kSimple
          ? connections.open_shared(net.connect(0, 1), 0, connections.shared_buffer(kSharedSlots),
                                    connections.shared_buffer(kSharedSlots), 0)
          : connections.open_private(0, 1, 1);

  Nanoseconds sum = 0;
  for (std::size_t i = 0; i < kWarmUp + timed; ++i) {
    threads::pass_time(static_cast<double>(scenario.gap) * kMicrosecond);
    Transfer* transfer = queue_transfer(cluster, connection, protocol, 1);
    cluster[1].time = clock::now + static_cast<double>(scenario.delay) * kMicrosecond;
    const Nanoseconds late_start = cluster[1].time + kLaunchTime;
    cluster[0].gpu.launch({repeated(1, {{}, {transfer}})}, clock::now + kLaunchTime, 0);
    cluster[1].gpu.launch({repeated(1, {{transfer}, {}})}, late_start, 0);
    cluster.run();
    if (i >= kWarmUp) sum += cluster[1].gpu.kernel_ends().back() - late_start;
  }
  return {{"us", sum / static_cast<double>(timed) / kMicrosecond}};
}

}  // namespace model
