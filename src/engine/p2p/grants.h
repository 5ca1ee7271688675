// The grants that a sender holds, and its half of the rule for matching: the k-th send with a tag
// fills the k-th entry with that tag.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "common/list.h"
#include "common/pool.h"
#include "engine/p2p/request.h"
#include "engine/wire/frames.h"

namespace weft::engine {

struct GrantRecord : ListItem<> {
  wire::Grant frame;
  RailKeys keys;
  RailMask rails;  // The rails for which `keys` has a key.
};

// What the sender wrote to one entry. It is remembered, for PlacementConfirm frames, until the
// receiver must have retired that entry.
struct Written {
  std::uint32_t size;
  std::uint8_t stripes;  // A bit for each stripe. Zero if the entry was not written to.
};

class GrantTable {
 public:
  explicit GrantTable(Pool<GrantRecord>& pool);
  GrantTable(const GrantTable&) = delete;
  ~GrantTable();

  // Accepts grants in any order, and ignores duplicates. False if the receiver has granted more
  // entries than it may.
  [[nodiscard]] bool add(const wire::Grant& frame, std::span<const RemoteKey> keys);

  // Makes a grant for the next entry without a frame, because an RMA operation needs no permission
  // from its target. `unretired` counts the earlier operations that the target has not
  // acknowledged.
  GrantRecord& issue(unsigned unretired) {
    ++held_;
    unretired_ = unretired + 1;
    stripes_[next_entry_ % kMaxEntries] = 0;
    GrantRecord& grant = records_.take();
    grant.frame = {.entry = next_entry_++};
    open_.push_back(grant);
    return grant;
  }

  GrantRecord* oldest_with(std::int32_t tag) const {
    return open_.find([tag](const GrantRecord& grant) { return grant.frame.tag == tag; });
  }
  void spend(GrantRecord& grant) {
    assert(held_ > 0);
    --held_;
    records_.give_back(grant);
  }
  // Spends the grant on a write, but keeps its record until forget() is called, because a stripe
  // that moves to another rail needs that rail's key.
  void spend_on_write(GrantRecord& grant, const Written& written) {
    assert(held_ > 0);
    --held_;
    grant.unlist();
    sizes_[grant.frame.entry % kMaxEntries] = written.size;
    stripes_[grant.frame.entry % kMaxEntries] = written.stripes;
  }
  void spend_on_packet(GrantRecord& grant) {
    spend(grant);
    ++next_eager_;
  }
  void forget(GrantRecord& grant) { records_.give_back(grant); }

  // Returns what was written to an entry, or zeros if the entry is too old or not yet granted.
  Written written_to(std::uint32_t entry) const {
    if (next_entry_ - entry - 1 >= kMaxEntries) return {};
    return {sizes_[entry % kMaxEntries], stripes_[entry % kMaxEntries]};
  }
  // The oldest entry that the receiver had not retired when it wrote its newest grant.
  std::uint32_t oldest_unretired() const { return next_entry_ - unretired_; }

  // True if something was written to an entry that the receiver may not have retired.
  bool has_unretired_writes() const;

  // True if the sender may send a message eagerly.
  bool has_eager_credit() const {
    return precedes(next_eager_, eager_limit_) && unbound_count_ < kMaxUnbound;
  }
  // The first entry whose grant has not been applied. An eager message without a grant is for this
  // entry or a later one.
  std::uint32_t first_unseen_entry() const { return next_entry_; }
  std::uint32_t next_eager() const { return next_eager_; }
  // Records an eager message that had no grant. It is unbound until the next grant with its tag
  // arrives, which it then uses up.
  void sent_eager(std::int32_t tag) {
    assert(unbound_count_ < kMaxUnbound);
    unbound_[unbound_count_++] = tag;
    ++next_eager_;
  }

  // The address and the ingress epoch in the newest grant. An eager tagged message, which has no
  // grant of its own, uses these.
  RemoteAddr address() const { return address_; }
  std::uint16_t ingress_epoch() const { return ingress_epoch_; }
  // True if the receiver has closed its ingress while eager messages were still waiting for their
  // grants.
  bool eager_sends_lost() const { return eager_sends_lost_; }

 private:
  // The most unspent grants that a sender can hold: one for each entry that the receiver may have
  // open, plus the entries that eager messages have filled and that the receiver has retired before
  // we saw their grants.
  static constexpr unsigned kMaxHeld = kMaxEntries + kMaxUnbound;

  bool add_out_of_turn(wire::Grant frame, std::span<const RemoteKey> keys);
  void catch_up();
  void apply(const wire::Grant& frame, std::span<const RemoteKey> keys);
  void define(unsigned slot, std::span<const RemoteKey> keys);
  bool bind_eager(std::int32_t tag);

  Pool<GrantRecord>::Claim records_;
  // The grants that a send may use, oldest first.
  List<GrantRecord> open_;
  List<GrantRecord> out_of_order_;  // Grants that have overtaken an earlier one, sorted by entry.
  // The total length of `open_` and `out_of_order_`.
  unsigned held_ = 0;
  unsigned unretired_ = 0;
  std::uint32_t next_entry_ = kFirstEntry;
  std::uint32_t next_eager_ = kFirstEager;
  std::uint32_t eager_limit_ = kFirstEager;
  RemoteAddr address_{};
  std::uint16_t ingress_epoch_ = 0;
  bool eager_sends_lost_ = false;
  unsigned unbound_count_ = 0;
  // The tags of the eager messages whose grants have not come, oldest first.
  std::array<std::int32_t, kMaxUnbound> unbound_{};
  // The keys that each slot stands for, and the rails that those keys cover.
  std::array<RailKeys, wire::kKeySlots> slots_{};
  std::array<RailMask, wire::kKeySlots> slot_rails_{};
  // The fields of Written for the latest entries, indexed by entry modulo kMaxEntries.
  std::array<std::uint8_t, kMaxEntries> stripes_{};
  std::array<std::uint32_t, kMaxEntries> sizes_{};
};

inline bool GrantTable::add(const wire::Grant& frame, std::span<const RemoteKey> keys) {
  if (frame.entry != next_entry_) [[unlikely]]
    return add_out_of_turn(frame, keys);
  if (held_ == kMaxHeld) return false;
  apply(frame, keys);
  if (!out_of_order_.empty()) catch_up();
  return true;
}

// Takes in the grant for the next entry. Grants are applied in entry order, so a slot's keys are
// always defined before a grant refers to them.
inline void GrantTable::apply(const wire::Grant& frame, std::span<const RemoteKey> keys) {
  ++next_entry_;
  eager_limit_ += static_cast<std::uint8_t>(frame.eager_limit - eager_limit_);
  unretired_ = frame.unretired + 1U;
  stripes_[frame.entry % kMaxEntries] = 0;
  if (frame.ingress_epoch != ingress_epoch_) [[unlikely]] {
    eager_sends_lost_ |= unbound_count_ > 0;
    ingress_epoch_ = frame.ingress_epoch;
  }
  address_ = frame.address;
  if (!keys.empty()) define(frame.slot(), keys);
  if (unbound_count_ > 0 && bind_eager(frame.tag)) return;
  ++held_;
  GrantRecord& grant = records_.take();
  grant.frame = frame;
  grant.keys = slots_[frame.slot()];
  grant.rails = slot_rails_[frame.slot()];
  open_.push_back(grant);
}

// Gives a new grant to the oldest unbound eager message with this tag. False if there is none.
inline bool GrantTable::bind_eager(std::int32_t tag) {
  const std::span unbound(unbound_.data(), unbound_count_);
  const auto oldest = std::ranges::find(unbound, tag);
  if (oldest == unbound.end()) return false;
  std::copy(oldest + 1, unbound.end(), oldest);
  --unbound_count_;
  return true;
}

}  // namespace weft::engine
