#include "sim/network.h"

#include <algorithm>
#include <cerrno>

namespace weft::sim {
namespace {

using namespace std::chrono_literals;

RemoteKey key_of(std::uint64_t serial, unsigned rail) {
  return RemoteKey{serial * kMaxRails + rail};
}

std::uint64_t number_of(const std::byte* address) {
  return reinterpret_cast<std::uintptr_t>(address);
}

}  // namespace

void require(bool holds, const char* rule) {
  if (!holds) throw Violation(rule);
}

Weather Weather::drawn_from(Random& random) {
  return {.try_again = random.one_of({0U, 5U, 50U}),
          .repeat = random.one_of({0U, 10U}),
          .straggle = random.one_of({0U, 3U, 20U}),
          .queue_depth = random.one_of({2U, 16U, 256U}),
          .completes_early = random.percent(40),
          .step = random.one_of<Duration>({1us, 100us})};
}

Network::Id Network::open_endpoint(Nic& nic, unsigned rail) {
  endpoints_.emplace(++last_id_, Endpoint{&nic, rail});
  return last_id_;
}

// What it had posted may go on landing, may be cancelled, or may vanish without a word.
void Network::close_endpoint(Id id) {
  std::erase_if(flights_, [&](Flight& flight) {
    if (flight.from != id || !flight.operation) return false;
    detach(flight);
    flight.fault = {ECANCELED};
    if (random_.percent(50)) complete(flight);
    busy_.erase(std::exchange(flight.operation, nullptr));
    return flight.landed || random_.percent(50);
  });
  for (const Receive& receive : endpoints_.at(id).receives) busy_.erase(receive.operation);
  endpoints_.erase(id);
}

port::Memory Network::register_memory(std::span<std::byte> bytes) {
  port::Memory memory{
      .bytes = bytes, .remote_start = RemoteAddr{number_of(bytes.data())}, .serial = ++last_id_};
  for (unsigned rail = 0; rail < kMaxRails; ++rail) memory.keys[rail] = key_of(memory.serial, rail);
  regions_[memory.serial] = bytes;
  return memory;
}

void Network::deregister_memory(const port::Memory& memory) {
  require(std::ranges::count(flights_, memory.serial, &Flight::source_serial) == 0,
          "memory was released while the provider could still read it");
  regions_.erase(memory.serial);
}

void Network::expect_writes(std::span<const std::byte> buffer) {
  if (!buffer.empty()) expected_[buffer.data()] = buffer.size();
}

void Network::forbid_writes(std::span<const std::byte> buffer) { expected_.erase(buffer.data()); }

void Network::require_registered(std::span<const std::byte> bytes,
                                 const port::Memory& memory) const {
  require(regions_.contains(memory.serial) && memory.contains(bytes), "a buffer is not registered");
}

std::uint64_t Network::later() {
  return steps_ + random_.below(random_.percent(weather_.straggle) ? 400 : 6);
}

port::Posted Network::transmit(Id from, const port::Transmission& out,
                               std::optional<Target> target) {
  Endpoint& endpoint = endpoints_.at(from);
  const auto to = static_cast<Id>(out.peer);
  require_registered(out.bytes, out.memory);
  require(endpoint.nic->known.contains(to), "the destination is not in the address vector");
  require(target || out.bytes.size() <= kMaxPacket, "a send is too long");
  if (endpoint.queued == weather_.queue_depth || random_.percent(weather_.try_again)) {
    ++tally_.refused;
    return {false};
  }
  require(busy_.insert(&out.operation).second, "an operation was reused before it completed");
  ++endpoint.queued;
  Flight& flight = flights_.emplace_back(Flight{.from = from,
                                                .to = to,
                                                .immediate = out.immediate,
                                                .target = target,
                                                .operation = &out.operation,
                                                .bytes = out.bytes,
                                                .source_serial = out.memory.serial,
                                                .due = later()});
  if (target) cut(flight);
  return {true};
}

void Network::cut(Flight& flight) {
  for (std::size_t offset = 0; offset < flight.bytes.size();) {
    const std::size_t rest = flight.bytes.size() - offset;
    const std::size_t size = random_.percent(50) ? rest : 1 + random_.below(rest);
    flight.pieces.insert(flight.pieces.begin() + random_.below(flight.pieces.size() + 1),
                         {offset, size});
    offset += size;
  }
  if (flight.pieces.size() > 1) ++tally_.split;
}

port::Posted Network::receive(Id at, const Receive& receive, const port::Memory& memory) {
  require_registered(receive.buffer, memory);
  // Not so often that a worker is ever left with none: it could not be woken to post more.
  std::deque<Receive>& receives = endpoints_.at(at).receives;
  if (!receives.empty() && random_.percent(weather_.try_again / 4)) return {false};
  require(busy_.insert(receive.operation).second, "a receive buffer was posted twice");
  receives.push_back(receive);
  return {true};
}

void Network::inject(Id to, std::uint32_t immediate, std::span<const std::byte> packet) {
  detach(flights_.emplace_back(
      Flight{.to = to, .immediate = immediate, .bytes = packet, .repeat = true}));
}

bool Network::using_address(const Nic& nic, Id address) const {
  return std::ranges::any_of(flights_, [&](const Flight& flight) {
    return flight.operation && flight.to == address && endpoints_.at(flight.from).nic == &nic;
  });
}

void Network::detach(Flight& flight) {
  flight.copy = std::vector(flight.bytes.begin(), flight.bytes.end());
  flight.bytes = flight.copy;
  flight.source_serial = 0;
}

void Network::step() {
  ++steps_;
  now_ += weather_.step;
  for (auto at = flights_.begin(); at != flights_.end();) {
    if (at->due <= steps_) {
      const bool overtakes = at != flights_.begin() && std::prev(at)->to == at->to &&
                             !std::prev(at)->landed && !at->landed;
      advance(*at);
      if (overtakes && at->landed) ++tally_.overtaken;
      at->due = later();
    }
    at = at->landed && !at->operation ? flights_.erase(at) : std::next(at);
  }
}

void Network::advance(Flight& flight) {
  if (flight.operation && (flight.landed || (weather_.completes_early && random_.percent(70)))) {
    detach(flight);
    return complete(flight);
  }
  const auto to = endpoints_.find(flight.to);
  if (to == endpoints_.end()) {
    flight.landed = true;
    flight.fault = {ENOTCONN};
    return;
  }
  const auto from = endpoints_.find(flight.from);
  if (from != endpoints_.end()) {
    require(from->second.rail == to->second.rail, "an address was used on the wrong rail");
    require(!flight.target || to->second.nic->known.contains(flight.from),
            "the target of a write has not inserted its initiator");
  }
  if (flight.target) return place(flight, to->second);
  deliver(flight, to->second);
}

void Network::place(Flight& flight, Endpoint& to) {
  const auto key = static_cast<std::uint64_t>(flight.target->key);
  const auto region = regions_.find(key / kMaxRails);
  require(region != regions_.end() && key % kMaxRails == to.rail,
          "a write has a dead or wrong key");
  const std::uint64_t offset =
      static_cast<std::uint64_t>(flight.target->address) - number_of(region->second.data());
  require(offset <= region->second.size() && flight.bytes.size() <= region->second.size() - offset,
          "a write leaves its region");
  const std::span<std::byte> whole = region->second.subspan(offset, flight.bytes.size());

  if (!flight.pieces.empty()) {
    const auto open = expected_.lower_bound(whole.data());
    require(open != expected_.end() && whole.data() + whole.size() <= open->first + open->second,
            "a write landed outside every open receive");
    require(whole.data() == open->first || number_of(whole.data()) % kLine == 0,
            "a stripe divides a line");
    const Piece piece = flight.pieces.back();
    flight.pieces.pop_back();
    std::ranges::copy(flight.bytes.subspan(piece.offset, piece.size),
                      whole.subspan(piece.offset).begin());
  }
  if (!flight.pieces.empty()) return;
  flight.landed = true;
  to.nic->completions.push_back(
      {.immediate = flight.immediate, .length = static_cast<std::uint32_t>(whole.size())});
}

void Network::deliver(Flight& flight, Endpoint& to) {
  if (to.receives.empty()) return;  // Receiver not ready: EFA retries for ever.
  const Receive receive = to.receives.front();
  to.receives.pop_front();
  busy_.erase(receive.operation);
  require(flight.bytes.size() <= receive.buffer.size(), "a packet is too long for its buffer");
  std::ranges::copy(flight.bytes, receive.buffer.begin());
  to.nic->completions.push_back({.operation = receive.operation,
                                 .immediate = flight.immediate,
                                 .length = static_cast<std::uint32_t>(flight.bytes.size())});
  flight.landed = true;
  if (!flight.repeat && random_.percent(weather_.repeat)) {
    ++tally_.repeated;
    inject(flight.to, flight.immediate, flight.bytes);
    flights_.back().due = later();
  }
}

void Network::complete(Flight& flight) {
  Endpoint& from = endpoints_.at(flight.from);
  --from.queued;
  from.nic->completions.push_back({.operation = flight.operation, .fault = flight.fault});
  busy_.erase(std::exchange(flight.operation, nullptr));
}

}  // namespace weft::sim
