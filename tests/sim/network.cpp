// Moves the simulated network's packets and writes, and checks the rules that the engine must keep.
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

Conditions Conditions::drawn_from(Random& random) {
  const bool completes_early = random.percent(40);
  return {.try_again = random.one_of({0U, 5U, 50U}),
          .repeat = random.one_of({0U, 10U}),
          .long_delay = random.one_of({0U, 3U, 20U}),
          .dead_refuses = random.one_of({0U, 20U, 100U}),
          .queue_depth = random.one_of({2U, 16U, 256U}),
          .completes_early = completes_early,
          .sequenced = !completes_early && random.percent(60),
          .times_out = random.percent(50),
          .cancels = !completes_early && random.percent(80),
          .step = random.one_of<Duration>({1us, 100us})};
}

Network::Id Network::open_endpoint(Nic& nic, unsigned rail) {
  endpoints_.emplace(++last_id_, Endpoint{&nic, rail});
  nics_.resize(last_id_ + 1);
  nics_[last_id_] = &nic;
  nic.endpoints.push_back(last_id_);
  unsigned number = 0;
  while (!nic.numbers.insert(number).second) ++number;
  numbers_[last_id_] = number;
  return last_id_;
}

void Network::forget(const Nic& nic) {
  std::erase_if(in_flight_, [&](const Transmission& transmission) {
    return !transmission.trailer.empty() && nics_.at(transmission.from) == &nic;
  });
  std::erase_if(copy_routes_, [&](const auto& route) { return route.first == &nic; });
  for (const Id id : nic.endpoints) nics_[id] = nullptr;
  for (auto& [start, write] : gpu_writes_) {
    if (write.unflushed_by == &nic) write.unflushed_by = nullptr;
  }
}

// Models what can happen while an endpoint closes: writes to it may land up to the last moment, and
// its unread completions may vanish.
void Network::race_with_close(Id id) {
  Nic& nic = *endpoints_.at(id).nic;
  if (!nic.host->can_retransmit) return;
  for (Transmission& transmission : in_flight_) {
    if (transmission.to != id || !transmission.target) continue;
    for (unsigned steps = random_.below(6); steps > 0; --steps) advance(transmission);
  }
  fault_counts_.discarded += std::erase_if(nic.completions, [&](const Unread& unread) {
    return unread.endpoint == id && random_.percent(50);
  });
}

// Closes an endpoint. Each operation that it had posted may still land, may complete as cancelled,
// or may vanish with no completion.
void Network::close_endpoint(Id id) {
  race_with_close(id);
  // The destination endpoints for which this close has discarded a message. On a network that keeps
  // messages in order, the later messages to those endpoints are never delivered either.
  std::set<Id> interrupted;
  std::erase_if(in_flight_, [&](const Transmission& transmission) {
    if (!conditions_.sequenced || transmission.from != id || transmission.landed ||
        transmission.target)
      return false;
    if (transmission.operation) interrupted.insert(transmission.to);
    busy_.erase(transmission.operation);
    return interrupted.contains(transmission.to);
  });
  std::erase_if(in_flight_, [&](Transmission& transmission) {
    if (transmission.from != id || !transmission.operation) return false;
    detach(transmission);
    transmission.fault = {ECANCELED};
    if (random_.percent(50)) complete(transmission);
    busy_.erase(std::exchange(transmission.operation, nullptr));
    // A copy to a GPU is cut short so seldom that its packets are always left on the wire.
    return transmission.landed || (!transmission.is_gpu_copy() && random_.percent(50));
  });
  for (Transmission& transmission : in_flight_) {
    if (conditions_.cancels && transmission.from == id && transmission.target)
      transmission.cancelled_until = now_ + (transmission.to == id ? 0ms : 2ms);
  }
  for (const Receive& receive : endpoints_.at(id).receives) busy_.erase(receive.operation);
  for (const auto& [match, posted] : endpoints_.at(id).tagged_receives) {
    busy_.erase(posted.receive.operation);
  }
  endpoints_.erase(id);
}

void Network::leak_endpoint(Id id) {
  ++fault_counts_.failed_closes;
  Endpoint& endpoint = endpoints_.at(id);
  endpoint.leaked = true;
  std::erase_if(endpoint.nic->completions,
                [&](const Unread& unread) { return unread.endpoint == id; });
  for (Transmission& transmission : in_flight_) {
    if (transmission.from != id || !transmission.operation) continue;
    // The NIC reads a gathered packet only when it sends it, whatever its buffers hold by then.
    if (transmission.trailer.empty()) detach(transmission);
    busy_.erase(std::exchange(transmission.operation, nullptr));
  }
}

bool Network::flush_gpu(const engine::Capabilities& host) {
  if (!conditions_.gpu_flushes) return false;
  ++fault_counts_.flushes_without_nic;
  for (auto& [start, write] : gpu_writes_) {
    if (write.unflushed_by && write.unflushed_by->host == &host) write.unflushed_by = nullptr;
  }
  return true;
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
  // A NIC that cannot close its endpoint may go on reading the memory, which harms nothing.
  for (Transmission& transmission : in_flight_) {
    if (transmission.source_serial == memory.serial && nics_.at(transmission.from)->ever_unfit &&
        conditions_.cancels)
      detach(transmission);
  }
  require(std::ranges::count(in_flight_, memory.serial, &Transmission::source_serial) == 0,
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
    if (!at->second.unflushed_by) visible += at->second.size;
  }
  return visible;
}

void Network::expect_writes(std::span<const std::byte> buffer) {
  if (!buffer.empty()) expected_[buffer.data()] = buffer.size();
}

void Network::forbid_writes(std::span<const std::byte> buffer) {
  if (!buffer.empty()) expected_.erase(buffer.data());
}

void Network::require_registered(std::span<const std::byte> bytes,
                                 const engine::Memory& memory) const {
  require(regions_.contains(memory.serial) && memory.contains(bytes), "a buffer is not registered");
}

std::uint64_t Network::later() {
  return steps_ + random_.below(random_.percent(conditions_.long_delay) ? 400 : 6);
}

engine::Posted Network::transmit(Id from, const engine::SendDesc& out, std::optional<Target> target,
                                 std::optional<engine::Match> match,
                                 std::span<const std::byte> trailer) {
  Endpoint& endpoint = endpoints_.at(from);
  const auto to = static_cast<Id>(out.destination);
  require_registered(out.bytes, out.memory);
  require(has_rail(out.memory.rails, out.rail), "a buffer is not registered on its rail");
  require(to == from || endpoint.nic->known.contains(to),
          "the destination is not in the address vector");
  require(target || match || out.bytes.size() + trailer.size() <= kMaxPacket, "a send is too long");
  if (endpoint.nic->dead && random_.percent(conditions_.dead_refuses)) return {false, {EIO}};
  if (endpoint.queued == conditions_.queue_depth || random_.percent(conditions_.try_again)) {
    ++fault_counts_.refused;
    return {false};
  }
  require(busy_.insert(&out.operation).second, "an operation was reused before it completed");
  ++endpoint.queued;
  Transmission& transmission =
      in_flight_.emplace_back(Transmission{.from = from,
                                           .to = to,
                                           .immediate = out.immediate,
                                           .target = target,
                                           .match = match,
                                           .operation = &out.operation,
                                           .bytes = out.bytes,
                                           .trailer = trailer,
                                           .source_serial = out.memory.serial,
                                           .due = later()});
  if (target && !target->read) cut(transmission);
  if (!trailer.empty()) ++fault_counts_.gathered;
  if (transmission.is_gpu_copy()) {
    copy_routes_.emplace(endpoint.nic, nics_.at(to));
    if (to != from) ++fault_counts_.copies_between_nics;
  }
  return {true};
}

void Network::cut(Transmission& transmission) {
  for (std::size_t offset = 0; offset < transmission.bytes.size();) {
    const std::size_t rest = transmission.bytes.size() - offset;
    const std::size_t size = random_.percent(50) ? rest : 1 + random_.below(rest);
    transmission.pieces.insert(
        transmission.pieces.begin() + random_.below(transmission.pieces.size() + 1),
        {offset, size});
    offset += size;
  }
  if (transmission.pieces.size() > 1)
    ++(transmission.target->mail ? fault_counts_.split_mail : fault_counts_.split);
}

engine::Posted Network::receive(Id at, const Receive& receive, const engine::Memory& memory) {
  require_registered(receive.buffer, memory);
  // A receive is refused at random only if the endpoint has another one posted. With none posted
  // the worker could get no packet, and nothing would prompt it to post again.
  std::deque<Receive>& receives = endpoints_.at(at).receives;
  if (!receives.empty() && random_.percent(conditions_.try_again / 4)) return {false};
  require(busy_.insert(receive.operation).second, "a receive buffer was posted twice");
  receives.push_back(receive);
  return {true};
}

engine::Posted Network::receive_tagged(Id at, const Receive& receive, const engine::Memory& memory,
                                       engine::Match match) {
  require_registered(receive.buffer, memory);
  if (random_.percent(conditions_.try_again / 4)) return {false};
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

void Network::deliver_tagged(Transmission& transmission, Endpoint& to) {
  to.unmatched.emplace(*transmission.match,
                       TaggedMessage{{transmission.bytes.begin(), transmission.bytes.end()},
                                     transmission.immediate});
  transmission.landed = true;
  pair_tagged(to, *transmission.match);
}

void Network::inject(Id to, std::uint32_t immediate, std::span<const std::byte> packet) {
  detach(in_flight_.emplace_back(
      Transmission{.to = to, .immediate = immediate, .bytes = packet, .repeat = true}));
}

bool Network::are_neighbours(const Nic& nic, Id endpoint) const {
  const Nic* other = endpoint < nics_.size() ? nics_[endpoint] : nullptr;
  return other && other != &nic && other->host == nic.host;
}

bool Network::has_copied_without_barrier(const engine::Capabilities& host) const {
  return std::ranges::any_of(copy_routes_, [&](const auto& route) {
    return route.first->host == &host && route.first->may_stay_sick && route.second->may_stay_sick;
  });
}

bool Network::using_address(const Nic& nic, Id address) const {
  return std::ranges::any_of(in_flight_, [&](const Transmission& transmission) {
    return transmission.operation && transmission.to == address && transmission.from != address &&
           endpoints_.at(transmission.from).nic == &nic;
  });
}

std::size_t Network::posted_receives(const Nic& nic) const {
  std::size_t count = 0;
  for (const auto& [id, endpoint] : endpoints_) {
    if (endpoint.nic == &nic) count += endpoint.receives.size();
  }
  return count;
}

void Network::detach(Transmission& transmission) {
  transmission.copy = std::vector(transmission.bytes.begin(), transmission.bytes.end());
  const std::span<const std::byte> trailer = std::exchange(transmission.trailer, {});
  transmission.copy.insert(transmission.copy.end(), trailer.begin(), trailer.end());
  transmission.bytes = transmission.copy;
  transmission.source_serial = 0;
}

void Network::step() {
  ++steps_;
  now_ += conditions_.step;
  for (auto at = in_flight_.begin(); at != in_flight_.end();) {
    if (at->due <= steps_) {
      const bool overtakes = at != in_flight_.begin() && std::prev(at)->to == at->to &&
                             !std::prev(at)->landed && !at->landed;
      advance(*at);
      if (overtakes && at->landed) ++fault_counts_.overtaken;
      at->due = later();
    }
    at = at->landed && !at->operation ? in_flight_.erase(at) : std::next(at);
  }
}

bool Network::passes(Id from, Id to) const {
  // A packet always passes if either end has no NIC, as is the case for the source of a packet from
  // inject(), and for a worker that has been destroyed.
  if (std::max(from, to) >= nics_.size() || !nics_[from] || !nics_[to]) return true;
  const Nic &source = *nics_.at(from), &target = *nics_.at(to);
  return !source.dead && !target.dead &&
         (from == to || (!source.drops_outgoing && !target.drops_incoming));
}

// At random, completes with ETIMEDOUT a transmission that a broken NIC is blocking. It does so only
// if the network has timeouts or the sender's own NIC is dead. The data may still arrive
// afterwards.
void Network::time_out(Transmission& transmission) {
  const bool notices =
      conditions_.times_out || (transmission.operation && nics_.at(transmission.from)->dead);
  if (!transmission.operation || !notices || !random_.percent(5)) return;
  if (transmission.is_gpu_copy()) ++fault_counts_.blocked_copies;
  if (transmission.landed) ++fault_counts_.lost_acknowledgements;
  detach(transmission);
  transmission.fault = {ETIMEDOUT};
  transmission.timed_out = true;
  complete(transmission);
  if (random_.percent(50) || (transmission.target && transmission.target->read))
    transmission.landed = true;
}

void Network::advance(Transmission& transmission) {
  if (transmission.cancelled_until && now_ >= *transmission.cancelled_until) {
    transmission.landed = true;
    return;
  }
  const engine::Capabilities* host =
      transmission.operation ? nics_.at(transmission.from)->host : nullptr;
  const bool confirmed = host && (transmission.target ? host->can_retransmit : host->fails_over());
  const bool early = conditions_.completes_early && !confirmed &&
                     !(transmission.target && transmission.target->read);
  if (transmission.landed ? !passes(transmission.to, transmission.from)
                          : !passes(transmission.from, transmission.to))
    return time_out(transmission);
  if (transmission.operation && (transmission.landed || (early && random_.percent(70)))) {
    detach(transmission);
    return complete(transmission);
  }
  if (transmission.landed) return;
  if (const Transmission* next = next_in_sequence(transmission); next && next != &transmission) {
    if (!transmission.operation || !endpoints_.contains(transmission.to)) return;
    detach(transmission);
    return complete(transmission);
  }
  arrive(transmission);
  for (Transmission* held = nullptr;
       transmission.landed && (held = next_in_sequence(transmission)) && !held->operation;) {
    arrive(*held);
    if (!held->landed) break;
  }
}

// Returns the oldest message between this transmission's two endpoints that has not landed. Returns
// null if there is none, or if the transmission need not stay in order. It need not on a network
// that is not sequenced, or if it is a write, a read, or a repeated or injected packet.
Network::Transmission* Network::next_in_sequence(const Transmission& transmission) {
  if (!conditions_.sequenced || transmission.target || transmission.repeat) return nullptr;
  const auto next = std::ranges::find_if(in_flight_, [&](const Transmission& other) {
    return !other.target && !other.landed && other.from == transmission.from &&
           other.to == transmission.to;
  });
  return next == in_flight_.end() ? nullptr : &*next;
}

// Finds the endpoint that takes a transmission. A write to a closed endpoint goes to whichever one
// now has its number, provided that its key is still valid, because EFA checks no qkey for writes.
std::map<Network::Id, Network::Endpoint>::iterator Network::find_target(
    const Transmission& transmission) {
  const auto addressed = endpoints_.find(transmission.to);
  if (addressed != endpoints_.end() || !conditions_.cancels || !transmission.target ||
      !regions_.contains(static_cast<std::uint64_t>(transmission.target->key) / kMaxRails))
    return addressed;
  const auto heir = std::ranges::find_if(endpoints_, [&](const auto& open) {
    return open.second.nic == nics_.at(transmission.to) &&
           numbers_.at(open.first) == numbers_.at(transmission.to);
  });
  if (heir != endpoints_.end()) ++fault_counts_.reused_numbers;
  return heir;
}

// EFA's address handles are for a whole NIC, so efa-direct needs any one of the initiator's
// addresses. The efa fabric, which cannot retransmit, needs that of the very endpoint.
bool Network::knows_initiator(const Nic& nic, Id initiator) const {
  const Nic* from = nics_.at(initiator);
  const auto known = [&](Id id) { return nic.known.contains(id); };
  return from->host->can_retransmit ? std::ranges::any_of(from->endpoints, known)
                                    : known(initiator);
}

void Network::arrive(Transmission& transmission) {
  const auto to = find_target(transmission);
  if (to == endpoints_.end()) {
    // Another process may have the closed endpoint's number, and then refuses the write's key.
    const bool refused = conditions_.cancels && transmission.target && random_.percent(20);
    transmission.landed = true;
    transmission.fault = {refused ? EACCES : ENOTCONN};
    return;
  }
  const auto from = endpoints_.find(transmission.from);
  if (from != endpoints_.end()) {
    require(from->second.rail == to->second.rail || transmission.is_gpu_copy(),
            "an address was used on the wrong rail");
    if (transmission.target && from != to && !knows_initiator(*to->second.nic, transmission.from)) {
      // A sender forgets a peer without waiting for that peer's mail.
      require(
          transmission.target->mail || from->second.nic->ever_unfit || to->second.nic->ever_unfit,
          "the target of a write has not inserted its initiator");
      transmission.landed = true;
      transmission.fault = {ECONNREFUSED};
      return;
    }
  }
  if (transmission.target) return place(transmission, to->second);
  if (transmission.match) return deliver_tagged(transmission, to->second);
  deliver(transmission, to->second);
}

void Network::place(Transmission& transmission, Endpoint& to) {
  const auto key = static_cast<std::uint64_t>(transmission.target->key);
  const auto region = regions_.find(key / kMaxRails);
  const bool mail = transmission.target->mail;
  if (mail && conditions_.mail_fails > 0 && random_.percent(conditions_.mail_fails)) {
    ++fault_counts_.failed_mail;
    transmission.landed = true;
    transmission.fault = {EIO};
    return;
  }
  if (transmission.is_gpu_copy() && region == regions_.end() && to.nic->may_stay_sick &&
      nics_.at(transmission.from)->may_stay_sick) {
    transmission.landed = true;  // No barrier could stop this copy, so it is no violation.
    return;
  }
  // A flush may stop waiting for its read, and the memory may then go before the read is made.
  if (mail ? !mail_regions_.contains(key / kMaxRails)
           : region == regions_.end() && transmission.target->read) {
    transmission.landed = true;
    transmission.fault = {EACCES};
    return;
  }
  require(region != regions_.end() && key % kMaxRails == to.rail,
          "a write has a dead or wrong key");
  const std::uint64_t offset =
      static_cast<std::uint64_t>(transmission.target->address) - number_of(region->second.data());
  require(offset <= region->second.size() &&
              transmission.bytes.size() <= region->second.size() - offset,
          "a write leaves its region");
  const std::span<std::byte> whole = region->second.subspan(offset, transmission.bytes.size());

  if (transmission.target->read) {
    for (auto& [start, write] : gpu_writes_) {
      if (write.unflushed_by == to.nic) write.unflushed_by = nullptr;
    }
    transmission.landed = true;
    return;
  }
  if (!transmission.pieces.empty()) {
    const auto open = expected_.lower_bound(whole.data());
    require(mail || (open != expected_.end() &&
                     whole.data() + whole.size() <= open->first + open->second),
            "a write landed outside every open receive");
    require(mail || whole.data() == open->first || number_of(whole.data()) % kLine == 0,
            "a stripe divides a line");
    const Piece piece = transmission.pieces.back();
    if (!random_.percent(conditions_.repeat)) transmission.pieces.pop_back();
    if (transmission.timed_out) ++(mail ? fault_counts_.late_mail : fault_counts_.late_writes);
    std::ranges::copy(transmission.bytes.subspan(piece.offset, piece.size),
                      whole.subspan(piece.offset).begin());
  }
  if (!transmission.pieces.empty()) return;
  transmission.landed = true;
  note_write(whole, region->first, *to.nic);
  if (to.leaked || mail) return;
  to.nic->completions.push_back(
      {{.immediate = transmission.immediate, .length = static_cast<std::uint32_t>(whole.size())},
       transmission.to});
}

void Network::deliver(Transmission& transmission, Endpoint& to) {
  // With no receive posted the packet waits, as EFA retries it for ever.
  if (to.receives.empty()) return;
  if (!transmission.trailer.empty()) detach(transmission);
  const Receive receive = to.receives.front();
  to.receives.pop_front();
  busy_.erase(receive.operation);
  require(transmission.bytes.size() <= receive.buffer.size(),
          "a packet is too long for its buffer");
  std::ranges::copy(transmission.bytes, receive.buffer.begin());
  to.nic->completions.push_back(
      {{.operation = receive.operation,
        .immediate = transmission.immediate,
        .length = static_cast<std::uint32_t>(transmission.bytes.size())}});
  transmission.landed = true;
  if (!transmission.repeat && random_.percent(conditions_.repeat)) {
    ++fault_counts_.repeated;
    inject(transmission.to, transmission.immediate, transmission.bytes);
    in_flight_.back().due = later();
  }
}

void Network::complete(Transmission& transmission) {
  Endpoint& from = endpoints_.at(transmission.from);
  --from.queued;
  from.nic->completions.push_back(
      {{.operation = transmission.operation, .fault = transmission.fault}, transmission.from});
  busy_.erase(std::exchange(transmission.operation, nullptr));
}

}  // namespace weft::sim
