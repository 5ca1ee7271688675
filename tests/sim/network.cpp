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
  const bool completes_early = random.percent(40);
  return {.try_again = random.one_of({0U, 5U, 50U}),
          .repeat = random.one_of({0U, 10U}),
          .straggle = random.one_of({0U, 3U, 20U}),
          .dead_refuses = random.one_of({0U, 20U, 100U}),
          .queue_depth = random.one_of({2U, 16U, 256U}),
          .completes_early = completes_early,
          .sequenced = !completes_early && random.percent(60),
          .times_out = random.percent(50),
          .step = random.one_of<Duration>({1us, 100us})};
}

Network::Id Network::open_endpoint(Nic& nic, unsigned rail) {
  endpoints_.emplace(++last_id_, Endpoint{&nic, rail});
  nics_.resize(last_id_ + 1);
  nics_[last_id_] = &nic;
  nic.endpoints.push_back(last_id_);
  return last_id_;
}

void Network::forget(const Nic& nic) {
  for (const Id id : nic.endpoints) nics_[id] = nullptr;
  for (auto& [start, write] : gpu_writes_) {
    if (write.hidden_behind == &nic) write.hidden_behind = nullptr;
  }
}

// Writes may land up to the last moment, and what nobody has read may vanish.
void Network::race_with_close(Id id) {
  Nic& nic = *endpoints_.at(id).nic;
  if (!nic.host->recovers) return;
  for (Flight& flight : flights_) {
    if (flight.to != id || !flight.target) continue;
    for (unsigned steps = random_.below(6); steps > 0; --steps) advance(flight);
  }
  tally_.discarded += std::erase_if(nic.completions, [&](const Unread& unread) {
    return unread.endpoint == id && random_.percent(50);
  });
  for (auto& [start, write] : gpu_writes_) write.fenced |= write.hidden_behind == &nic;
}

// What it had posted may go on landing, may be cancelled, or may vanish without a word.
void Network::close_endpoint(Id id) {
  race_with_close(id);
  std::set<Id> interrupted;  // Targets that will wait for ever for the next message in sequence.
  std::erase_if(flights_, [&](const Flight& flight) {
    if (!weather_.sequenced || flight.from != id || flight.landed || flight.target) return false;
    if (flight.operation) interrupted.insert(flight.to);
    busy_.erase(flight.operation);
    return interrupted.contains(flight.to);
  });
  std::erase_if(flights_, [&](Flight& flight) {
    if (flight.from != id || !flight.operation) return false;
    detach(flight);
    flight.fault = {ECANCELED};
    if (random_.percent(50)) complete(flight);
    busy_.erase(std::exchange(flight.operation, nullptr));
    return flight.landed || random_.percent(50);
  });
  for (const Receive& receive : endpoints_.at(id).receives) busy_.erase(receive.operation);
  for (const auto& [match, posted] : endpoints_.at(id).tagged_receives) {
    busy_.erase(posted.receive.operation);
  }
  endpoints_.erase(id);
}

engine::Memory Network::register_memory(std::span<std::byte> bytes, bool on_gpu, RailMask rails) {
  engine::Memory memory{.bytes = bytes,
                        .remote_start = RemoteAddr{number_of(bytes.data())},
                        .serial = ++last_id_,
                        .on_gpu = on_gpu,
                        .rails = rails};
  if (on_gpu) gpu_regions_.insert(memory.serial);
  for (unsigned rail = 0; rail < kMaxRails; ++rail) {
    memory.keys[rail] = has_rail(rails, rail) ? key_of(memory.serial, rail) : kNoKey;
  }
  regions_[memory.serial] = bytes;
  return memory;
}

void Network::deregister_memory(const engine::Memory& memory) {
  require(std::ranges::count(flights_, memory.serial, &Flight::source_serial) == 0,
          "memory was released while the provider could still read it");
  for (const auto& [id, endpoint] : endpoints_) {
    for (const auto& [match, posted] : endpoint.tagged_receives) {
      require(posted.serial != memory.serial, "memory was released under a posted receive");
    }
  }
  regions_.erase(memory.serial);
}

void Network::note_write(std::span<const std::byte> bytes, std::uint64_t serial, const Nic& nic) {
  if (!bytes.empty() && gpu_regions_.contains(serial))
    gpu_writes_[bytes.data()] = {bytes.size(), &nic};
}

std::size_t Network::take_visible(std::span<const std::byte> buffer) {
  std::size_t visible = 0;
  const auto end = gpu_writes_.lower_bound(buffer.data() + buffer.size());
  for (auto at = gpu_writes_.lower_bound(buffer.data()); at != end; at = gpu_writes_.erase(at)) {
    if (!at->second.hidden_behind) visible += at->second.size;
  }
  return visible;
}

void Network::expect_writes(std::span<const std::byte> buffer) {
  if (!buffer.empty()) expected_[buffer.data()] = buffer.size();
}

void Network::forbid_writes(std::span<const std::byte> buffer) { expected_.erase(buffer.data()); }

void Network::require_registered(std::span<const std::byte> bytes,
                                 const engine::Memory& memory) const {
  require(regions_.contains(memory.serial) && memory.contains(bytes), "a buffer is not registered");
}

std::uint64_t Network::later() {
  return steps_ + random_.below(random_.percent(weather_.straggle) ? 400 : 6);
}

engine::Posted Network::transmit(Id from, const engine::SendDesc& out, std::optional<Target> target,
                                 std::optional<engine::Match> match) {
  Endpoint& endpoint = endpoints_.at(from);
  const auto to = static_cast<Id>(out.peer);
  require_registered(out.bytes, out.memory);
  require(has_rail(out.memory.rails, out.rail), "a buffer is not registered on its rail");
  require(to == from || endpoint.nic->known.contains(to),
          "the destination is not in the address vector");
  require(target || match || out.bytes.size() <= kMaxPacket, "a send is too long");
  if (endpoint.nic->dead && random_.percent(weather_.dead_refuses)) return {false, {EIO}};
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
                                                .match = match,
                                                .operation = &out.operation,
                                                .bytes = out.bytes,
                                                .source_serial = out.memory.serial,
                                                .due = later()});
  if (target && !target->read) cut(flight);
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

engine::Posted Network::receive(Id at, const Receive& receive, const engine::Memory& memory) {
  require_registered(receive.buffer, memory);
  // Not so often that a worker is ever left with none: it could not be woken to post more.
  std::deque<Receive>& receives = endpoints_.at(at).receives;
  if (!receives.empty() && random_.percent(weather_.try_again / 4)) return {false};
  require(busy_.insert(receive.operation).second, "a receive buffer was posted twice");
  receives.push_back(receive);
  return {true};
}

engine::Posted Network::receive_tagged(Id at, const Receive& receive, const engine::Memory& memory,
                                       engine::Match match) {
  require_registered(receive.buffer, memory);
  if (random_.percent(weather_.try_again / 4)) return {false};
  require(busy_.insert(receive.operation).second, "a receive buffer was posted twice");
  endpoints_.at(at).tagged_receives.emplace(match, TaggedReceive{receive, memory.serial});
  pair_tagged(endpoints_.at(at), match);
  return {true};
}

void Network::pair_tagged(Endpoint& at, engine::Match match) {
  if (!at.tagged_receives.contains(match) || !at.unmatched.contains(match)) return;
  const auto [receive, serial] =
      at.tagged_receives.extract(at.tagged_receives.lower_bound(match)).mapped();
  const TaggedMessage message = at.unmatched.extract(at.unmatched.lower_bound(match)).mapped();
  const std::span filled =
      receive.buffer.first(std::min(receive.buffer.size(), message.bytes.size()));
  std::copy_n(message.bytes.begin(), filled.size(), filled.begin());
  note_write(filled, serial, *at.nic);
  busy_.erase(receive.operation);
  at.nic->completions.push_back({{.operation = receive.operation,
                                  .immediate = message.immediate,
                                  .length = static_cast<std::uint32_t>(message.bytes.size()),
                                  .fault = {filled.size() < message.bytes.size() ? EMSGSIZE : 0}}});
}

void Network::deliver_tagged(Flight& flight, Endpoint& to) {
  to.unmatched.emplace(*flight.match,
                       TaggedMessage{{flight.bytes.begin(), flight.bytes.end()}, flight.immediate});
  flight.landed = true;
  pair_tagged(to, *flight.match);
}

void Network::inject(Id to, std::uint32_t immediate, std::span<const std::byte> packet) {
  detach(flights_.emplace_back(
      Flight{.to = to, .immediate = immediate, .bytes = packet, .repeat = true}));
}

bool Network::using_address(const Nic& nic, Id address) const {
  return std::ranges::any_of(flights_, [&](const Flight& flight) {
    return flight.operation && flight.to == address && flight.from != address &&
           endpoints_.at(flight.from).nic == &nic;
  });
}

std::size_t Network::posted_receives(const Nic& nic) const {
  std::size_t count = 0;
  for (const auto& [id, endpoint] : endpoints_) {
    if (endpoint.nic == &nic) count += endpoint.receives.size();
  }
  return count;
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

bool Network::passes(Id from, Id to) const {
  if (std::max(from, to) >= nics_.size() || !nics_[from] || !nics_[to]) return true;  // Injected.
  const Nic &source = *nics_.at(from), &target = *nics_.at(to);
  return !source.dead && !target.dead && (from == to || (!source.mute && !target.deaf));
}

// Its sender hears of a failure, but what is already in the network may yet arrive.
void Network::time_out(Flight& flight) {
  const bool notices = weather_.times_out || (flight.operation && nics_.at(flight.from)->dead);
  if (!flight.operation || !notices || !random_.percent(5)) return;
  if (flight.landed) ++tally_.lost_acknowledgements;
  detach(flight);
  flight.fault = {ETIMEDOUT};
  flight.timed_out = true;
  complete(flight);
  if (random_.percent(50) || (flight.target && flight.target->read)) flight.landed = true;
}

void Network::advance(Flight& flight) {
  const engine::Capabilities* host = flight.operation ? nics_.at(flight.from)->host : nullptr;
  const bool confirmed = host && (flight.target ? host->recovers : host->fails_over());
  const bool early =
      weather_.completes_early && !confirmed && !(flight.target && flight.target->read);
  if (flight.landed ? !passes(flight.to, flight.from) : !passes(flight.from, flight.to))
    return time_out(flight);
  if (flight.operation && (flight.landed || (early && random_.percent(70)))) {
    detach(flight);
    return complete(flight);
  }
  if (flight.landed) return;
  if (const Flight* next = next_in_sequence(flight); next && next != &flight) {
    if (!flight.operation || !endpoints_.contains(flight.to)) return;
    detach(flight);
    return complete(flight);
  }
  arrive(flight);
  for (Flight* held = nullptr;
       flight.landed && (held = next_in_sequence(flight)) && !held->operation;) {
    arrive(*held);
    if (!held->landed) break;
  }
}

// Null unless the flight is a message whose order is kept.
Network::Flight* Network::next_in_sequence(const Flight& flight) {
  if (!weather_.sequenced || flight.target || flight.repeat) return nullptr;
  const auto next = std::ranges::find_if(flights_, [&](const Flight& other) {
    return !other.target && !other.landed && other.from == flight.from && other.to == flight.to;
  });
  return next == flights_.end() ? nullptr : &*next;
}

void Network::arrive(Flight& flight) {
  const auto to = endpoints_.find(flight.to);
  if (to == endpoints_.end()) {
    flight.landed = true;
    flight.fault = {ENOTCONN};
    return;
  }
  const auto from = endpoints_.find(flight.from);
  if (from != endpoints_.end()) {
    require(from->second.rail == to->second.rail, "an address was used on the wrong rail");
    require(!flight.target || from == to || to->second.nic->known.contains(flight.from),
            "the target of a write has not inserted its initiator");
  }
  if (flight.target) return place(flight, to->second);
  if (flight.match) return deliver_tagged(flight, to->second);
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

  if (flight.target->read) {
    for (auto& [start, write] : gpu_writes_) {
      // That another rail will do for a lost one is an assumption about hardware.
      const Nic* nic = write.hidden_behind;
      if (nic == to.nic || (nic && nic->host == to.nic->host && (write.fenced || nic->ever_dead)))
        write.hidden_behind = nullptr;
    }
    flight.landed = true;
    return;
  }
  if (!flight.pieces.empty()) {
    const auto open = expected_.lower_bound(whole.data());
    require(open != expected_.end() && whole.data() + whole.size() <= open->first + open->second,
            "a write landed outside every open receive");
    require(whole.data() == open->first || number_of(whole.data()) % kLine == 0,
            "a stripe divides a line");
    const Piece piece = flight.pieces.back();
    if (!random_.percent(weather_.repeat)) flight.pieces.pop_back();
    if (flight.timed_out) ++tally_.late_writes;
    std::ranges::copy(flight.bytes.subspan(piece.offset, piece.size),
                      whole.subspan(piece.offset).begin());
  }
  if (!flight.pieces.empty()) return;
  flight.landed = true;
  note_write(whole, region->first, *to.nic);
  to.nic->completions.push_back(
      {{.immediate = flight.immediate, .length = static_cast<std::uint32_t>(whole.size())},
       flight.to});
}

void Network::deliver(Flight& flight, Endpoint& to) {
  if (to.receives.empty()) return;  // Receiver not ready: EFA retries for ever.
  const Receive receive = to.receives.front();
  to.receives.pop_front();
  busy_.erase(receive.operation);
  require(flight.bytes.size() <= receive.buffer.size(), "a packet is too long for its buffer");
  std::ranges::copy(flight.bytes, receive.buffer.begin());
  to.nic->completions.push_back({{.operation = receive.operation,
                                  .immediate = flight.immediate,
                                  .length = static_cast<std::uint32_t>(flight.bytes.size())}});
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
  from.nic->completions.push_back(
      {{.operation = flight.operation, .fault = flight.fault}, flight.from});
  busy_.erase(std::exchange(flight.operation, nullptr));
}

}  // namespace weft::sim
