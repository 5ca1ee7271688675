// A connection carries the messages of one communicator's calls in the order of the calls. This
// file finds the message at which each call ends from the calls' sizes.
#include "tool/trace/split_batch.h"

#include <cmath>
#include <utility>

namespace weft::tool::trace {
namespace {

// Where calls differ, the bytes before a cut may be off by this share of the smaller of the two
// calls beside the cut, because NCCL pads its messages.
constexpr double kCutTolerance = 0.01;

// Returns whether every rank made the same calls on one communicator, and all of them finished.
bool can_split(const UnitedBatch& batch) {
  const std::vector<NcclCall>& calls = batch.calls.begin()->second;
  for (const auto& [process, own] : batch.calls) {
    if (!std::ranges::equal(own, calls, &NcclCall::same_work)) return false;
  }
  for (const NcclCall& call : calls) {
    if (call.communicator != calls[0].communicator) return false;
    if ((!call.bytes || !calls[0].bytes) && !call.same_work(calls[0])) return false;
  }
  return std::ranges::all_of(batch.transfers, [](const TransferRef& ref) {
    return ref.transfer->send.finished && ref.transfer->recv.finished;
  });
}

// Returns the share of a connection's bytes that comes before each call, followed by 1. In a ring,
// an all-gather or a reduce-scatter sends its size for each other rank, and an all-reduce sends
// twice its size divided by the number of ranks. Calls of unknown size are assumed to be equal.
std::vector<double> expected_shares(const std::vector<NcclCall>& calls, std::size_t ranks) {
  std::vector<double> shares{0};
  for (const NcclCall& call : calls) {
    const double factor = call.name == "ncclAllReduce" ? 2.0 / static_cast<double>(ranks) : 1;
    const auto bytes = std::max<std::uint64_t>(call.bytes.value_or(1), 1);
    shares.push_back(shares.back() + factor * static_cast<double>(bytes));
  }
  const double total = shares.back();
  for (double& share : shares) share /= total;
  return shares;
}

// The transfers of one batch on one connection, in the order in which they started.
class Messages {
 public:
  explicit Messages(std::vector<TransferRef> transfers) : transfers_(std::move(transfers)) {
    const bool received = std::ranges::all_of(
        transfers_, [](const TransferRef& ref) { return ref.transfer->recv.whole.has_value(); });
    const bool sent = std::ranges::all_of(
        transfers_, [](const TransferRef& ref) { return ref.transfer->send.whole.has_value(); });
    if (!received && !sent) return;
    std::ranges::stable_sort(transfers_, {}, [&](const TransferRef& ref) {
      return (received ? ref.transfer->recv : ref.transfer->send).whole->start;
    });
    Nanos open_until = INT64_MIN;
    bytes_before_.push_back(0);
    for (const auto& [connection, transfer] : transfers_) {
      bytes_before_.push_back(bytes_before_.back() + static_cast<double>(transfer->bytes()));
      none_open_.push_back(received && open_until <= transfer->recv.whole->start);
      if (received) open_until = std::max(open_until, transfer->recv.whole->end);
    }
  }

  // Returns the index of the message that has `share` of the bytes before it, within `tolerance`,
  // which is also a share. Calls that are `identical` cause identical messages, so their cut must
  // be exact. Other calls may use different protocols, so their cut must be confirmed by the
  // receives: NCCL posts none for a call until those of the call before it have ended.
  std::optional<std::size_t> cut(double share, double tolerance, bool identical) const {
    if (bytes_before_.empty()) return {};
    const double wanted = share * bytes_before_.back();
    const double slack = identical ? 0.5 : tolerance * bytes_before_.back();
    // Empty messages give several cuts the same bytes. The number of messages then decides.
    const auto distance = [&](std::size_t i) {
      return std::abs(static_cast<double>(i) - share * static_cast<double>(transfers_.size()));
    };
    std::optional<std::size_t> best;
    for (auto i = static_cast<std::size_t>(std::ranges::lower_bound(bytes_before_, wanted - slack) -
                                           bytes_before_.begin());
         i < transfers_.size() && bytes_before_[i] <= wanted + slack; ++i) {
      const bool confirmed = identical ? distance(i) < 0.001 : none_open_[i];
      if (i > 0 && confirmed && (!best || distance(i) < distance(*best))) best = i;
    }
    return best;
  }

  // Appends to `to` the transfers that are before the index `end` and have not yet been taken.
  void take(std::size_t end, std::vector<TransferRef>& to) {
    for (; taken_ < std::min(end, transfers_.size()); ++taken_) to.push_back(transfers_[taken_]);
  }

 private:
  std::vector<TransferRef> transfers_;
  // The bytes of the messages before each index, up to and including transfers_.size(). Empty if
  // neither end recorded all the messages.
  std::vector<double> bytes_before_;
  // Whether each message's receive was posted after all earlier receives had ended.
  std::vector<bool> none_open_;
  std::size_t taken_ = 0;
};

JoinedCollective unsplit(const UnitedBatch& batch) {
  JoinedCollective whole{.transfers = batch.transfers};
  for (const auto& [process, calls] : batch.calls) {
    whole.members[process].called = calls.front().time;
    if (calls.size() > whole.calls.size()) whole.calls = calls;
  }
  return whole;
}

}  // namespace

std::vector<JoinedCollective> split_batch(const UnitedBatch& batch,
                                          const std::vector<Process>& processes) {
  const auto& [first_process, first_calls] = *batch.calls.begin();
  const std::vector<NcclCall>& calls = first_calls;
  if (calls.size() == 1 || !can_split(batch)) return {unsplit(batch)};

  std::vector<Messages> connections;
  for (auto from = batch.transfers.begin(); from != batch.transfers.end();) {
    const auto to = std::find_if(from, batch.transfers.end(), [&](const TransferRef& ref) {
      return ref.connection != from->connection;
    });
    connections.emplace_back(std::vector(from, to));
    from = to;
  }
  const NcclCalls& nccl = processes[first_process].nccl;
  const std::vector<double> shares = expected_shares(
      calls, nccl.communicators_created == 1 && nccl.ranks > 0 ? nccl.ranks : batch.calls.size());
  const bool identical = std::ranges::all_of(
      calls, [&](const NcclCall& call) { return call.bytes && call.same_work(calls[0]); });

  std::vector<JoinedCollective> collectives;
  JoinedCollective open;
  for (std::size_t call = 0; call < calls.size(); ++call) {
    for (const auto& [process, own] : batch.calls)
      open.members.try_emplace(process, Member{.called = own[call].time});
    open.calls.push_back(calls[call]);
    std::vector<std::size_t> cuts;
    if (call + 1 == calls.size()) {
      cuts.assign(connections.size(), SIZE_MAX);
    } else {
      const double share = shares[call + 1];
      const double smaller = std::min(share - shares[call], shares[call + 2] - share);
      for (const Messages& messages : connections) {
        const auto cut = messages.cut(share, kCutTolerance * smaller, identical);
        if (!cut) break;
        cuts.push_back(*cut);
      }
    }
    if (cuts.size() < connections.size()) continue;
    for (std::size_t i = 0; i < cuts.size(); ++i) connections[i].take(cuts[i], open.transfers);
    if (!open.transfers.empty()) collectives.push_back(std::exchange(open, {}));
  }
  return collectives;
}

}  // namespace weft::tool::trace
