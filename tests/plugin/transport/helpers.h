// What the tests of the libfabric transport share: opening a rank's NICs, and small transfers.
#pragma once

#include <algorithm>
#include <vector>

#include "ofi/transport.h"
#include "plugin/harness/job.h"
#include "plugin/harness/wait.h"

namespace weft::test {

using engine::Closure;
using engine::Operation;
using ofi::Transport;

inline constexpr auto kControl = engine::Role::control, kEgress = engine::Role::egress,
                      kIngress = engine::Role::ingress;

// Returns a job with two NICs of an emulated p5 machine. On those NICs each write with immediate
// data uses up a posted receive.
inline Job on_two_nics() { return {.network = {.rails = 2}, .machine = {"--profile=p5"}}; }

inline std::vector<ofi::Nic> nics_of(const Rank& rank, const Settings& settings = {}) {
  const std::vector<ofi::Nic> offered = ofi::discover(settings).nics;
  std::vector<ofi::Nic> nics;
  nics.reserve(rank.host.rails.size());
  for (const std::string& name : rank.host.rails) {
    // On EFA, libfabric's name for a NIC is the NIC's own name followed by "-rdm", the endpoint
    // type.
    const auto nic = std::ranges::find(offered, name + (on_efa() ? "-rdm" : ""), &ofi::Nic::name);
    if (nic == offered.end()) throw std::runtime_error("libfabric does not offer " + name);
    nics.push_back(*nic);
  }
  return nics;
}

// Skips the test if the provider cannot retransmit. The function does not return then, because a
// skip ends a rank's process.
inline void skip_without_retransmission(const std::vector<ofi::Nic>& nics) {
  if (!nics.front().mode.can_retransmit) GTEST_SKIP() << "this provider cannot retransmit";
}

inline std::vector<ofi::Domain> domains_of(const Rank& rank) {
  const std::vector<ofi::Nic> nics = nics_of(rank);
  skip_without_retransmission(nics);
  return ofi::open_domains(nics);
}

// Calls `handle` for one batch of the rail's completions. True if there were any.
tl::expected<bool, Fault> poll(Transport& transport, unsigned rail, auto handle) {
  const std::ptrdiff_t read = transport.read_queue(rail);
  if (read == Transport::kNothingRead) return false;
  const auto [any, fault] = transport.deliver(rail, read, handle);
  if (fault) return tl::unexpected(fault);
  return any;
}

// Writes 8 bytes from the rail's egress to its own ingress. Returns the fault of the post or of the
// completion, if any.
inline Fault write_across(Transport& transport, unsigned rail, const engine::Memory& memory) {
  const auto peer = transport.insert(rail, transport.address(rail, kIngress));
  Operation operation(Operation::Kind::stripe);
  const engine::SendDesc out{
      rail, peer.value_or(engine::AddressHandle{}), memory.bytes.first(8), memory, 7, operation};
  const std::byte value{static_cast<unsigned char>(std::to_integer<int>(memory.bytes[0]) + 1)};
  memory.bytes[0] = value;
  engine::Posted posted{false};
  bool completed = false, arrived = false;
  until("the write has ended", [&] {
    if (!posted.accepted)
      posted = transport.write(out, memory.remote_start + kLine, memory.keys[rail]);
    EXPECT_TRUE(poll(transport, rail, [&](const engine::Completion& completion) {
      arrived |= !completion.operation && completion.immediate == 7 && completion.length == 8;
      if (completion.operation != &operation) return;
      completed = true;
      posted.fault = completion.fault;
      EXPECT_TRUE(completion.fault || memory.bytes[kLine] == value) << "it was not yet placed";
    }));
    return posted.fault || (completed && arrived);
  });
  if (peer) transport.remove(rail, *peer);
  return posted.fault;
}

// Polls every rail until it has nothing more, and returns the completions.
inline std::vector<engine::Completion> drain(Transport& transport) {
  std::vector<engine::Completion> all;
  for (unsigned rail = 0; rail < transport.capabilities().rails; ++rail) {
    while (
        poll(transport, rail, [&](const engine::Completion& one) { all.push_back(one); }).value()) {
    }
  }
  return all;
}

inline void revive_all(Transport& transport) {
  until("every rail is in service", [&] {
    const RailMask before = transport.missing(), back = transport.revive();
    EXPECT_EQ(back, before & ~transport.missing());
    drain(transport);
    return transport.missing() == 0;
  });
}

// A transport with some registered memory. It keeps its operations until its endpoints have closed.
struct Node {
  explicit Node(std::span<const ofi::Domain> domains) : transport(domains) {}

  engine::SendDesc from(unsigned rail, engine::AddressHandle to, Operation& operation) const {
    return {rail, to, memory.bytes.first(8), memory, 7, operation};
  }
  engine::AddressHandle meet(unsigned rail, const Address& address) {
    const auto handle = transport.insert(rail, address);
    EXPECT_TRUE(handle);
    return handle.value_or(engine::AddressHandle{});
  }
  // Repeats a post until it is accepted, and returns the fault of its completion.
  Fault complete(Operation& operation, auto post) {
    std::optional<Fault> outcome;
    bool accepted = false;
    until("the operation has completed", [&] {
      if (!accepted) {
        const engine::Posted posted = post();
        accepted = posted.accepted;
        if (posted.fault) outcome = posted.fault;
      }
      for (const engine::Completion& one : drain(transport)) {
        if (one.operation == &operation) outcome = one.fault;
      }
      return outcome.has_value();
    });
    return outcome.value_or(Fault{});
  }
  Fault send(unsigned rail, engine::AddressHandle to) {
    return complete(packet, [&] { return transport.send(kControl, from(rail, to, packet)); });
  }
  // Writes to the start of the second line of `target`'s memory.
  Fault write(unsigned rail, engine::AddressHandle to, const Node& target) {
    return complete(stripe, [&] {
      return transport.write(from(rail, to, stripe), target.memory.remote_start + kLine,
                             target.memory.keys[rail]);
    });
  }
  engine::Posted receive(unsigned rail) {
    return transport.receive(rail, memory.bytes.subspan(2 * kLine, kLine), memory, buffer);
  }

  Operation packet{Operation::Kind::control_packet}, stripe{Operation::Kind::stripe},
      buffer{Operation::Kind::rx_buffer};
  Transport transport;
  const engine::Memory& memory = transport.allocate(3 * kLine);
};

}  // namespace weft::test
