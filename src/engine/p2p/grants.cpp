// The grant table's rarer work: grants that arrive out of order, mailed and standing grants that
// need a record, and new keys.
#include "engine/p2p/grants.h"

#include <algorithm>

namespace weft::engine {

// The claim on the pool of grant records covers the grants that may be held, and two more: an
// out-of-order grant is applied before its record is freed, and issue() checks no limit.
GrantTable::GrantTable(Pool<GrantRecord>& pool, const wire::Mailbox* mailbox, std::uint64_t nonce)
    : mailbox_(mailbox), nonce_(nonce), records_(pool, kMaxHeld + 2) {}

GrantTable::~GrantTable() {
  for (GrantRecord& grant : open_) spend(grant);
  for (GrantRecord& grant : out_of_order_) spend(grant);
  assert(held_ == 0);
}

bool GrantTable::add_out_of_turn(wire::Grant frame, std::span<const RemoteKey> keys) {
  const auto same = [&](const GrantRecord& grant) { return grant.frame.entry == frame.entry; };
  if (precedes(frame.entry, first_unseen_entry()) || out_of_order_.find(same)) return true;
  if (held_ == kMaxHeld || frame.entry - first_unseen_entry() >= kMaxHeld) return false;
  ++held_;
  GrantRecord& grant = records_.take();
  grant.frame = frame;
  std::ranges::copy(keys, grant.keys.begin());
  out_of_order_.insert(
      grant, [&](const GrantRecord& other) { return precedes(frame.entry, other.frame.entry); });
  return true;
}

bool GrantTable::add(const wire::MailedGrant& mail, bool may_bind) {
  if (held_ == kMaxHeld) return false;
  if (GrantRecord* grant =
          apply({.keys = static_cast<std::uint8_t>(wire::Grant::IntoGpu::put(mail.into_gpu != 0)),
                 .entry = first_unseen_entry(),
                 .tag = mail.tag,
                 .address = mail.address,
                 .capacity = mail.capacity,
                 .eager_limit = mail.eager_limit,
                 .unretired = mail.unretired,
                 .ingress_epoch = mail.ingress_epoch})) {
    wire::widen(mail.keys, grant->keys);
    grant->rails = mail.rails & first_rails(wire::kMailRails);
    if (may_bind) grant->place = wire::Place(mail.place);
  }
  catch_up();
  return true;
}

GrantRecord& GrantTable::issue(wire::Place place, const Buffer& source) {
  rings_.use(place, next_entry_);
  GrantRecord& grant = issue(unconsumed());
  const BoundRings::Slot slot = rings_.slot_at(place);
  grant.frame.tag = source.tag;
  grant.frame.address = slot.address;
  grant.frame.capacity = static_cast<std::uint32_t>(source.bytes.size());
  wire::widen(slot.keys, grant.keys);
  grant.rails = slot.rails;
  grant.place = place;
  grant.standing = true;
  catch_up();
  return grant;
}

void GrantTable::catch_up() {
  while (!out_of_order_.empty() && out_of_order_.front().frame.entry == first_unseen_entry()) {
    GrantRecord& grant = out_of_order_.pop_front();
    --held_;
    apply_with_slot(grant.frame, std::span(grant.keys).first(grant.frame.key_count()));
    records_.give_back(grant);
  }
}

bool GrantTable::has_unretired_writes() const {
  for (std::uint32_t entry = oldest_unretired(); entry != first_unseen_entry(); ++entry) {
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
