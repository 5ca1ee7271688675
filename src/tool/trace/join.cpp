// NCCL's range ends once a collective is enqueued, and a program may enqueue many before the first
// has run, so a transfer does not simply belong to the latest call. This file cuts each process's
// calls into batches at the moments when it had no receive open, and unites the batches of
// different processes that share transfers. split_batch() then separates a batch's calls.
//
// Receives count for more than sends. A collective cannot finish on the GPU before its receives do,
// but its last sends can still be open, or not yet started, when the program makes its next call.
#include "tool/trace/join.h"

#include <set>

#include "tool/trace/split_batch.h"

namespace weft::tool::trace {
namespace {

// Returns the calls of each process, without those that cannot have used the network. Those are the
// calls on a communicator within one node, by a process that also has one that spans nodes.
std::vector<std::vector<NcclCall>> network_calls(const std::vector<Process>& processes) {
  std::map<std::uint64_t, std::set<std::string_view>> nodes;
  for (const Process& process : processes) {
    for (const NcclCall& call : process.nccl.calls) {
      if (call.communicator) nodes[*call.communicator].insert(process.host);
    }
  }
  const auto spans_nodes = [&](const NcclCall& call) {
    return call.communicator && nodes[*call.communicator].size() > 1;
  };
  std::vector<std::vector<NcclCall>> all;
  for (const Process& process : processes) {
    std::vector<NcclCall>& calls = all.emplace_back(process.nccl.calls);
    if (std::ranges::none_of(calls, spans_nodes)) continue;
    std::erase_if(calls,
                  [&](const NcclCall& call) { return call.communicator && !spans_nodes(call); });
  }
  return all;
}

// One send or receive of a process.
struct Activity {
  Interval time;
  bool receive;
  // Whether the transfer's receive was recorded, by this process or by its peer.
  bool receive_recorded;
};

// The batches of all processes, in sets that belong to the same collectives.
class Batches {
 public:
  // Successive calls of one process, which it made without waiting for the earlier ones to finish.
  struct Batch {
    std::size_t process;
    std::vector<NcclCall> calls;
  };

  // Cuts the calls of the next process into batches. A call starts a batch if transfers followed
  // the call before it, and all have ended. An open send is disregarded if its own receive was
  // recorded and this process has received something since the call before.
  void add_process(const std::vector<NcclCall>& calls, std::vector<Activity> activities) {
    const std::size_t process = starts_.size();
    auto& starts = starts_.emplace_back();
    std::ranges::sort(activities, {}, [](const Activity& one) { return one.time.start; });
    auto next = activities.begin();
    Nanos open_until = INT64_MIN, sends_open_until = INT64_MIN;
    for (const NcclCall& call : calls) {
      const auto first = next;
      bool received = false;
      for (; next != activities.end() && next->time.start < call.time; ++next) {
        received |= next->receive;
        Nanos& until = !next->receive && next->receive_recorded ? sends_open_until : open_until;
        until = std::max(until, next->time.end);
      }
      const bool idle = open_until <= call.time && (received || sends_open_until <= call.time);
      if (starts.empty() || (next != first && idle)) {
        starts[call.time] = batches_.size();
        parents_.push_back(batches_.size());
        batches_.push_back({process, {}});
      }
      batches_.back().calls.push_back(call);
      // Ranks that share no connection, such as two on one node, are related only by the number of
      // the call.
      if (call.number) {
        const auto key = std::pair(call.communicator, *call.number);
        unite(by_number_.try_emplace(key, batches_.size() - 1).first->second, batches_.size() - 1);
      }
    }
  }

  // Returns the batch in which one end of a transfer started, or nothing if that end was not
  // recorded or started before its process's first call.
  std::optional<std::size_t> find(const End& end, const Side& side) const {
    if (!side.whole) return {};
    const auto& starts = starts_[end.process];
    const auto after = starts.upper_bound(side.whole->start);
    if (after == starts.begin()) return {};
    return std::prev(after)->second;
  }

  void unite(std::size_t one, std::size_t other) { parents_[set_of(one)] = set_of(other); }
  // Returns a number that all the batches of one set have in common.
  std::size_t set_of(std::size_t batch) {
    while (parents_[batch] != batch) batch = parents_[batch] = parents_[parents_[batch]];
    return batch;
  }
  const std::vector<Batch>& all() const { return batches_; }

 private:
  std::vector<Batch> batches_;
  // For each batch, another of the same set, or the batch itself if it gives the set its number.
  std::vector<std::size_t> parents_;
  // For each process, its batches by the time of their first call.
  std::vector<std::map<Nanos, std::size_t>> starts_;
  // A batch that holds the call with this communicator and this NcclCall::number.
  std::map<std::pair<std::optional<std::uint64_t>, std::uint64_t>, std::size_t> by_number_;
};

void lower_to(std::optional<Nanos>& earliest, Nanos time) {
  earliest = std::min(earliest.value_or(time), time);
}

void note_members_times(JoinedCollective& collective) {
  for (const auto& [connection, transfer] : collective.transfers) {
    if (const auto& send = transfer->send.whole) {
      Member& member = collective.members[connection->sender.process];
      lower_to(member.first_send, send->start);
      member.end = std::max(member.end.value_or(send->end), send->end);
    }
    if (const auto& recv = transfer->recv.whole) {
      Member& member = collective.members[connection->receiver.process];
      lower_to(member.first_recv, recv->start);
      member.end = std::max(member.end.value_or(recv->end), recv->end);
    }
  }
}

}  // namespace

std::vector<JoinedCollective> join_collectives(const Recording& recording) {
  const std::vector<TransferRef> transfers = recording.transfers();
  std::vector<std::vector<Activity>> activities(recording.processes.size());
  for (const auto& [connection, transfer] : transfers) {
    const auto &send = transfer->send.whole, &recv = transfer->recv.whole;
    if (send) activities[connection->sender.process].push_back({*send, false, recv.has_value()});
    if (recv) activities[connection->receiver.process].push_back({*recv, true, true});
  }
  Batches batches;
  const auto calls = network_calls(recording.processes);
  for (std::size_t process = 0; process < calls.size(); ++process)
    batches.add_process(calls[process], std::move(activities[process]));

  std::vector<std::pair<std::size_t, TransferRef>> placed;
  // For each connection and batch of its receiver, the sender's earliest batch that sent in it.
  std::map<std::pair<const Connection*, std::size_t>, std::size_t> first_sent;
  for (const TransferRef& ref : transfers) {
    const auto sent = batches.find(ref.connection->sender, ref.transfer->send);
    const auto received = batches.find(ref.connection->receiver, ref.transfer->recv);
    if (sent || received) placed.emplace_back(received ? *received : *sent, ref);
    if (!sent || !received) continue;
    std::size_t& first = first_sent.try_emplace({ref.connection, *received}, *sent).first->second;
    first = std::min(first, *sent);
  }
  for (const auto& [receiving, sent] : first_sent) batches.unite(receiving.second, sent);
  std::map<std::size_t, UnitedBatch> sets;
  for (const auto& [batch, ref] : placed) sets[batches.set_of(batch)].transfers.push_back(ref);
  for (std::size_t i = 0; i < batches.all().size(); ++i) {
    const auto set = sets.find(batches.set_of(i));
    if (set == sets.end()) continue;
    const Batches::Batch& batch = batches.all()[i];
    std::vector<NcclCall>& own = set->second.calls[batch.process];
    own.insert(own.end(), batch.calls.begin(), batch.calls.end());
  }

  std::vector<JoinedCollective> collectives;
  for (const auto& [number, set] : sets) {
    for (JoinedCollective& collective : split_batch(set, recording.processes)) {
      note_members_times(collective);
      collectives.push_back(std::move(collective));
    }
  }
  return collectives;
}

}  // namespace weft::tool::trace
