// The grant table's rarer work: grants that arrive out of order, and new keys.
#include "engine/p2p/grants.h"

#include <algorithm>

namespace weft::engine {

// The claim on the pool of grant records covers the grants that may be held, those that unfinished
// writes keep, and one more, because an out-of-order grant is applied before its record is freed.
GrantTable::GrantTable(Pool<GrantRecord>& pool) : records_(pool, kMaxHeld + kMaxEntries + 1) {}

GrantTable::~GrantTable() {
  for (GrantRecord& grant : open_) spend(grant);
  for (GrantRecord& grant : out_of_order_) spend(grant);
  assert(held_ == 0);
}

bool GrantTable::add_out_of_turn(wire::Grant frame, std::span<const RemoteKey> keys) {
  const auto same = [&](const GrantRecord& grant) { return grant.frame.entry == frame.entry; };
  if (precedes(frame.entry, next_entry_) || out_of_order_.find(same)) return true;
  if (held_ == kMaxHeld || frame.entry - next_entry_ >= kMaxHeld) return false;
  ++held_;
  GrantRecord& grant = records_.take();
  grant.frame = frame;
  std::ranges::copy(keys, grant.keys.begin());
  out_of_order_.insert(
      grant, [&](const GrantRecord& other) { return precedes(frame.entry, other.frame.entry); });
  return true;
}

void GrantTable::catch_up() {
  while (!out_of_order_.empty() && out_of_order_.front().frame.entry == next_entry_) {
    GrantRecord& grant = out_of_order_.pop_front();
    --held_;
    apply(grant.frame, std::span(grant.keys).first(grant.frame.key_count()));
    records_.give_back(grant);
  }
}

bool GrantTable::has_unretired_writes() const {
  for (std::uint32_t entry = oldest_unretired(); entry != next_entry_; ++entry) {
    if (written_to(entry).stripes != 0) return true;
  }
  return false;
}

void GrantTable::define(unsigned slot, std::span<const RemoteKey> keys) {
  slot_rails_[slot] = 0;
  for (unsigned rail = 0; rail < keys.size(); ++rail) {
    slots_[slot][rail] = keys[rail];
    if (keys[rail] != kNoKey) slot_rails_[slot] |= rail_bit(rail);
  }
}

}  // namespace weft::engine
