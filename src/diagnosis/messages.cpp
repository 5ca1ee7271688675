// Encodes a message as its round, the index of its body's type, and the body as it lies in memory.
#include "diagnosis/messages.h"

#include <algorithm>

namespace weft::diagnosis {
namespace {

using std::chrono::microseconds;
using Header = std::array<std::uint32_t, 2>;

template <class Body>
std::optional<Message> decode_as(std::uint32_t round, std::string_view bytes) {
  static_assert(std::has_unique_object_representations_v<Body>);
  static_assert(sizeof(Header) + sizeof(Body) <= Message::kLargest);
  Body body;
  if (bytes.size() != sizeof body) return {};
  bytes.copy(reinterpret_cast<char*>(&body), sizeof body);
  return Message{round, body};
}

}  // namespace

SentHistory SentHistory::of(std::uint64_t communicator, const History& history, Time now) {
  SentHistory sent{.communicator = communicator, .first = history.first};
  for (const History::Entry& entry : history.entries) {
    const Duration age = std::max(now - entry.entered_at, Duration{});
    sent.entries.at(sent.count++) = {entry.collective,
                                     static_cast<std::uint64_t>(age / microseconds(1))};
  }
  return sent;
}

History SentHistory::as_of(Time now) const {
  constexpr std::uint64_t kOldest = std::chrono::years(1) / microseconds(1);
  History history{.first = first};
  for (const Entry& entry : std::span(entries).first(std::min<std::size_t>(count, entries.size())))
    history.entries.push_back(
        {entry.collective, now - microseconds(std::min(entry.age_us, kOldest))});
  return history;
}

std::string Message::encode() const {
  std::string bytes;
  const auto append = [&](const auto& record) {
    bytes.append(reinterpret_cast<const char*>(&record), sizeof record);
  };
  append(Header{round, static_cast<std::uint32_t>(body.index())});
  std::visit(append, body);
  return bytes;
}

std::optional<Message> Message::decode(std::string_view bytes) {
  Header header;
  if (bytes.size() < sizeof header) return {};
  bytes.copy(reinterpret_cast<char*>(header.data()), sizeof header);
  bytes.remove_prefix(sizeof header);
  const auto [round, type] = header;
  if (type == 0) return decode_as<Status>(round, bytes);
  if (type == 1) return decode_as<SentHistory>(round, bytes);
  if (type == 2) return decode_as<Finding>(round, bytes);
  return type == 3 ? decode_as<BestLink>(round, bytes) : std::nullopt;
}

}  // namespace weft::diagnosis
