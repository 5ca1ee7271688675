// The simulator's implementation of engine::Transport: one worker's attachment to the simulated
// network, with switches by which a test makes it fail.
#pragma once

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
  Transport(Network& network, engine::Capabilities capabilities)
      : network_(network), capabilities_(std::move(capabilities)), rails_(capabilities_.rails) {
    for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
      rails_[rail].nic.host = &capabilities_;
      for (Network::Id& id : rails_[rail].endpoints) {
        id = network_.open_endpoint(rails_[rail].nic, rail);
      }
    }
  }

  ~Transport() {
    for (const Rail& rail : rails_) network_.forget(rail.nic);
  }

  const engine::Capabilities& capabilities() const override { return capabilities_; }
  engine::AsyncError async_error() override { return {provider_fault}; }
  Time now() const override { return network_.now(); }

  bool is_retryable(Fault fault) const override { return fault.code != EACCES; }

  Network::Nic& nic(unsigned rail) { return rails_[rail].nic; }
  RailMask alive() const {
    return rails_where([](const Rail& rail) { return !rail.nic.dead; });
  }
  RailMask missing() const override {
    if (!capabilities_.can_retransmit) return 0;
    return rails_where([](const Rail& rail) { return std::ranges::count(rail.endpoints, 0) > 0; });
  }
  bool revive() override {
    const RailMask revived = missing() & alive();
    for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
      for (Network::Id& id : rails_[rail].endpoints) {
        if (id == 0 && has_rail(revived, rail)) id = network_.open_endpoint(nic(rail), rail);
      }
    }
    return revived != 0;
  }

  Network::Id id(unsigned rail, engine::Role role) const {
    return rails_[rail].endpoints[static_cast<int>(role)];
  }
  Address address(unsigned rail, engine::Role role) const override {
    Address address;
    const Network::Id endpoint = id(rail, role);
    std::memcpy(address.bytes.data(), &endpoint, sizeof endpoint);
    return address;
  }

  std::optional<engine::AddressHandle> insert(unsigned rail, const Address& address) override {
    Network::Id endpoint = 0;
    std::memcpy(&endpoint, address.bytes.data(), sizeof endpoint);
    if (endpoint == 0) return {};
    ++rails_[rail].nic.known[endpoint];
    return engine::AddressHandle{endpoint};
  }
  void remove(unsigned rail, engine::AddressHandle peer) override {
    auto& known = rails_[rail].nic.known;
    const auto at = known.find(static_cast<Network::Id>(peer));
    require(at != known.end(), "an address was removed twice");
    if (--at->second > 0) return;
    require(!network_.using_address(rails_[rail].nic, at->first), "an address in use was removed");
    known.erase(at);
  }
  std::size_t addresses() const {
    std::size_t count = 0;
    for (const Rail& rail : rails_) count += rail.nic.known.size();
    return count;
  }

  const engine::Memory& allocate(std::size_t size) override {
    return memories_.emplace_back(network_.register_memory(pages_.emplace_back(size).bytes()));
  }

  Fault reopen(engine::Role role) override {
    network_.count_reopening();
    if (reopen_fault) {
      for (Rail& rail : rails_) {
        network_.close_endpoint(std::exchange(rail.endpoints[static_cast<int>(role)], 0));
      }
      return reopen_fault;
    }
    for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
      Network::Id& id = rails_[rail].endpoints[static_cast<int>(role)];
      const Network::Id fresh = nic(rail).dead ? 0 : network_.open_endpoint(nic(rail), rail);
      if (const Network::Id old = std::exchange(id, fresh)) network_.close_endpoint(old);
    }
    return {};
  }
  void shut() override {
    for (Rail& rail : rails_) {
      for (const Network::Id id : rail.endpoints) {
        if (id != 0) network_.close_endpoint(id);
      }
    }
  }

  engine::Posted send(engine::Role role, const engine::SendDesc& out) {
    if (refuses_packets) return {false};
    if (loses_packet && loses_packet(static_cast<wire::Kind>(out.bytes.front()))) {
      nic(out.rail).completions.push_back({{.operation = &out.operation}});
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
    return transmit(id(out.rail, role), out, {});
  }
  engine::Posted write(const engine::SendDesc& out, RemoteAddr to, RemoteKey key) {
    if (refuses_writes) return {false};
    if (has_rail(drops_writes_on, out.rail)) return {true};
    if (write_fault) {
      nic(out.rail).completions.push_back({{.operation = &out.operation, .fault = write_fault}});
      return {true};
    }
    return transmit(id(out.rail, engine::Role::egress), out, Network::Target{to, key});
  }
  engine::Posted receive(unsigned rail, std::span<std::byte> buffer, const engine::Memory& memory,
                         engine::Operation& operation) {
    if (nic(rail).dead) return {false, {EIO}};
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
  engine::Posted write_to_self(const engine::Loopback& loop, std::uint32_t immediate) {
    return to_self(loop, immediate, false);
  }
  engine::Posted read_from_self(const engine::Loopback& loop) { return to_self(loop, 0, true); }

  // Calls `handle` for a random number of the rail's completions, in random order, since the engine
  // may assume no order. Returns false if there were none.
  template <class Handler>
  tl::expected<bool, Fault> poll(unsigned rail, Handler&& handle) {
    std::vector<Network::Unread>& queue = rails_[rail].nic.completions;
    if (queue.empty()) return false;
    for (unsigned left = 1 + network_.random().below(queue.size()); left > 0; --left) {
      std::swap(queue[network_.random().below(queue.size())], queue.back());
      const engine::Completion completion = queue.back().completion;
      queue.pop_back();
      handle(completion);
    }
    return true;
  }

  Fault reopen_fault;  // If set, reopen() gives this fault and leaves the role with no endpoint.
  // If set, async_error() gives this fault.
  Fault provider_fault;
  // If `refuses_writes` is set, every write() is refused with "try again". `refuses_packets` does
  // the same for every send().
  bool refuses_writes = false, refuses_packets = false;
  // Packets on this rail never arrive. They complete with `stuck_fault` if that is set, and
  // otherwise never.
  std::optional<unsigned> stuck_rail;
  // If set, this function is given the first byte of each packet. If it returns true, the packet
  // completes successfully but is never delivered.
  std::function<bool(wire::Kind)> loses_packet;
  // If set, packets on `stuck_rail` complete with this fault.
  Fault stuck_fault;
  // If set, every write completes with this fault.
  Fault write_fault;
  // On these rails, writes are accepted but never land or complete.
  RailMask drops_writes_on = 0;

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
    if (from == 0) return {false, {ENODEV}};
    return network_.transmit(from, out, target);
  }
  engine::Posted to_self(const engine::Loopback& loop, std::uint32_t immediate, bool read) {
    const Network::Id self = id(loop.rail, engine::Role::ingress);
    return transmit(self,
                    {loop.rail, engine::AddressHandle{self}, loop.bytes, loop.memory, immediate,
                     loop.operation},
                    Network::Target{loop.remote, loop.key, read});
  }

  struct Rail {
    Network::Nic nic;
    std::array<Network::Id, 3> endpoints;
  };

  Network& network_;
  const engine::Capabilities capabilities_;
  std::vector<Rail> rails_;
  std::list<Pages> pages_;
  std::list<engine::Memory> memories_;
};
static_assert(engine::Transport<Transport>);

}  // namespace weft::sim
