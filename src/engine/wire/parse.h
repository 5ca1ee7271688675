// Splits a packet from the network into frames, trusting nothing in it.
#pragma once

#include "engine/wire/one_sided.h"

namespace weft::wire {
namespace detail {

template <class Frame, class Handler>
bool parse_plain(Reader& reader, Handler& handler) {
  Frame frame;
  if (!reader.get(frame)) return false;
  handler(frame);
  return true;
}

template <class Frame, class Handler>
bool parse_with_card(Reader& reader, Handler& handler) {
  Frame frame;
  Card card{};
  if (!reader.get(frame) || !reader.get(card.head)) return false;
  if (card.head.rails < 1 || card.head.rails > kMaxRails) return false;
  for (unsigned rail = 0; rail < card.head.rails; ++rail) {
    if (!reader.get(card.rails[rail])) return false;
  }
  handler(frame, card);
  return true;
}

template <class Handler>
bool parse_grant(Reader& reader, Handler& handler) {
  Grant grant;
  if (!reader.get(grant) || grant.key_count() > kMaxRails) return false;
  RailKeys keys;
  for (unsigned rail = 0; rail < grant.key_count(); ++rail) {
    if (!reader.get(keys[rail])) return false;
  }
  handler(grant, std::span<const RemoteKey>(keys.data(), grant.key_count()));
  return true;
}

template <class Handler>
bool parse_report(Reader& reader, Handler& handler) {
  Report report;
  if (!reader.get(report) || report.count > kMaxEntries) return false;
  std::array<std::uint8_t, kMaxEntries> arrived;
  for (unsigned i = 0; i < report.count; ++i) {
    if (!reader.get(arrived[i])) return false;
  }
  handler(report, std::span<const std::uint8_t>(arrived.data(), report.count));
  return true;
}

template <class Handler>
[[gnu::noinline]] bool parse_notice(Reader& reader, Handler& handler) {
  switch (static_cast<Kind>(reader.peek())) {
    case Kind::hello:
      return parse_with_card<Hello>(reader, handler);
    case Kind::welcome:
      return parse_with_card<Welcome>(reader, handler);
    case Kind::moved:
      return parse_with_card<Moved>(reader, handler);
    case Kind::confirm:
      return parse_plain<Confirm>(reader, handler);
    case Kind::reject:
      return parse_plain<Reject>(reader, handler);
    case Kind::close:
      return parse_plain<Close>(reader, handler);
    case Kind::seen:
      return parse_plain<Seen>(reader, handler);
    case Kind::pulse:
      return parse_plain<Pulse>(reader, handler);
    case Kind::fence:
      return parse_plain<Fence>(reader, handler);
    case Kind::report:
      return parse_report(reader, handler);
    case Kind::vouch:
      return parse_plain<Vouch>(reader, handler);
    case Kind::tally:
      return parse_plain<Tally>(reader, handler);
    case Kind::order:
      return parse_plain<Order>(reader, handler);
    case Kind::receipt:
      return parse_plain<Receipt>(reader, handler);
    case Kind::offer:
      return parse_plain<Offer>(reader, handler);
    case Kind::revoke:
      return parse_plain<Revoke>(reader, handler);
    case Kind::revoked:
      return parse_plain<Revoked>(reader, handler);
    default:
      return false;
  }
}

}  // namespace detail

// Hands over each frame, with its keys, card, bitmaps or payload, until one is malformed.
template <class Handler>
[[nodiscard]] bool parse(std::uint32_t immediate, std::span<const std::byte> packet,
                         Handler&& handler) {
  const auto [payload, version] = PacketImmediate::unpack(immediate);
  if (version != kVersion || payload >= packet.size()) return false;
  Reader reader(packet.subspan(payload));
  if (static_cast<Kind>(reader.peek()) == Kind::eager) {
    Eager eager;
    if (!reader.get(eager) || !reader.empty()) return false;
    handler(eager, packet.first(payload));
    return true;
  }
  if (payload != 0) return false;
  while (!reader.empty()) {
    if (static_cast<Kind>(reader.peek()) == Kind::grant) [[likely]] {
      if (!detail::parse_grant(reader, handler)) return false;
      continue;
    }
    Reader rest = reader;  // So that `reader` can stay in registers.
    if (!detail::parse_notice(rest, handler)) return false;
    reader = rest;
  }
  return true;
}

}  // namespace weft::wire
