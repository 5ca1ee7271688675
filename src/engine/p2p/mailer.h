// Posts the writes by which a worker's receivers put records into their senders' mailboxes. The
// writes go from control endpoint to control endpoint, so no fence or cancellation concerns them,
// and they do not queue behind bulk data.
//
// Mail is not reliable, and is never sent again. A receiver that doubts it sends its open grants in
// packets instead.
#pragma once

#include <array>
#include <vector>

#include "engine/peer/peer.h"
#include "engine/wire/mail.h"

namespace weft::engine {

class Receiver;
struct MailDue;  // Tags the list of receivers that have mail for the next progress pass.

// One write to a mailbox.
struct Mail : Operation {
  static constexpr Kind kKind = Kind::mail;
  static constexpr unsigned kMostGrants = 16;
  Mail() : Operation(kKind) {}

  std::uint8_t rail = 0;  // Never changes.
  // True if the write is stuck on a bad rail, so that its completion only frees it.
  bool abandoned = false;
  Peer* peer = nullptr;  // Null while the record is free.
  Mail* next_free = nullptr;
  std::byte* buffer = nullptr;  // Registered memory with room for kMostGrants grants.
};

class Mailer {
 public:
  // No mail can leave unless this is called, and the memory can be registered.
  void allocate(Endpoints& endpoints);

  // The rails that mail can leave on. None if the transport has no mailboxes.
  RailMask rails() const { return memory_ ? memory_->rails : 0; }

  // Gives a free record on the next of these rails that is usable for the peer, or null. The record
  // stays free until post() is called.
  Mail* next(const Peer& peer, RailMask rails) {
    rails &= peer.rails.usable();
    if (rails == 0) [[unlikely]]
      return nullptr;
    const unsigned rail = next_rail(rails, turn_);
    turn_ = rail + 1;
    return peer.rails.mail_posted(rail) < kPerPeer ? free_[rail] : nullptr;
  }

  // Writes the first `size` bytes of the record's buffer to `offset` in a mailbox. False if the
  // provider did not accept the write.
  template <Transport T>
  bool post(T& transport, Mail& mail, Peer& peer, const wire::MailboxAddress& mailbox,
            std::size_t offset, std::size_t size) {
    const unsigned rail = mail.rail;
    free_[rail] = mail.next_free;
    mail.peer = &peer;
    peer.rails.on_mail_posted(rail);
    peer.schedule_rail_check();
    const Posted posted =
        transport.write_mail({.rail = rail,
                              .destination = *peer.paths[rail].control,
                              .bytes = {mail.buffer, size},
                              .memory = *memory_,
                              .operation = mail},
                             mailbox.start + offset, RemoteKey{mailbox.keys[rail]});
    if (!posted.accepted) [[unlikely]]
      on_refusal(mail, posted.fault);
    return posted.accepted;
  }

  void on_completion(Mail& mail, Fault fault) {
    if (fault || mail.abandoned) [[unlikely]]
      return on_failed_or_abandoned(mail, fault);
    mail.peer->rails.on_mail_ended(mail.rail);
    mail.peer->rails.on_success(mail.rail);
    release(mail);
  }

  // Stops waiting for the peer's mail on the rails that are no longer usable.
  void reroute(Peer& peer);

  List<Receiver, MailDue> due;

 private:
  // Each rail has records of its own, because a dead rail may never complete what was posted on it.
  // A dead peer may not either, so one peer gets only half of them.
  static constexpr unsigned kPerRail = 128, kPerPeer = kPerRail / 2;

  void release(Mail& mail) {
    mail.peer = nullptr;
    mail.next_free = std::exchange(free_[mail.rail], &mail);
  }
  [[gnu::cold]] void on_refusal(Mail& mail, Fault fault);
  [[gnu::cold]] void on_failed_or_abandoned(Mail& mail, Fault fault);

  const Memory* memory_ = nullptr;
  unsigned turn_ = 0;  // The rail to try first, so that mail rotates over the rails.
  std::array<Mail*, wire::kMailRails> free_{};
  std::vector<Mail> records_;
};

}  // namespace weft::engine
