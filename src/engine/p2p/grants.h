// The sender's half of matching: the k-th send with a tag fills the k-th entry with that tag.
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
  RailMask rails;  // Those with a key.
};

// What was written to an entry, remembered until its receiver must have retired it.
struct Written {
  std::uint32_t size;
  std::uint8_t stripes;  // A bit for each. None if the entry was not written to.
};

class GrantTable {
 public:
  explicit GrantTable(Pool<GrantRecord>& pool);
  GrantTable(const GrantTable&) = delete;
  ~GrantTable();

  // Takes grants in any order, and repeats. False if the receiver has overrun its window.
  [[nodiscard]] bool add(const wire::Grant& frame, std::span<const RemoteKey> keys);

  // For a put, which needs no word from its target. It takes the next entry.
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
  // A write keeps its grant until it is done, in case it must take another rail.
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

  Written written_to(std::uint32_t entry) const {
    if (next_entry_ - entry - 1 >= kMaxEntries) return {};
    return {sizes_[entry % kMaxEntries], stripes_[entry % kMaxEntries]};
  }
  std::uint32_t oldest_unretired() const { return next_entry_ - unretired_; }

  // An eager send is for an entry that we have yet to see: one at or above the floor.
  bool has_eager_credit() const {
    return precedes(next_eager_, eager_limit_) && unbound_count_ < kMaxUnbound;
  }
  std::uint32_t first_unseen_entry() const { return next_entry_; }
  std::uint32_t next_eager() const { return next_eager_; }
  void sent_eager(std::int32_t tag) {
    assert(unbound_count_ < kMaxUnbound);
    unbound_[unbound_count_++] = tag;
    ++next_eager_;
  }

  // Of the newest grant. An early tagged send borrows both.
  RemoteAddr address() const { return address_; }
  std::uint16_t ingress_epoch() const { return ingress_epoch_; }
  // Whether the receiver has closed an ingress while eager sends were waiting for their grants.
  bool early_sends_lost() const { return early_sends_lost_; }

 private:
  // The receiver's window, and the entries that it has filled and retired ahead of us.
  static constexpr unsigned kMaxHeld = kMaxEntries + kMaxUnbound;

  bool add_out_of_turn(wire::Grant frame, std::span<const RemoteKey> keys);
  void catch_up();
  void apply(const wire::Grant& frame, std::span<const RemoteKey> keys);
  void define(unsigned slot, std::span<const RemoteKey> keys);
  bool bind_eager(std::int32_t tag);

  Pool<GrantRecord>::Claim records_;
  List<GrantRecord> open_;
  List<GrantRecord> out_of_order_;  // In entry order, waiting for a gap to close.
  unsigned held_ = 0;
  unsigned unretired_ = 0;
  std::uint32_t next_entry_ = kFirstEntry;
  std::uint32_t next_eager_ = kFirstEager;
  std::uint32_t eager_limit_ = kFirstEager;
  RemoteAddr address_{};
  std::uint16_t ingress_epoch_ = 0;
  bool early_sends_lost_ = false;
  unsigned unbound_count_ = 0;
  std::array<std::int32_t, kMaxUnbound> unbound_{};  // Tags, oldest first.
  std::array<RailKeys, wire::kKeySlots> slots_{};
  std::array<RailMask, wire::kKeySlots> slot_rails_{};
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

// In entry order, so a slot's keys are defined before they are used.
inline void GrantTable::apply(const wire::Grant& frame, std::span<const RemoteKey> keys) {
  ++next_entry_;
  eager_limit_ += static_cast<std::uint8_t>(frame.eager_limit - eager_limit_);
  unretired_ = frame.unretired + 1U;
  stripes_[frame.entry % kMaxEntries] = 0;
  if (frame.ingress_epoch != ingress_epoch_) [[unlikely]] {
    early_sends_lost_ |= unbound_count_ > 0;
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

inline bool GrantTable::bind_eager(std::int32_t tag) {
  const std::span unbound(unbound_.data(), unbound_count_);
  const auto oldest = std::ranges::find(unbound, tag);
  if (oldest == unbound.end()) return false;
  std::copy(oldest + 1, unbound.end(), oldest);
  --unbound_count_;
  return true;
}

}  // namespace weft::engine
