// Posts stripes and eager packets, and takes their completions.
#pragma once

#include "engine/connection/table.h"
#include "engine/p2p/eager_packets.h"
#include "engine/p2p/errors.h"
#include "engine/p2p/sending.h"
#include "engine/p2p/tagged_protocol.h"
#include "engine/peer/peer_table.h"

namespace weft::engine {

template <Transport Port>
class Egress {
 public:
  Egress(Port& port, const Memory& scratch, std::uint32_t eager_max, std::uint32_t stripe_min)
      : port_(port),
        scratch_(scratch),
        tagged_(port.capabilities().tagged),
        prefers_packets_(port.capabilities().sends_are_cheaper),
        eager_max_(eager_max),
        stripe_min_(stripe_min),
        eager_(port) {}

  // Null if nothing happened, or if the connection failed.
  Send* start(Sender& sender, const Buffer& buffer) {
    if (!sender.has_room()) return nullptr;
    Grant* grant = sender.grants.oldest_with(buffer.tag);
    if (grant && buffer.bytes.size() > grant->frame.capacity) {
      sender.fail(errors::oversized(buffer.bytes.size(), grant->frame.capacity),
                  wire::Close::Reason::oversized);
      return nullptr;
    }
    if (tagged_) return start_tagged(sender, buffer, grant);
    if ((!grant || prefers_packets_) && may_go_ahead(sender, buffer) && fits_packet(sender, buffer))
      return eager_.start(sender, buffer, grant);
    if (!grant) return nullptr;
    Send* send = sender.start_write(buffer, *grant, stripe_min_, scratch_, [&](Stripe& stripe) {
      const bool clear = sender.waiting.empty() && sender.may_write() &&
                         has_rail(sender.link.health.usable, stripe.rail);
      if (!clear || !post<false>(sender, stripe)) sender.waiting.push_back(stripe);
    });
    if (!sender.waiting.empty()) post_waiting(sender);
    return send;
  }

  void retry() {
    for (Sender& sender : stalled_) post_waiting(sender);
    eager_.retry();
  }
  void resume(Sender& sender) {
    if (!sender.waiting.empty()) stalled_.ensure_listed(sender);
  }

  void on_completion(Stripe& stripe, Fault fault) {
    Sender& sender = *stripe.sender;
    if (stripe.send && !fault) {
      Link& link = sender.link;
      link.note_success(stripe.rail);
      link.health.delivered |= rail_bit(stripe.rail);
      Pace& pace = link.routes[stripe.rail].pace;
      pace.bytes += stripe.source.size();
      ++pace.stripes;
      sender.finish_stripe(stripe);
    } else if (stripe.send && recover_from(stripe, fault)) {
      sender.set_aside(stripe);
    } else {
      sender.release_posted(stripe);
    }
  }
  void on_completion(EagerPacket& packet, Fault fault) {
    eager_.on_completion(packet, fault, closing_);
  }

  void rescue(Link& link) {
    eager_.rescue(link);
    for_each_sender(link, [&](Sender& sender) {
      check_stranded(sender);
      const Stripe* lost = sender.posted.find([&](const Stripe& stripe) {
        return stripe.send && has_rail(link.health.out, stripe.rail);
      });
      if (!lost) return;
      link.repairs ? sender.ask_for_fence() : sender.fail(errors::rail_lost(lost->rail));
    });
  }

  void give_up(Link& link, Fault fault) {
    for_each_sender(link, [&](Sender& sender) {
      if (sender.broken.empty() || sender.peer_has_all()) return;
      const Stripe& stripe = sender.broken.front();
      sender.fail(errors::transfer_failed(stripe.rail, stripe.source.size(), fault));
    });
  }

  // The receiver has closed with every message in hand, so only acknowledgements can be missing.
  void settle(Sender& sender) {
    if (!sender.link.repairs) return;
    const RailMask rails = sender.given_up() ? kAnyRail : ~sender.link.health.usable;
    sender.settle(rails);
    eager_.disown(sender, rails, [&](Send& send) { sender.finish_transfer(send); });
  }

  void disown_eager(const Sender& sender) {
    eager_.disown(sender, kAnyRail, [](const Send&) {});
  }

  // The two halves of closing the endpoints, before the close and after the drain.
  void before_close(const ConnectionTable& senders) {
    closing_ = true;
    senders.for_each([&](Connection& connection) {
      const List<Stripe>& posted = static_cast<Sender&>(connection).posted;
      if (posted.empty() || connection.link.repairs) return;
      connection.fail(errors::endpoints_closed());
      if (tagged_) fail_those_behind(connection.link, posted.front().number);
    });
    if (port_.capabilities().recovers) return;
    for (EagerPacket& packet : eager_.in_flight()) {
      if (packet.send) packet.send->connection->fail(errors::endpoints_closed());
      fail_those_behind(*packet.link, packet.number);
    }
  }
  void after_close(const ConnectionTable& senders, auto guarded) {
    senders.for_each([&](Connection& connection) {
      auto& sender = static_cast<Sender&>(connection);
      for (Stripe& stripe : sender.posted) {
        if (stripe.send && !sender.failure()) {
          guarded([&] { sender.set_aside(stripe); });
        } else {
          sender.release_posted(stripe);
        }
      }
    });
    eager_.after_close();
    closing_ = false;
  }

 private:
  static constexpr unsigned kMostFaults = 16 * kMaxRails;  // Of one message's stripes.
  static constexpr std::chrono::seconds kLongestStranding{5};

  static void for_each_sender(Link& link, auto visit) {
    for (Connection& connection : link.connections) {
      if (connection.direction == Direction::sending) visit(static_cast<Sender&>(connection));
    }
  }

  // Fails the connection if it cannot.
  [[gnu::cold, gnu::noinline]] bool recover_from(const Stripe& stripe, Fault fault) {
    Sender& sender = *stripe.sender;
    Link& link = sender.link;
    if (sender.failure()) return false;
    if (closing_) return true;
    if (!link.repairs || !port_.is_retryable(fault) || ++stripe.send->faults > kMostFaults) {
      sender.fail(errors::transfer_failed(stripe.rail, stripe.source.size(), fault));
      return false;
    }
    link.note_setback(stripe.rail, fault);
    link.routes[stripe.rail].record.dropped_stripe = true;
    return true;
  }

  // Its only rails may have been taken out by a false alarm.
  void check_stranded(Sender& sender) {
    const Stripe* stranded =
        sender.waiting.find([&](const Stripe& stripe) { return sender.rails_for(stripe) == 0; });
    if (!stranded) return;
    sender.link.health.needs_more = true;
    Time& since = stranded->send->stranded_since;
    if (since == Time{}) since = port_.now();
    if (port_.now() > since + kLongestStranding) sender.fail(errors::no_rail_left());
  }

  // Refusals can come at every sweep, so only a rail's first in each round counts.
  [[gnu::cold, gnu::noinline]] void on_refusal(Stripe& stripe, Fault fault) {
    Sender& sender = *stripe.sender;
    if (sender.link.routes[stripe.rail].record.dropped_stripe && stripe.send->faults > 0)
      --stripe.send->faults;
    if (!recover_from(stripe, fault)) return;
    stripe.send->lost_on |= rail_bit(stripe.rail);
    sender.reroute(stripe);
  }

  // If this message is lost, those after it are never delivered, even if they have completed.
  void fail_those_behind(Link& link, std::uint64_t number) const {
    if (!port_.capabilities().sequenced) return;
    for_each_sender(link, [&](Sender& sender) {
      if (sender.latest_message > number) sender.fail(errors::endpoints_closed());
    });
  }

  // Of its grant.
  bool may_go_ahead(const Sender& sender, const Buffer& buffer) const {
    return buffer.bytes.size() <= eager_max_ && eager_max_ != 0 &&
           sender.grants.has_eager_credit() && sender.link.knows_us;
  }
  bool fits_packet(const Sender& sender, const Buffer& buffer) const {
    return eager_.has_room(sender.link) && !buffer.on_gpu();  // The CPU copies it.
  }

  [[gnu::noinline]] Send* start_tagged(Sender& sender, Buffer buffer, Grant* grant) {
    const bool by_tag = matches_by_tag(port_.capabilities(), sender.link);
    if (!grant && !(by_tag && may_go_ahead(sender, buffer) &&
                    sender.grants.ingress_epoch() == sender.link.ingress_epoch)) {
      return nullptr;
    }
    Send& send = sender.start_tagged(buffer, grant, by_tag, scratch_);
    post_waiting(sender);
    return &send;
  }

  [[gnu::noinline]] void post_waiting(Sender& sender) {
    RailMask full_rails = 0;
    for (Stripe& stripe : sender.waiting) {
      if (sender.failure() || !sender.may_write()) break;
      if (!has_rail(sender.link.health.usable, stripe.rail) && !sender.reroute(stripe)) break;
      const unsigned rail = stripe.rail;
      if (has_rail(full_rails, rail)) continue;
      if (!(tagged_ ? post<true>(sender, stripe) : post<false>(sender, stripe)))
        full_rails |= rail_bit(rail);
    }
    if (sender.failure()) sender.drop_waiting();  // Or their rails would look stuck.
    if (sender.waiting.empty()) {
      stalled_.remove(sender);
      if (SenderTimeline* timeline = sender.timeline.get()) timeline->resumed();
    } else {
      stalled_.ensure_listed(sender);
      if (SenderTimeline* timeline = sender.timeline.get()) {
        Send& first = *sender.waiting.front().send;
        timeline->stalled(sender, *first.notes.get(), first.sizes[0]);
      }
    }
  }

  template <bool kTagged>
  bool post(Sender& sender, Stripe& stripe) {
    if (!sender.link.repairs && stripe.ingress_epoch != sender.link.ingress_epoch) {
      sender.fail(errors::peer_aborted());  // And may have freed the buffer.
      return false;
    }
    const auto size = static_cast<std::uint32_t>(stripe.source.size());
    const SendDesc out{.rail = stripe.rail,
                       .peer = *sender.link.routes[stripe.rail].ingress,
                       .bytes = stripe.source,
                       .memory = *stripe.memory,
                       .immediate = stripe.immediate,
                       .operation = stripe};
    const Posted posted =
        kTagged ? port_.send_tagged(out, match_of(stripe.target))
                : port_.write(out, stripe.target, stripe.send->grant->keys[stripe.rail]);
    if (posted.fault) on_refusal(stripe, posted.fault);
    if (!posted.accepted) return false;
    sender.waiting.remove(stripe);
    sender.posted.push_back(stripe);
    if (kTagged) stripe.number = sender.latest_message = ++sender.link.messages;
    sender.counters.count_transfer(stripe.rail, size);
    if (trace::Range* range = stripe.range.get()) {
      SenderTimeline::part_posted(sender, *stripe.send->notes.get(), stripe.rail, size,
                                  kTagged && stripe.immediate == kSentEarly, *range);
    }
    return true;
  }

  Port& port_;
  const Memory& scratch_;
  const bool tagged_;
  const bool prefers_packets_;
  const std::uint32_t eager_max_;
  const std::uint32_t stripe_min_;
  bool closing_ = false;
  EagerPackets<Port> eager_;
  List<Sender, Stalled> stalled_;
};

}  // namespace weft::engine
