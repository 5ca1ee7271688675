// Tests of the libfabric transport on emulated NICs that stall or fail their admin commands, and
// that reuse queue-pair numbers. Labels of every test here: needs-efa
#include <dlfcn.h>

#include <atomic>
#include <set>

#include "plugin/transport/helpers.h"

namespace {
// The machine whose NIC 0 stops answering just before the next queue pair is destroyed, if any.
std::atomic<const efa::Machine*> sick_at_next_destroy;
}  // namespace

extern "C" [[gnu::visibility("default")]] int ibv_destroy_qp(void* queue_pair) {
  if (const efa::Machine* machine = sick_at_next_destroy.exchange(nullptr))
    machine->stall_admin(0, std::chrono::seconds(0));
  return reinterpret_cast<int (*)(void*)>(dlsym(RTLD_NEXT, "ibv_destroy_qp"))(queue_pair);
}

namespace weft::test {
namespace {

// A call that waited for a stall this long would outlast the test's deadline.
constexpr std::chrono::hours kStall{1};

void on_two_nics_with(auto body, const efa::Options& options = {}) {
  Job job = on_two_nics();
  job.machine.insert(job.machine.end(), options.begin(), options.end());
  run(job, {[&](Rank& rank) {
        const auto domains = domains_of(rank);
        body(*rank.host.machine, domains);
      }});
}

// A node on NIC 1 alone, which sends to rail 0 of another node.
struct Visitor : Node {
  Visitor(const std::vector<ofi::Domain>& domains, Node& visited)
      : Node({&domains[1], 1}),
        host(visited),
        control(meet(0, host.transport.address(0, kControl))),
        ingress(meet(0, host.transport.address(0, kIngress))) {
    host.meet(0, transport.address(0, kControl));
  }

  // Returns true if a write to the host's first ingress endpoint lands.
  bool write_lands() {
    memory.bytes[0] = std::byte{++value};
    const Fault fault = write(0, ingress, host);
    drain(transport);
    return !fault && host.memory.bytes[kLine] == memory.bytes[0];
  }

  // Checks that the host, which has posted a receive, is given a packet but no write's arrival.
  void expect_only_packets_to_be_reported() {
    EXPECT_TRUE(write_lands());
    EXPECT_FALSE(send(0, control));
    until("the packet has been read", [&] {
      const auto completions = drain(host.transport);
      for (const engine::Completion& one : completions) EXPECT_EQ(one.operation, &host.buffer);
      return !completions.empty();
    });
  }

  Node& host;
  engine::AddressHandle control, ingress;
  unsigned char value = 0;
};

TEST(SickNic, ThatStallsAReopeningKeepsItsEndpointsUntilItCanCloseThem) {
  on_two_nics_with([](const efa::Machine& machine, const auto& domains) {
    Node node(domains);
    Transport& transport = node.transport;
    Visitor visitor(domains, node);
    EXPECT_TRUE(node.receive(0).accepted);
    EXPECT_TRUE(visitor.write_lands());

    machine.stall_admin(0, kStall);
    EXPECT_FALSE(transport.reopen(kIngress, 1));
    EXPECT_EQ(transport.missing(), 1U);
    EXPECT_EQ(transport.why_missing().code, ETIME);
    EXPECT_TRUE(transport.is_retryable(node.receive(0).fault));
    EXPECT_FALSE(write_across(transport, 1, node.memory));
    visitor.expect_only_packets_to_be_reported();

    machine.stall_admin(0, std::chrono::seconds(0));
    for_a_while([&] { EXPECT_FALSE(transport.revive()); });
    for (const auto role : {kEgress, kIngress}) {
      EXPECT_EQ(transport.closure(0, role), Closure::pending);
    }
    EXPECT_TRUE(visitor.write_lands());

    machine.restore(0);
    until("the rail is back", [&] { return transport.revive() == 1; });
    for (const engine::Completion& one : drain(transport)) EXPECT_NE(one.operation, nullptr);
    for (const auto role : {kEgress, kIngress}) {
      EXPECT_EQ(transport.closure(0, role), Closure::confirmed);
    }
    EXPECT_EQ(machine.counters(0).queue_pairs, 3U);
    EXPECT_FALSE(visitor.write_lands());
    EXPECT_FALSE(write_across(transport, 0, node.memory));
  });
}

TEST(SickNic, ThatStallsOrRefusesAnAddressGetsItWhenItComesBack) {
  for (const bool stalls : {true, false}) {
    SCOPED_TRACE(stalls);
    on_two_nics_with([&](const efa::Machine& machine, const auto& domains) {
      Node node(domains), peer({&domains[1], 1});
      stalls ? machine.stall_admin(0, kStall) : machine.refuse_addresses(0);
      const auto control = node.meet(0, peer.transport.address(0, kControl));
      EXPECT_EQ(node.transport.missing(), 1U);
      node.transport.remove(0, node.meet(0, peer.transport.address(0, kEgress)));
      const auto ingress = node.meet(0, peer.transport.address(0, kIngress));
      EXPECT_TRUE(node.transport.is_retryable(node.send(0, control)));
      for_a_while([&] { EXPECT_FALSE(node.transport.revive()); });

      machine.restore(0);
      revive_all(node.transport);
      peer.meet(0, node.transport.address(0, kControl));
      EXPECT_TRUE(peer.receive(0).accepted);
      EXPECT_FALSE(node.send(0, control));
      EXPECT_FALSE(node.write(0, ingress, peer));
    });
  }
}

TEST(SickNic, IsNotBlamedForABadAddress) {
  on_two_nics_with([](const efa::Machine&, const auto& domains) {
    Node node(domains);
    Address without_gid;
    without_gid.bytes[16] = std::byte{1};
    EXPECT_FALSE(node.transport.insert(0, without_gid));
    EXPECT_EQ(node.transport.missing(), 0U);
    EXPECT_FALSE(write_across(node.transport, 0, node.memory));
  });
}

TEST(SickNic, ThatFailsInAHandlerHidesTheRestOfTheBatchsArrivals) {
  on_two_nics_with([](const efa::Machine& machine, const auto& domains) {
    Node node(domains);
    Visitor visitor(domains, node);
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(visitor.write_lands());
    machine.refuse_addresses(0);
    Address stranger = visitor.transport.address(0, kControl);
    stranger.bytes[15] ^= std::byte{0x40};
    int arrivals = 0;
    EXPECT_TRUE(poll(node.transport, 0, [&](const engine::Completion& one) {
      if (!one.operation && ++arrivals == 1) node.meet(0, stranger);
    }));
    EXPECT_EQ(node.transport.missing(), 1U);
    EXPECT_EQ(arrivals, 1);
  });
}

TEST(SickNic, ThatKeepsAQueuePairIsFoundOutAndCrashesNothing) {
  for (const auto role : {kIngress, kEgress}) {
    const auto test = [&](const efa::Machine& machine, const auto& domains) {
      Node node(domains);
      Visitor visitor(domains, node);
      EXPECT_TRUE(node.receive(0).accepted);
      // This write waits, and fails only after the attempt to close its endpoint.
      const auto target = node.meet(0, visitor.transport.address(0, kIngress));
      machine.cut_off(1);
      EXPECT_TRUE(node.transport.write(node.from(0, target, node.stripe), {}, {}).accepted);
      sick_at_next_destroy = &machine;
      EXPECT_FALSE(node.transport.reopen(role, 1));
      EXPECT_EQ(node.transport.closure(0, role), Closure::failed);
      machine.restore(0);
      machine.restore(1);
      for_a_while([&] {
        EXPECT_FALSE(node.transport.revive());
        EXPECT_TRUE(drain(node.transport).empty());
      });
      EXPECT_TRUE(visitor.write_lands());
      EXPECT_TRUE(drain(node.transport).empty());
      EXPECT_FALSE(write_across(node.transport, 1, node.memory));
    };
    SCOPED_TRACE(static_cast<int>(role));
    for (const char* path : {"--direct-path=yes", "--direct-path=no"})
      on_two_nics_with(test, {path, "--timeout-ms=100000"});
  }
}

TEST(SickNic, ThatKeepsAQueuePairStillDeliversPackets) {
  const auto test = [](const efa::Machine& machine, const auto& domains) {
    Node node(domains);
    Visitor visitor(domains, node);
    EXPECT_TRUE(node.receive(0).accepted);
    sick_at_next_destroy = &machine;
    EXPECT_FALSE(node.transport.reopen(kIngress, 1));
    EXPECT_EQ(node.transport.closure(0, kIngress), Closure::failed);
    visitor.expect_only_packets_to_be_reported();
  };
  for (const char* path : {"--direct-path=yes", "--direct-path=no"}) on_two_nics_with(test, {path});
}

TEST(SickNic, HoldsUpNeitherRegistrationNorANewWorkerNorTeardown) {
  on_two_nics_with([](const efa::Machine& machine, const auto& domains) {
    const Pages pages(kLine);
    const std::uint64_t held = machine.counters(0).registrations;
    std::optional<ofi::Region> early(std::in_place, domains, pages.bytes());
    machine.stall_admin(0, kStall);
    const auto late = std::make_shared<const ofi::Region>(domains, pages.bytes());
    EXPECT_EQ(late->memory().rails & 3, 2U);
    EXPECT_EQ(late->awaited(), 1U);
    early.reset();
    {
      Node node(domains);
      EXPECT_EQ(node.transport.missing(), 1U);
      EXPECT_FALSE(write_across(node.transport, 1, node.memory));
      node.transport.shut();
      EXPECT_TRUE(node.transport.has_stalled_job());
      EXPECT_EQ(machine.counters(1).queue_pairs, 0U);
    }

    machine.restore(0);
    until("the NIC takes the memory", [&] { return ofi::Region(late).awaited() == 0; });
    const ofi::Region extended(late);
    EXPECT_EQ(extended.memory().rails & 3, 3U);
    EXPECT_EQ(extended.memory().keys[1], late->memory().keys[1]);
    EXPECT_NE(extended.memory().serial, late->memory().serial);
    until("the NIC holds that registration alone", [&] {
      return machine.counters(0).registrations == held + 1 && machine.counters(0).queue_pairs == 0;
    });
  });
}

TEST(ClosedIngress, KeepsItsNumberFromEveryEndpointOfTheDomainUntilItIsSettled) {
  for (const bool for_good : {false, true}) {
    SCOPED_TRACE(for_good);
    on_two_nics_with([&](const efa::Machine& machine, const auto& domains) {
      Node node(domains);
      Visitor visitor(domains, node);
      std::set<ofi::QueuePairNumber> closed;
      const auto has_closed_number = [&](const Transport& transport) {
        return std::ranges::any_of(std::array{kControl, kEgress, kIngress}, [&](auto role) {
          return closed.contains(ofi::number_of(transport.address(0, role)));
        });
      };
      for (int round = 0; round < 3; ++round) {
        closed.insert(ofi::number_of(node.transport.address(0, kIngress)));
        for (const auto role : {kIngress, kEgress}) {
          EXPECT_FALSE(node.transport.reopen(role, 1));
          EXPECT_EQ(node.transport.missing(), 0U);
          EXPECT_FALSE(has_closed_number(node.transport));
          EXPECT_FALSE(visitor.write_lands());
        }
      }
      EXPECT_EQ(machine.counters(0).queue_pairs, 3U);
      Transport(domains).settle_closed_addresses(false);
      EXPECT_FALSE(has_closed_number(Transport(domains)));

      node.transport.settle_closed_addresses(for_good);
      node.transport.settle_closed_addresses(false);
      EXPECT_EQ(has_closed_number(Transport(domains)), !for_good);
    });
  }
}

TEST(ClosedIngress, LosesItsReservationOnceItIsTheOldestOfTooMany) {
  ofi::ReservedNumbers reserved;
  const auto owner = reserved.new_owner();
  reserved.reserve(owner, 0);
  reserved.keep_for_good(owner);
  for (int number = 1; number <= ofi::ReservedNumbers::kLimit + 1; ++number)
    reserved.reserve(owner, static_cast<ofi::QueuePairNumber>(number));
  EXPECT_TRUE(reserved.all().contains(0));
  EXPECT_FALSE(reserved.all().contains(1));
  EXPECT_TRUE(reserved.all().contains(2));
}

}  // namespace
}  // namespace weft::test
