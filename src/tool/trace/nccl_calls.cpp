// Interprets the names and payloads that NCCL 2.14 to 2.30 give their NVTX ranges.
#include "tool/trace/nccl_calls.h"

#include <algorithm>
#include <array>
#include <map>

#include "tool/trace/event_fields.h"

namespace weft::tool::trace {
namespace {

constexpr std::array<std::string_view, 10> kCommunicationCalls{
    "ncclAllGather", "ncclAllReduce",     "ncclAlltoAll", "ncclBroadcast", "ncclGather",
    "ncclReduce",    "ncclReduceScatter", "ncclScatter",  "ncclSend",      "ncclRecv"};
constexpr std::string_view kGroupStart = "ncclGroupStart", kGroupEnd = "ncclGroupEnd";
// Replaying a CUDA graph calls no function of NCCL's API. From release 2.15.5, NCCL has this range
// where it hands the graph's network operations to its proxy thread.
constexpr std::string_view kGraphCallback = "hostStreamPlanCallback";

bool is_point_to_point(const NcclCall& call) {
  return call.name == "ncclSend" || call.name == "ncclRecv";
}

// Returns one call that stands for all the calls of a group, which NCCL runs together.
NcclCall as_one_call(const std::vector<NcclCall>& group, Nanos launched) {
  NcclCall whole = group.front();
  whole.time = launched;
  for (std::size_t i = 1; i < group.size(); ++i) {
    const NcclCall& call = group[i];
    if (call.name != whole.name) whole.name = "NCCL group";
    if (call.communicator != whole.communicator) whole.communicator.reset();
    whole.bytes =
        whole.bytes && call.bytes ? std::optional(*whole.bytes + *call.bytes) : std::nullopt;
  }
  if (whole.name != group.front().name && std::ranges::all_of(group, is_point_to_point))
    whole.name = "ncclSend/ncclRecv";
  return whole;
}

}  // namespace

void NcclRanges::add(const ExportedEvent& event) {
  const std::string_view name = event.name;
  const bool creates = name.starts_with("ncclCommInit") || name == "ncclCommSplit" ||
                       name == "ncclCommShrink" || name == "ncclCommGrow";
  if (!creates && name != kGroupStart && name != kGroupEnd && name != kGraphCallback &&
      std::ranges::count(kCommunicationCalls, name) == 0)
    return;
  EventFields fields;
  try {
    if (!event.json.empty()) fields.parse(event.json);
  } catch (const DamagedEvent&) {
    // A payload of NCCL's that cannot be read must not make Weft's own events unusable. The range
    // is then treated like one from a release that has no payloads.
    fields = {};
  }
  const auto communicator = fields.optional_number<std::uint64_t>("NCCL communicator ID");
  if (creates) {
    created_[communicator] = event.time.start;
    ++result_.communicators_created;
    const unsigned ranks = fields.optional_number<unsigned>("No. of ranks").value_or(0);
    if (ranks <= result_.ranks) return;
    result_.ranks = ranks;
    result_.rank = fields.optional_number<unsigned>("Rank");
    return;
  }
  // Before release 2.25, ncclBroadcast, ncclSend and ncclRecv call their size "Bytes".
  const char* size = fields.has("Bytes") ? "Bytes" : "Message size [bytes]";
  ranges_.push_back({.call = {.name = std::string(name == kGraphCallback ? "CUDA graph" : name),
                              .time = event.time.start,
                              .bytes = fields.optional_number<std::uint64_t>(size),
                              .communicator = communicator},
                     .end = event.time.end,
                     .thread = event.thread});
}

void NcclRanges::number_calls() {
  std::map<std::optional<std::uint64_t>, std::uint64_t> counts;
  for (Range& range : ranges_) {
    NcclCall& call = range.call;
    if (is_point_to_point(call) || std::ranges::count(kCommunicationCalls, call.name) == 0)
      continue;
    const std::uint64_t number = counts[call.communicator]++;
    const auto created = created_.find(call.communicator);
    if (created == created_.end()) continue;
    // Without ids, the calls are known to share a communicator only if the process created just
    // one, before any of them.
    if (call.communicator ||
        (result_.communicators_created == 1 && (number > 0 || created->second < call.time))) {
      call.number = number;
    } else {
      created_.erase(created);
    }
  }
}

NcclCalls NcclRanges::finish() {
  struct Thread {
    // The number of ncclGroupStart calls that have had no ncclGroupEnd, and the calls since the
    // first of them.
    unsigned depth = 0;
    std::vector<NcclCall> group;
    // The end of the thread's latest range that is not inside another.
    Nanos busy_until = INT64_MIN;
  };
  std::map<std::int64_t, Thread> threads;
  std::ranges::stable_sort(ranges_, {}, [](const Range& range) { return range.call.time; });
  number_calls();
  for (const Range& range : ranges_) {
    Thread& thread = threads[range.thread];
    // Some releases open and close a group of their own inside ncclSend and ncclRecv.
    if (range.call.time < thread.busy_until) continue;
    thread.busy_until = range.end;
    if (range.call.name == kGroupStart) {
      ++thread.depth;
    } else if (range.call.name != kGroupEnd) {
      (thread.depth > 0 ? thread.group : result_.calls).push_back(range.call);
    } else if (thread.depth > 0) {
      --thread.depth;
      if (thread.depth > 0 || thread.group.empty()) continue;
      result_.calls.push_back(as_one_call(thread.group, range.call.time));
      thread.group.clear();
    }
  }
  return std::move(result_);
}

}  // namespace weft::tool::trace
