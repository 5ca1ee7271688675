// Splits a received packet into frames. It checks every length and count, and trusts nothing in the
// packet.
#pragma once

#include "engine/wire/rma_frames.h"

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
bool parse_with_address(Reader& reader, Handler& handler) {
  Frame frame;
  WorkerAddress worker_address{};
  if (!reader.get(frame) || !reader.get(worker_address.head)) return false;
  if (worker_address.head.rails < 1 || worker_address.head.rails > kMaxRails) return false;
  for (unsigned rail = 0; rail < worker_address.head.rails; ++rail) {
    if (!reader.get(worker_address.rails[rail])) return false;
  }
  handler(frame, worker_address);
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
  ArrivalReport report;
  if (!reader.get(report) || report.count > kMaxEntries) return false;
  std::array<std::uint8_t, kMaxEntries> arrived;
  for (unsigned i = 0; i < report.count; ++i) {
    if (!reader.get(arrived[i])) return false;
  }
  handler(report, std::span<const std::uint8_t>(arrived.data(), report.count));
  return true;
}

template <class Handler>
bool parse_note(Reader& reader, Handler& handler) {
  Note note;
  std::span<const std::byte> bytes;
  if (!reader.get(note) || !reader.get_bytes(note.size, bytes)) return false;
  handler(note, bytes);
  return true;
}

// Parses any frame but a Grant or an Eager. It is kept out of line so that the progress pass stays
// small.
template <class Handler>
[[gnu::noinline]] bool parse_rare_frame(Reader& reader, Handler& handler) {
  switch (static_cast<Kind>(reader.peek())) {
    case Kind::connect_request:
      return parse_with_address<ConnectRequest>(reader, handler);
    case Kind::connect_reply:
      return parse_with_address<ConnectReply>(reader, handler);
    case Kind::address_update:
      return parse_with_address<AddressUpdate>(reader, handler);
    case Kind::connect_confirm:
      return parse_plain<ConnectConfirm>(reader, handler);
    case Kind::connect_reject:
      return parse_plain<ConnectReject>(reader, handler);
    case Kind::close:
      return parse_plain<Close>(reader, handler);
    case Kind::address_ack:
      return parse_plain<AddressAck>(reader, handler);
    case Kind::keepalive:
      return parse_plain<Keepalive>(reader, handler);
    case Kind::arrival_query:
      return parse_plain<ArrivalQuery>(reader, handler);
    case Kind::arrival_report:
      return parse_report(reader, handler);
    case Kind::placement_confirm:
      return parse_plain<PlacementConfirm>(reader, handler);
    case Kind::count_check:
      return parse_plain<CountCheck>(reader, handler);
    case Kind::eager_ack:
      return parse_plain<EagerAck>(reader, handler);
    case Kind::note:
      return parse_note(reader, handler);
    case Kind::rma_command:
      return parse_plain<RmaCommand>(reader, handler);
    case Kind::rma_ack:
      return parse_plain<RmaAck>(reader, handler);
    case Kind::window_info:
      return parse_plain<WindowInfo>(reader, handler);
    case Kind::revoke:
      return parse_plain<Revoke>(reader, handler);
    case Kind::revoke_ack:
      return parse_plain<RevokeAck>(reader, handler);
    default:
      return false;
  }
}

}  // namespace detail

// Calls the handler with each frame in turn, together with the keys, address, stripe bits or
// payload that belong to it. Returns false, and stops, at the first malformed frame.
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
    // The out-of-line call gets a copy, so that `reader` itself can stay in registers.
    Reader rest = reader;
    if (!detail::parse_rare_frame(rest, handler)) return false;
    reader = rest;
  }
  return true;
}

}  // namespace weft::wire
