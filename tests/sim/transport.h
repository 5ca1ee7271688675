// The simulator's implementation of engine::Transport: one worker's attachment to the simulated
// network, with switches by which a test makes it fail.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <functional>
#include <list>

#include "common/pages.h"
#include "engine/wire/frames.h"
#include "sim/network.h"

namespace weft::sim {

class Transport final : public engine::Endpoints {
 public:
  Transport(Network& network, engine::Capabilities capabilities, bool refuses_optional_memory)
      : network_(network),
        capabilities_(std::move(capabilities)),
        refuses_optional_memory_(refuses_optional_memory),
        rails_(capabilities_.rails) {
    for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
      rails_[rail].nic.host = &capabilities_;
      for (Network::Id& id : rails_[rail].endpoints) {
        id = network_.open_endpoint(rails_[rail].nic, rail);
      }
    }
  }

  ~Transport() {
    for (const Rail& rail : rails_) network_.forget(rail.nic);
    for (const engine::Memory& memory : memories_) network_.forbid_mail(memory);
  }

  const engine::Capabilities& capabilities() const override { return capabilities_; }
  engine::AsyncError async_error() override { return {provider_fault}; }
  Time now() const override { return network_.now(); }

  bool is_retryable(Fault fault) const override { return fault.code != EACCES; }

  Network::Nic& nic(unsigned rail) { return rails_[rail].nic; }
  RailMask alive() const {
    return rails_where([](const Rail& rail) { return !rail.nic.dead; });
  }
  RailMask missing() const override { return missing_; }
  Fault why_missing() const override { return {missing_ != 0 ? ENODEV : 0}; }
  RailMask revive() override;
  bool has_gone(unsigned /*rail*/, engine::AddressHandle /*control*/, Fault fault) override {
    return fault.code == ENOTCONN;
  }
  bool flush_gpu(const engine::Memory& /*memory*/) override {
    return network_.flush_gpu(capabilities_);
  }

  Network::Id id(unsigned rail, engine::Role role) const {
    return rails_[rail].endpoints[static_cast<int>(role)];
  }
  Address address(unsigned rail, engine::Role role) const override {
    Address address;
    const bool in_use = role == engine::Role::control || !has_rail(missing_, rail);
    const Network::Id endpoint = in_use ? id(rail, role) : 0;
    std::memcpy(address.bytes.data(), &endpoint, sizeof endpoint);
    return address;
  }

  std::optional<engine::AddressHandle> insert(unsigned rail, const Address& address) override {
    Network::Id endpoint = 0;
    std::memcpy(&endpoint, address.bytes.data(), sizeof endpoint);
    if (endpoint == 0) return {};
    if (++rails_[rail].nic.known[endpoint] == 1 && !fit(rail)) take_out_of_service(rail);
    return engine::AddressHandle{endpoint};
  }
  void remove(unsigned rail, engine::AddressHandle peer) override {
    auto& known = rails_[rail].nic.known;
    const auto at = known.find(static_cast<Network::Id>(peer));
    require(at != known.end(), "an address was removed twice");
    if (--at->second > 0) return;
    require(has_rail(missing_, rail) || !network_.using_address(rails_[rail].nic, at->first),
            "an address in use was removed");
    known.erase(at);
  }
  // Counts the addresses in the address vectors, apart from those for copies between own NICs.
  std::size_t addresses() const {
    std::size_t count = 0;
    for (const Rail& rail : rails_) {
      const auto own =
          static_cast<std::size_t>(std::ranges::count_if(rail.nic.known, [&](const auto& known) {
            return network_.are_neighbours(rail.nic, known.first);
          }));
      require(own <= 2 * (rails_.size() - 1), "old addresses of the worker's other NICs pile up");
      count += rail.nic.known.size() - own;
    }
    return count;
  }

  const engine::Memory& allocate(std::size_t size) override {
    return memories_.emplace_back(network_.register_memory(pages_.emplace_back(size).bytes()));
  }

  const engine::Memory* try_allocate(std::size_t size, engine::MemoryUse use) override {
    if (refuses_optional_memory_) return nullptr;
    // As on the real transport, the mask has every bit beyond the device's rails.
    const RailMask rails = alive() | ~first_rails(capabilities_.rails);
    const engine::Memory& memory = memories_.emplace_back(
        network_.register_memory(pages_.emplace_back(size).bytes(), false, rails));
    if (use == engine::MemoryUse::mailboxes) network_.expect_mail(memory);
    return &memory;
  }

  void hold_egress(RailMask rails) override { held_ = rails; }
  Fault reopen(engine::Role role, RailMask rails) override;
  engine::Closure closure(unsigned rail, engine::Role role) const override {
    return rails_[rail].closures[static_cast<int>(role)];
  }
  void settle_closed_addresses(bool for_good) override;

  void shut() override {
    for (const Network::Id id : neighbours_) network_.close_endpoint(id);
    for (Rail& rail : rails_) {
      for (const Network::Id id : rail.endpoints) {
        if (id != 0) network_.close_endpoint(id);
      }
    }
  }

  engine::Posted send(engine::Role role, const engine::SendDesc& out) {
    if (has_rail(missing_, out.rail)) return {false, {ENODEV}};
    if (refuses_packets ||
        (role == engine::Role::egress && has_rail(held_ | refuses_eager_on, out.rail)))
      return {false};
    if (out.bytes.size() > longest_packet) return {true};
    if (is_lost(out)) {
      nic(out.rail).completions.push_back({{.operation = &out.operation}});
      return {true};
    }
    if (role == engine::Role::egress && has_rail(fails_eager_on, out.rail)) {
      nic(out.rail).completions.push_back({{.operation = &out.operation, .fault = {ETIMEDOUT}}});
      return {true};
    }
    // On the stuck rail a packet is accepted, and then fails or never completes.
    if (out.rail == stuck_rail) {
      if (stuck_fault)
        rails_[out.rail].nic.completions.push_back(
            {{.operation = &out.operation, .fault = stuck_fault}});
      return {true};
    }
    require(role != engine::Role::ingress, "ingress never sends");
    const engine::Posted posted = transmit(id(out.rail, role), out, {});
    if (posted.accepted && on_packet) on_packet(out);
    return posted;
  }
  engine::Posted send_gathered(std::span<const std::byte> payload, const engine::Memory& memory,
                               const engine::SendDesc& out) {
    require(capabilities_.gathers, "a packet was gathered on a transport that cannot do so");
    if (has_rail(missing_, out.rail)) return {false, {ENODEV}};
    if (refuses_packets || has_rail(held_, out.rail)) return {false};
    const engine::SendDesc whole{out.rail, out.destination, payload,
                                 memory,   out.immediate,   out.operation};
    return network_.transmit(id(out.rail, engine::Role::egress), whole, {}, {}, out.bytes);
  }
  engine::Posted write(const engine::SendDesc& out, RemoteAddr to, RemoteKey key) {
    if (has_rail(missing_, out.rail)) return {false, {ENODEV}};
    if (refuses_writes || has_rail(held_, out.rail)) return {false};
    if (has_rail(drops_writes_on, out.rail)) return {true};
    if (write_fault || loses_writes) {
      nic(out.rail).completions.push_back({{.operation = &out.operation, .fault = write_fault}});
      return {true};
    }
    return transmit(id(out.rail, engine::Role::egress), out, Network::Target{to, key});
  }
  engine::Posted write_mail(const engine::SendDesc& out, RemoteAddr to, RemoteKey key) {
    require(capabilities_.has_mailboxes, "mail was posted on a transport that has none");
    if (refuses_mail) return {false};
    if (diverts_mail && !has_rail(missing_, out.rail)) {
      const Fault fault = diverts_mail(out.bytes, to);
      nic(out.rail).completions.push_back({{.operation = &out.operation, .fault = fault}});
      return {true};
    }
    return transmit(id(out.rail, engine::Role::control), out,
                    Network::Target{.address = to, .key = key, .mail = true});
  }
  engine::Posted receive(unsigned rail, std::span<std::byte> buffer, const engine::Memory& memory,
                         engine::Operation& operation) {
    if (nic(rail).dead || has_rail(missing_, rail)) return {false, {EIO}};
    return network_.receive(id(rail, engine::Role::control), {buffer, &operation}, memory);
  }

  engine::Posted send_tagged(const engine::SendDesc& out, engine::Match match) {
    return network_.transmit(id(out.rail, engine::Role::egress), out, {}, match);
  }
  engine::Posted receive_tagged(unsigned rail, std::span<std::byte> buffer,
                                const engine::Memory& memory, engine::Match match,
                                engine::Operation& operation) {
    return network_.receive_tagged(id(rail, engine::Role::ingress), {buffer, &operation}, memory,
                                   match);
  }
  engine::Posted write_to_self(const engine::Loopback& loop,
                               std::optional<engine::AddressHandle> through,
                               std::uint32_t immediate) {
    if (through && drops_copies_between_nics) return {true};
    return to_self(loop, through, immediate, false);
  }
  engine::Posted read_from_self(const engine::Loopback& loop) { return to_self(loop, {}, 0, true); }

  static constexpr std::ptrdiff_t kNothingRead = 0;
  std::ptrdiff_t read_queue(unsigned /*rail*/) { return 1; }
  // Calls `handle` for a random number of the rail's completions, in random order, since the engine
  // may assume no order.
  template <class Handler>
  engine::Delivered deliver(unsigned rail, std::ptrdiff_t /*read*/, Handler handle) {
    std::vector<Network::Unread>& queue = rails_[rail].nic.completions;
    if (has_rail(missing_, rail)) discard_arrivals(rail);
    if (queue.empty() || network_.now() < rails_[rail].unreadable_until) return {false};
    // A handler may take the rail out of service, which empties part of the queue.
    for (unsigned left = 1 + network_.random().below(queue.size()); left > 0 && !queue.empty();
         --left) {
      std::swap(queue[network_.random().below(queue.size())], queue.back());
      const engine::Completion completion = queue.back().completion;
      queue.pop_back();
      handle(completion);
    }
    return {true};
  }

  Fault reopen_fault;  // If set, reopen() can open no endpoint, and gives this fault if it may.
  // If set, async_error() gives this fault.
  Fault provider_fault;
  // If `refuses_writes` is set, every write() is refused with "try again". `refuses_packets` does
  // the same for every send().
  bool refuses_writes = false, refuses_packets = false;
  // Packets on this rail never arrive. They complete with `stuck_fault` if that is set, and
  // otherwise never.
  std::optional<unsigned> stuck_rail;
  // If set, this function is given the kind of each frame. If it returns true, the frame's packet
  // completes successfully but is never delivered.
  std::function<bool(wire::Kind)> loses_packet;
  // If set, packets on `stuck_rail` complete with this fault.
  Fault stuck_fault;
  // If set, this function is given each packet that the network accepts.
  std::function<void(const engine::SendDesc&)> on_packet;
  // Longer packets are accepted, but never arrive or complete.
  std::size_t longest_packet = kMaxPacket;
  // If set, every write completes with this fault.
  Fault write_fault;
  bool loses_writes = false;  // If true, every write completes without a fault, and never lands.
  bool refuses_mail = false;  // If true, every write_mail() is refused with "try again".
  // If set, this function is given each write to a mailbox in place of the network, and the write
  // completes with its result.
  std::function<Fault(std::span<const std::byte> bytes, RemoteAddr to)> diverts_mail;
  // On these rails, writes are accepted but never land or complete.
  RailMask drops_writes_on = 0;
  bool drops_copies_between_nics = false;  // If true, those are accepted, and never end.
  RailMask refuses_eager_on = 0;  // The rails that answer "try again" to every eager packet.
  RailMask fails_eager_on = 0;    // The rails on which every eager packet times out.

 private:
  RailMask rails_where(auto holds) const {
    RailMask found = 0;
    for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
      if (holds(rails_[rail])) found |= rail_bit(rail);
    }
    return found;
  }
  engine::Posted transmit(Network::Id from, const engine::SendDesc& out,
                          std::optional<Network::Target> target) {
    if (has_rail(missing_, out.rail) || from == 0) return {false, {ENODEV}};
    return network_.transmit(from, out, target);
  }
  engine::Posted to_self(const engine::Loopback& loop, std::optional<engine::AddressHandle> through,
                         std::uint32_t immediate, bool read) {
    const Network::Id self = id(loop.rail, engine::Role::ingress);
    return transmit(
        self,
        {loop.rail, through.value_or(engine::AddressHandle{self}), loop.bytes, loop.memory,
         immediate, loop.operation},
        Network::Target{.address = loop.remote, .key = loop.key, .read = read, .copy = !read});
  }

  struct Rail {
    Network::Nic nic;
    std::array<Network::Id, 3> endpoints;
    std::array<engine::Closure, 3> closures{};
    // The numbers of ingress endpoints that have been taken out of use, until they are settled.
    std::vector<unsigned> reserved;
    Time unreadable_until{};  // A stalled admin command may hold the completion queue's lock.
  };

  bool fit(unsigned rail) {
    return !nic(rail).dead && nic(rail).admin == Network::Nic::Admin::healthy;
  }
  bool is_lost(const engine::SendDesc& out) const;
  void take_out_of_service(unsigned rail);
  void close_if_possible(unsigned rail);
  void close(unsigned rail, engine::Role role, Network::Id id);
  void reserve_ingress_number(unsigned rail);
  void let_neighbour_open(unsigned rail);
  void discard_arrivals(unsigned rail);

  Network& network_;
  const engine::Capabilities capabilities_;
  const bool refuses_optional_memory_;  // If true, try_allocate() gives null.
  std::vector<Rail> rails_;
  RailMask missing_ = 0, held_ = 0;
  std::vector<Network::Id> neighbours_;  // Other workers' endpoints on our NICs.
  std::list<Pages> pages_;
  std::list<engine::Memory> memories_;
};
static_assert(engine::Transport<Transport>);

}  // namespace weft::sim
