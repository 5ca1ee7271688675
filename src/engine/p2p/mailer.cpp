// The mailer's set-up, and what it does about mail that fails or is stuck.
#include "engine/p2p/mailer.h"

#include "engine/p2p/receiver.h"

namespace weft::engine {
namespace {

// A Mail record does not name its receiver, so all the peer's receivers assume the worst.
void doubt_all_mail(Peer& peer) {
  for (Connection& connection : peer.connections) {
    if (Receiver::is_kind(connection.kind)) connection.as<Receiver>().doubt_mail();
  }
}

}  // namespace

void Mailer::allocate(Endpoints& endpoints) {
  constexpr std::size_t kBufferSize = Mail::kMostGrants * sizeof(wire::MailedGrant);
  const Capabilities& capabilities = endpoints.capabilities();
  const std::size_t count = std::size_t{kPerRail} * capabilities.rails;
  memory_ = endpoints.try_allocate(count * kBufferSize, MemoryUse::sending);
  if (!memory_) return;
  static_assert(Capabilities::kMostMailboxRails <= wire::kMailRails);
  records_.resize(count);
  for (std::size_t index = 0; index < count; ++index) {
    records_[index].rail = static_cast<std::uint8_t>(index / kPerRail);
    records_[index].buffer = &memory_->bytes[index * kBufferSize];
    release(records_[index]);
  }
}

void Mailer::on_refusal(Mail& mail, Fault fault) {
  mail.peer->rails.on_mail_ended(mail.rail);
  if (fault) mail.peer->on_rail_fault(mail.rail, fault);
  release(mail);
}

void Mailer::on_failed_or_abandoned(Mail& mail, Fault fault) {
  Peer& peer = *mail.peer;
  release(mail);
  if (std::exchange(mail.abandoned, false)) return peer.rails.on_abandoned_returned(mail.rail);
  peer.rails.on_mail_ended(mail.rail);
  peer.on_rail_fault(mail.rail, fault);
  peer.count(&stats::Traffic::retries, mail.rail);
  doubt_all_mail(peer);
}

void Mailer::reroute(Peer& peer) {
  bool stuck = false;
  for (unsigned rail = 0; rail < peer.rails.count(); ++rail) {
    if (has_rail(peer.rails.usable(), rail) || peer.rails.mail_posted(rail) == 0) continue;
    for (Mail& mail : std::span(records_).subspan(std::size_t{rail} * kPerRail, kPerRail)) {
      if (mail.peer != &peer || mail.abandoned) continue;
      mail.abandoned = stuck = true;
      peer.rails.on_mail_ended(rail);
      peer.rails.on_abandoned(rail);
      peer.count(&stats::Traffic::retries, rail);
    }
  }
  if (stuck) doubt_all_mail(peer);
}

}  // namespace weft::engine
