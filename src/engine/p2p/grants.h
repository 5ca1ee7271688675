// The grants that a sender holds, and its half of the rule for matching: the k-th send with a tag
// fills the k-th entry with that tag.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "common/list.h"
#include "common/pool.h"
#include "engine/p2p/bound_rings.h"
#include "engine/p2p/grant_record.h"
#include "engine/p2p/request.h"

namespace weft::engine {

// What the sender wrote to one entry. It is remembered, for PlacementConfirm frames, until the
// receiver must have retired that entry.
struct alignas(8) Written {
  std::uint32_t size;
  std::uint8_t stripes;  // A bit for each stripe. Zero if the entry was not written to.
  wire::Place place;     // Set if the entry was written to under a standing grant.
};

class GrantTable {
 public:
  // `mailbox` is null if the connection has none.
  GrantTable(Pool<GrantRecord>& pool, const wire::Mailbox* mailbox, std::uint64_t nonce);
  GrantTable(const GrantTable&) = delete;
  ~GrantTable();

  // Accepts grants in any order, and ignores duplicates. False if the receiver has granted more
  // entries than it may.
  [[nodiscard]] bool add(const wire::Grant& frame, std::span<const RemoteKey> keys);

  // Gives a copy of the next entry's grant if that has landed whole in the mailbox, and otherwise
  // null. The copy lasts until the next call.
  const wire::MailedGrant* read_mail() {
    const std::uint64_t entry = next_entry_;
    const bool whole = wire::copy_if_whole(mailbox_->grants[entry % wire::Mailbox::kGrants],
                                           wire::salt_of(nonce_, entry), mail_);
    return whole ? &mail_ : nullptr;
  }
  // Takes in what read_mail() has given. False if the receiver has granted more than it may.
  // `may_bind` allows the write under this grant to bind a ring.
  [[nodiscard]] bool add(const wire::MailedGrant& mail, bool may_bind);

  // Gives the place to which a standing grant lets this message be written as the next entry, or no
  // place. `known_epoch` is the receiver's newest ingress epoch that we know of.
  wire::Place standing_place(const Buffer& source, std::uint16_t known_epoch) {
    if (!open_.empty() || unbound_count_ > 0) return {};
    const wire::Place place = rings_.place_of(source);
    if (!place || rings_.may_write(place, next_entry_)) return place;
    rings_.read_progress(*mailbox_, nonce_, known_epoch);
    return rings_.may_write(place, next_entry_) ? place : wire::Place{};
  }
  const BoundRings& rings() const { return rings_; }

  // Makes a grant for the next entry without a frame, because an RMA operation needs no permission
  // from its target. `unretired` counts the earlier operations that the target has not
  // acknowledged.
  GrantRecord& issue(unsigned unretired) {
    ++held_;
    GrantRecord& grant = records_.take();
    grant.frame = {.entry = first_unseen_entry()};
    advance(unretired, {});
    open_.push_back(grant);
    return grant;
  }
  // Makes the grant for a place that standing_place() has given.
  GrantRecord& issue(wire::Place place, const Buffer& source);

  // True if no grant is held and no eager message waits for one. The next message is then for the
  // next entry, and may use one of the following two functions, which make no record.
  bool empty() const { return held_ == 0 && unbound_count_ == 0; }
  void spend_at_once(const wire::MailedGrant& mail, std::uint32_t size) {
    eager_limit_ = mail.eager_limit;
    into_gpu_ = mail.into_gpu != 0;
    advance(mail.unretired, {.size = size, .stripes = 1});
  }
  void spend_at_once(wire::Place place, std::uint32_t size) {
    rings_.use(place, next_entry_);
    advance(unconsumed(), {.size = size, .stripes = 1, .place = place});
  }

  GrantRecord* oldest_with(std::int32_t tag) const {
    return open_.find([tag](const GrantRecord& grant) { return grant.frame.tag == tag; });
  }
  void spend(GrantRecord& grant) {
    assert(held_ > 0);
    --held_;
    records_.give_back(grant);
  }
  // Spends the grant on writing `source` in this many stripes.
  void spend_on_write(GrantRecord& grant, const Buffer& source, unsigned stripes) {
    written_[grant.frame.entry % kMaxEntries] = {
        .size = static_cast<std::uint32_t>(source.bytes.size()),
        .stripes = static_cast<std::uint8_t>((1U << stripes) - 1),
        .place = grant.standing ? grant.place : wire::Place{}};
    if (grant.place && !grant.standing) rings_.bind(source, grant, next_entry_);
    spend(grant);
  }
  void spend_on_packet(GrantRecord& grant) {
    spend(grant);
    ++next_eager_;
  }

  // Returns what was written to an entry, or zeros if the entry is too old or not yet granted.
  Written written_to(std::uint32_t entry) const {
    if (first_unseen_entry() - entry - 1 >= kMaxEntries) return {};
    return written_[entry % kMaxEntries];
  }
  // The oldest entry that the receiver is not known to have retired.
  std::uint32_t oldest_unretired() const { return first_unseen_entry() - 1 - unretired_; }

  // True if something was written to an entry that the receiver may not have retired.
  bool has_unretired_writes() const;

  // True if the sender may send a message eagerly.
  bool has_eager_credit() const {
    return precedes(static_cast<std::uint8_t>(next_eager_), eager_limit_) &&
           unbound_count_ < kMaxUnbound;
  }
  bool into_gpu() const { return into_gpu_; }  // What the latest grant says in Grant::IntoGpu.
  // True if an eager message still lacks its grant, and no grant is waiting in the mailbox.
  bool lacks_eager_grant() { return unbound_count_ > 0 && !(mailbox_ && read_mail()); }
  // The first entry whose grant has not been applied. An eager message without a grant is for this
  // entry or a later one.
  std::uint32_t first_unseen_entry() const { return static_cast<std::uint32_t>(next_entry_); }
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
  GrantRecord* apply(const wire::Grant& frame);
  void apply_with_slot(const wire::Grant& frame, std::span<const RemoteKey> keys);
  // Moves past the next entry, of which `unretired` earlier ones may be unretired.
  void advance(unsigned unretired, const Written& written) {
    unretired_ = static_cast<std::uint8_t>(unretired);
    written_[next_entry_++ % kMaxEntries] = written;
  }
  // How many entries may be unretired before the next one, if a standing grant reaches that.
  unsigned unconsumed() const {
    return static_cast<unsigned>(
        std::min<std::uint64_t>(next_entry_ - rings_.consumed(), wire::StandingEntry::kWindow));
  }
  void define(unsigned slot, std::span<const RemoteKey> keys);
  bool bind_eager(std::int32_t tag);

  const wire::Mailbox* const mailbox_;
  const std::uint64_t nonce_;
  wire::MailedGrant mail_{};
  Pool<GrantRecord>::Claim records_;
  // The grants that a send may use, oldest first.
  List<GrantRecord> open_;
  List<GrantRecord> out_of_order_;  // Grants that have overtaken an earlier one, sorted by entry.
  // The total length of `open_` and `out_of_order_`.
  unsigned held_ = 0;
  std::uint64_t next_entry_ = kFirstEntry;
  std::uint32_t next_eager_ = kFirstEager;
  // The fields of the same names in the grant that was applied last.
  std::uint8_t eager_limit_ = static_cast<std::uint8_t>(kFirstEager);
  std::uint8_t unretired_ = 0;
  bool into_gpu_ = false;
  RemoteAddr address_{};
  std::uint16_t ingress_epoch_ = 0;
  bool eager_sends_lost_ = false;
  unsigned unbound_count_ = 0;
  // The tags of the eager messages whose grants have not come, oldest first.
  std::array<std::int32_t, kMaxUnbound> unbound_{};
  // The keys that each slot stands for, and the rails that those keys cover.
  std::array<RailKeys, wire::kKeySlots> slots_{};
  std::array<RailMask, wire::kKeySlots> slot_rails_{};
  BoundRings rings_;
  std::array<Written, kMaxEntries> written_{};  // Indexed by entry modulo kMaxEntries.
};

inline bool GrantTable::add(const wire::Grant& frame, std::span<const RemoteKey> keys) {
  if (frame.entry != first_unseen_entry()) [[unlikely]]
    return add_out_of_turn(frame, keys);
  if (held_ == kMaxHeld) return false;
  apply_with_slot(frame, keys);
  if (!out_of_order_.empty()) catch_up();
  return true;
}

// Takes in the grant for the next entry. Returns its record, which still lacks its keys, or null if
// an eager message has used it up.
inline GrantRecord* GrantTable::apply(const wire::Grant& frame) {
  if (rings_.any()) [[unlikely]]
    rings_.on_grant(frame.address, next_entry_);
  advance(frame.unretired, {});
  eager_limit_ = frame.eager_limit;
  into_gpu_ = frame.into_gpu();
  if (frame.ingress_epoch != ingress_epoch_) [[unlikely]] {
    eager_sends_lost_ |= unbound_count_ > 0;
    ingress_epoch_ = frame.ingress_epoch;
  }
  address_ = frame.address;
  if (unbound_count_ > 0 && bind_eager(frame.tag)) return nullptr;
  ++held_;
  GrantRecord& grant = records_.take();
  grant.frame = frame;
  open_.push_back(grant);
  return &grant;
}

// Grants are applied in entry order, so a slot's keys are always defined before a grant refers to
// them.
inline void GrantTable::apply_with_slot(const wire::Grant& frame, std::span<const RemoteKey> keys) {
  if (!keys.empty()) define(frame.slot(), keys);
  if (GrantRecord* grant = apply(frame)) {
    grant->keys = slots_[frame.slot()];
    grant->rails = slot_rails_[frame.slot()];
  }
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
