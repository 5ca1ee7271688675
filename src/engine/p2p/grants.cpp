#include "engine/p2p/grants.h"

#include <algorithm>

namespace weft::engine {

// One more, because an early grant is applied before it is let go.
GrantBook::GrantBook(Pool<Grant>& pool) : records_(pool, kMaxHeld + kMaxEntries + 1) {}

GrantBook::~GrantBook() {
  for (Grant& grant : open_) spend(grant);
  for (Grant& grant : early_) spend(grant);
}

bool GrantBook::add_out_of_turn(wire::Grant frame, std::span<const RemoteKey> keys) {
  const auto same = [&](const Grant& grant) { return grant.frame.entry == frame.entry; };
  if (precedes(frame.entry, next_entry_) || early_.find(same)) return true;
  if (held_ == kMaxHeld || frame.entry - next_entry_ >= kMaxHeld) return false;
  ++held_;
  Grant& grant = records_.take();
  grant.frame = frame;
  std::ranges::copy(keys, grant.keys.begin());
  early_.insert(grant,
                [&](const Grant& other) { return precedes(frame.entry, other.frame.entry); });
  return true;
}

void GrantBook::catch_up() {
  while (!early_.empty() && early_.front().frame.entry == next_entry_) {
    Grant& grant = early_.pop_front();
    --held_;
    apply(grant.frame, std::span(grant.keys).first(grant.frame.key_count()));
    records_.give_back(grant);
  }
}

void GrantBook::define(unsigned slot, std::span<const RemoteKey> keys) {
  slot_rails_[slot] = 0;
  for (unsigned rail = 0; rail < keys.size(); ++rail) {
    slots_[slot][rail] = keys[rail];
    if (keys[rail] != kNoKey) slot_rails_[slot] |= rail_bit(rail);
  }
}

}  // namespace weft::engine
