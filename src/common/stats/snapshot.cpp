// Arithmetic on traffic counters, and the binary encoding of a snapshot.
#include "common/stats/snapshot.h"

#include <algorithm>
#include <bit>
#include <functional>

namespace weft::stats {
namespace {

// The version of the encoding. Raise it whenever a record that visit() copies changes.
constexpr std::uint64_t kLayout = 3;

Traffic& combine(Traffic& into, const Traffic& other, auto operation) {
  using Words = std::array<std::uint64_t, sizeof(Traffic) / sizeof(std::uint64_t)>;
  Words words{};
  std::ranges::transform(std::bit_cast<Words>(into), std::bit_cast<Words>(other), words.begin(),
                         operation);
  return into = std::bit_cast<Traffic>(words);
}

// Walks a snapshot in the order of its encoding, for both encode and decode. Calls `copy` on each
// record. For a list, it first calls `copy` on the length and then `resize` on the list. Returns
// false as soon as `copy` or `resize` returns false, or if the encoding's version is not kLayout.
bool visit(auto& snapshot, auto copy, auto resize) {
  const auto list = [&](auto& items, auto each) {
    std::uint64_t count = items.size();
    return copy(count) && resize(items, count) && std::ranges::all_of(items, each);
  };
  std::uint64_t layout = kLayout;
  const auto device = [&](auto& one) {
    return copy(one.totals) && copy(one.failover) && list(one.rails, copy) &&
           list(one.peers, copy) && list(one.pending, copy);
  };
  return copy(layout) && layout == kLayout && copy(snapshot.process) && copy(snapshot.job) &&
         copy(snapshot.version) && copy(snapshot.launch) && list(snapshot.communicators, copy) &&
         list(snapshot.devices, device) && copy(snapshot.answer.request) &&
         list(snapshot.answer.findings, copy) && copy(snapshot.taken_at);
}

}  // namespace

void Traffic::add_latency(std::chrono::nanoseconds time) {
  const auto nanoseconds = static_cast<std::uint64_t>(std::max<std::int64_t>(time.count(), 1));
  latency_ns += nanoseconds;
  ++latencies[std::min<std::uint64_t>(std::bit_width((nanoseconds - 1) / 1000), kBuckets - 1)];
}

Traffic& Traffic::operator+=(const Traffic& other) { return combine(*this, other, std::plus()); }
Traffic& Traffic::operator-=(const Traffic& other) {
  return combine(*this, other, [](auto now, auto then) { return now - std::min(now, then); });
}

std::string encode(const Snapshot& snapshot) {
  std::string bytes;
  const auto append = [&](const auto& record) {
    bytes.append(reinterpret_cast<const char*>(&record), sizeof record);
    return true;
  };
  visit(snapshot, append, [](const auto&, std::uint64_t) { return true; });
  return bytes;
}

std::optional<Snapshot> decode(std::string_view bytes) {
  const auto take = [&](auto& record) {
    if (bytes.size() < sizeof record) return false;
    bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&record), sizeof record));
    return true;
  };
  const auto resize = [&](auto& items, std::uint64_t count) {
    if (count > bytes.size() / sizeof(items[0])) return false;
    items.resize(count);
    return true;
  };
  Snapshot snapshot;
  const auto unknown = [](const Pending& one) {
    return one.work > Work::window || one.awaited > Awaited::part;
  };
  const auto sound = [&](const Device& device) {
    return device.rails.size() <= kMaxRails && std::ranges::none_of(device.pending, unknown);
  };
  if (!visit(snapshot, take, resize) || !std::ranges::all_of(snapshot.devices, sound)) return {};
  return snapshot;
}

}  // namespace weft::stats
