// The functions by which a Receiver mails its grants and its rings' progress.
#pragma once

#include <cstring>
#include <new>

#include "engine/p2p/receiver_impl.h"

namespace weft::engine {

// Writes the MailedGrant for an unfilled entry that is not empty.
inline void Receiver::compose_mail(std::uint64_t number, const RecvEntry& granted,
                                   std::byte* to) const {
  const Memory& memory = *granted.memory;
  auto& mail = *new (to) wire::MailedGrant;
  mail.address = memory.remote(granted.bytes.data());
  mail.capacity = granted.place ? rings_.slot_size(granted.place)
                                : static_cast<std::uint32_t>(granted.bytes.size());
  mail.tag = granted.tag;
  mail.keys = wire::narrow(memory.keys);
  mail.into_gpu = receives_into_gpu_;
  mail.ingress_epoch = ingress_.peers.ingress_epoch();
  mail.rails = static_cast<std::uint8_t>(memory.rails);
  mail.place = granted.place.code;
  mail.eager_limit = static_cast<std::uint8_t>(eager_.limit());
  mail.unretired = static_cast<std::uint8_t>(number - oldest_);
  mail.checksum = wire::checksum_of(mail, wire::salt_of(nonce, number));
}

// An entry's cell in the mailbox is free once the entry that last used it is retired, because the
// sender has then either used that grant or been sent it in a packet. An entry that an eager
// payload has taken is forgotten once it is granted, so its grant must not be one that can be lost.
inline bool Receiver::can_be_mailed(std::uint32_t number) const {
  if (number == next() || number - oldest_ >= wire::Mailbox::kGrants) return false;
  const RecvEntry& open = entry(number);
  return open.request && open.memory && !open.via_loopback;
}

template <Transport T>
Request* Receiver::post_plainly(T& transport, const Buffer& buffer) {
  assert(may_take_short_path() && !rings_.any());
  const std::uint64_t number = next_;
  if (!is_plain(buffer)) [[unlikely]]
    return nullptr;
  Mail* mail = nullptr;
  if (next() == oldest_) {
    mail = ingress_.mailer.next(peer, mailbox_.rails);
    if (!mail) [[unlikely]]
      return nullptr;
  }
  Request& request = open_request(1, 1);
  ++receives_;
  const RecvEntry& added = open_entry(request, buffer, 0);
  if (mail) {
    lend_credit_if_wanted();
    compose_mail(number, added, mail->buffer);
    if (ingress_.mailer.post(transport, *mail, peer, mailbox_,
                             number % wire::Mailbox::kGrants * sizeof(wire::MailedGrant),
                             sizeof(wire::MailedGrant))) {
      ++granted_;
      return &request;
    }
  }
  ingress_.mailer.due.ensure_listed(*this);
  return &request;
}

template <Transport T>
bool Receiver::post_mail(T& transport, bool may_wait) {
  const bool accepted =
      !may_mail() || (mail_grants(transport) && (!progress_due_ || mail_progress(transport)));
  if (!accepted && may_wait) return false;
  ListItem<MailDue>::unlist();
  if (std::exchange(progress_due_, false)) doubt_mail();
  if (granted_ != next()) peer.control.schedule_frames(*this);
  return true;
}

// Mails grants in order, up to the first that needs a packet. False if there was no room to post.
template <Transport T>
bool Receiver::mail_grants(T& transport) {
  while (can_be_mailed(granted_)) {
    Mail* mail = ingress_.mailer.next(peer, mailbox_.rails);
    if (!mail) return false;
    lend_credit_if_wanted();
    const std::uint64_t first = in_full(granted_);
    const unsigned cell = first % wire::Mailbox::kGrants;
    const unsigned most = std::min(Mail::kMostGrants, wire::Mailbox::kGrants - cell);
    unsigned count = 0;
    do {
      compose_mail(first + count, entry(granted_ + count),
                   mail->buffer + count * sizeof(wire::MailedGrant));
      ++count;
    } while (count < most && can_be_mailed(granted_ + count));
    if (!ingress_.mailer.post(transport, *mail, peer, mailbox_, cell * sizeof(wire::MailedGrant),
                              count * sizeof(wire::MailedGrant)))
      return false;
    granted_ += count;
  }
  return true;
}

// False if there was no room to post.
template <Transport T>
bool Receiver::mail_progress(T& transport) {
  Mail* mail = ingress_.mailer.next(peer, mailbox_.rails);
  if (!mail) return false;
  wire::RingProgress progress = rings_.progress(in_full(oldest_), next_);
  progress.ingress_epoch = ingress_.peers.ingress_epoch();
  progress.checksum = wire::checksum_of(progress, nonce);
  std::memcpy(mail->buffer, &progress, sizeof progress);
  if (!ingress_.mailer.post(transport, *mail, peer, mailbox_, rings_.next_cell(), sizeof progress))
    return false;
  rings_.on_mailed(progress);
  progress_due_ = false;
  return true;
}

}  // namespace weft::engine
