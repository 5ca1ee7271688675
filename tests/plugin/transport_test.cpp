// Tests of the libfabric transport without the engine, with NICs that fail under it.
#include "ofi/transport.h"

#include <set>

#include "ofi/recovery.h"
#include "plugin/harness/process.h"
#include "plugin/transport/helpers.h"

namespace weft::test {
namespace {

// Lowers the limit on registrations so that NIC 1 has no room for another, and NIC 0 has.
void exhaust_registrations_of_second_nic(const efa::Machine& machine) {
  const std::uint64_t held = machine.counters(1).registrations;
  ASSERT_LT(machine.counters(0).registrations, held);
  machine.limit({"--max-registrations=" + std::to_string(held)});
}

// Labels: needs-failover
TEST(OfiTransport, CompletesAWriteOnlyOnceItIsPlaced) {
  run({.network = {.rails = 2}}, {[](Rank& rank) {
        const auto domains = domains_of(rank);
        Transport transport(domains);
        EXPECT_TRUE(transport.capabilities().can_retransmit);
        const engine::Memory& memory = transport.allocate(2 * kLine);
        for (unsigned i = 0; i < 20; ++i) EXPECT_FALSE(write_across(transport, i % 2, memory));
        transport.shut();
      }});
}

// Labels: needs-failover
TEST(OfiTransport, AnswersTryAgainOnAHeldEgressOnly) {
  run({.network = {.rails = 2}}, {[](Rank& rank) {
        const auto domains = domains_of(rank);
        Node node(domains);
        const auto self = node.meet(0, node.transport.address(0, kControl));
        node.transport.hold_egress(1);
        EXPECT_FALSE(node.transport.reopen(kEgress, 1));
        const engine::Posted held = node.transport.send(kEgress, node.from(0, self, node.stripe));
        EXPECT_FALSE(held.accepted || held.fault);
        EXPECT_TRUE(node.receive(0).accepted);
        EXPECT_FALSE(node.send(0, self));
        EXPECT_FALSE(write_across(node.transport, 1, node.memory));
        node.transport.hold_egress(0);
        EXPECT_FALSE(write_across(node.transport, 0, node.memory));
      }});
}

// Labels: needs-failover
TEST(OfiTransport, SwallowsPostsDuringADrillAndFailsThoseThatNoClosureHasEnded) {
  for (const bool reopens : {false, true}) {
    SCOPED_TRACE(reopens);
    run({.network = {.rails = 2}}, {[&](Rank& rank) {
          const auto domains = domains_of(rank);
          Node node(domains);
          Transport& transport = node.transport;
          const auto self = node.meet(0, transport.address(0, kControl));
          const Time end = transport.now() + std::chrono::milliseconds(200);
          transport.silence(0, end - transport.now(), std::chrono::hours(1));
          EXPECT_TRUE(node.receive(0).accepted);
          EXPECT_TRUE(transport.send(kControl, node.from(0, self, node.packet)).accepted);
          EXPECT_TRUE(transport.send(kEgress, node.from(0, self, node.stripe)).accepted);
          for_a_while([&] { EXPECT_TRUE(drain(transport).empty()); });
          if (reopens) {
            EXPECT_FALSE(transport.reopen(kEgress, 1));
            EXPECT_EQ(transport.closure(0, kEgress), Closure::confirmed);
          }
          EXPECT_EQ(transport.missing(), reopens ? 1U : 0U);

          std::set<const Operation*> failed;
          until("the drill has ended", [&] {
            EXPECT_FALSE(transport.async_error().fault);
            transport.revive();
            for (const engine::Completion& one : drain(transport)) {
              EXPECT_TRUE(transport.is_retryable(one.fault));
              failed.insert(one.operation);
            }
            return !failed.empty() && transport.missing() == 0;
          });
          EXPECT_GE(transport.now(), end);
          EXPECT_TRUE(failed.contains(&node.packet));
          EXPECT_EQ(failed.contains(&node.stripe), !reopens);
          EXPECT_FALSE(write_across(transport, 0, node.memory));
        }});
  }
}

// Labels: needs-failover
TEST(OfiTransport, KnowsAPeerThatHasGoneFromOneThatIsAlive) {
  run({.network = {.rails = 2}}, {[](Rank& rank) {
        const auto domains = domains_of(rank);
        Node node(domains);
        std::optional<Node> peer(domains);
        const auto control = node.meet(0, peer->transport.address(0, kControl));
        const std::int64_t descriptors = usage().descriptors;
        // libfabric 1.17 would keep a connection that ended in order while errno says "try again".
        for_a_while([&] {
          EXPECT_FALSE(node.transport.has_gone(0, control, {FI_ETIMEDOUT, 13}));
          errno = EAGAIN;
          drain(peer->transport);
        });
        until("both ends have closed the probe's socket", [&] {
          drain(peer->transport);
          return usage().descriptors == descriptors;
        });
        EXPECT_FALSE(write_across(peer->transport, 0, peer->memory));

        peer.reset();
        const Fault fault = on_efa() ? node.send(0, control) : Fault{};
        until("the peer is known to be gone",
              [&] { return node.transport.has_gone(0, control, fault); });
      }});
}

// Labels: no-network
TEST(OfiTransport, TellsRetryableErrorsFromPermanentOnes) {
  const ofi::Nic tcp{.provider = "tcp"}, efa{.provider = "efa"};
  for (int code = 1; code < 20; ++code) {
    const bool path = std::set{1, 2, 4, 8, 9, 10, 12, 13, 14, 15}.contains(code);
    EXPECT_EQ(ofi::is_retryable(efa, {FI_EIO, code}), path) << code;
    EXPECT_TRUE(ofi::is_retryable(tcp, {FI_ENOTCONN, code}));
  }
  EXPECT_TRUE(ofi::is_retryable(efa, {FI_ENODEV}));
  EXPECT_FALSE(ofi::is_retryable(efa, {FI_EINVAL}));
  for (const int code : {0, 987, +FI_ETRUNC, +FI_ENOKEY, +FI_ENOMEM, +FI_EMSGSIZE}) {
    EXPECT_FALSE(ofi::is_retryable(tcp, {code})) << code;
  }
}

// Labels: needs-efa
TEST(EfaTransport, ReopensAroundAFailedNicAndRevivesIt) {
  run(on_two_nics(), {[](Rank& rank) {
        const efa::Machine& machine = *rank.host.machine;
        const auto domains = domains_of(rank);
        Transport transport(domains);
        const engine::Memory& memory = transport.allocate(2 * kLine);
        machine.fail(0);
        EXPECT_TRUE(transport.is_retryable(write_across(transport, 0, memory)));
        const Address untouched = transport.address(1, kIngress);
        EXPECT_FALSE(transport.reopen(kIngress, 1));
        EXPECT_EQ(transport.missing(), 1U);
        EXPECT_EQ(transport.why_missing().code, FI_EIO);
        EXPECT_EQ(transport.address(1, kIngress), untouched);
        for (const auto role : {kIngress, kEgress}) {
          EXPECT_EQ(transport.closure(0, role), Closure::confirmed);
          EXPECT_EQ(transport.address(0, role), Address{});
          EXPECT_FALSE(transport.reopen(role, kAnyRail));
          EXPECT_FALSE(transport.revive());
        }
        EXPECT_EQ(machine.counters(0).queue_pairs, 1U);
        EXPECT_TRUE(transport.is_retryable(write_across(transport, 0, memory)));
        EXPECT_FALSE(write_across(transport, 1, memory));

        const Address control = transport.address(1, kControl);
        machine.fail(1);
        EXPECT_FALSE(transport.reopen(kIngress, kAnyRail));
        EXPECT_EQ(transport.missing(), 3U);
        machine.restore(0);
        machine.restore(1);
        revive_all(transport);
        EXPECT_FALSE(transport.why_missing());
        EXPECT_EQ(transport.address(1, kControl), control);
        // These writes outnumber the posted receives, so the transport must post new ones.
        for (std::size_t i = 0; i < ofi::kEfaQueueDepth + 50; ++i) {
          ASSERT_FALSE(write_across(transport, 0, memory));
        }
        EXPECT_FALSE(transport.async_error().fault);
      }});
}

// Labels: needs-efa
TEST(EfaTransport, LetsANicJoinThatHadFailedAtAnyStepOfOpening) {
  enum Step { discovery, domain, worker, allocation };
  for (const Step when : {discovery, domain, worker, allocation}) {
    SCOPED_TRACE(when);
    run(on_two_nics(), {[&](Rank& rank) {
          const auto reach = [&](Step step) {
            if (step == when) rank.host.machine->fail(0);
          };
          skip_without_retransmission(nics_of(rank));
          reach(discovery);
          const auto nics = nics_of(rank);
          reach(domain);
          const auto domains = ofi::open_domains(nics);
          reach(worker);
          Transport transport(domains);
          reach(allocation);
          const engine::Memory& memory = transport.allocate(2 * kLine);
          EXPECT_EQ(memory.rails & 3, 2U);
          EXPECT_EQ(memory.keys[0], kNoKey);
          EXPECT_EQ(transport.missing(), 1U);
          EXPECT_EQ(transport.address(0, kControl), Address{});
          EXPECT_TRUE(transport.is_retryable(write_across(transport, 0, memory)));
          EXPECT_FALSE(write_across(transport, 1, memory));

          const std::uint64_t serial = memory.serial;
          rank.host.machine->restore(0);
          revive_all(transport);
          EXPECT_EQ(memory.rails & 3, 3U);
          EXPECT_NE(memory.serial, serial);
          EXPECT_NE(transport.address(0, kControl), Address{});
          EXPECT_FALSE(write_across(transport, 0, memory));
        }});
  }
}

// Labels: needs-efa
TEST(EfaTransport, StartsWithANicThatFailedBeforeTheProcessBegan) {
  run(on_two_nics(), {[](Rank& rank) {
        if (fi_version() < FI_VERSION(2, 3)) GTEST_SKIP() << "this provider cannot retransmit";
        rank.host.machine->fail(0);
        const auto domains = domains_of(rank);
        EXPECT_EQ(Transport(domains).missing(), 1U);
      }});
}

// Labels: needs-efa
TEST(EfaTransport, FailsToOpenOnAShortageOnLosingItsLastNicOrWithoutFailover) {
  run(on_two_nics(), {[](Rank& rank) {
        const efa::Machine& machine = *rank.host.machine;
        const auto domains = domains_of(rank);
        const auto plain = ofi::open_domains(nics_of(rank, {.failover = false}));
        const Pages pages(kLine);
        {
          const ofi::Region last({&domains[1], 1}, pages.bytes());
          exhaust_registrations_of_second_nic(machine);
          EXPECT_THROW(ofi::Region(domains, pages.bytes()), ofi::CallError);
          machine.limit({"--max-registrations=100"});
        }
        machine.fail(1);
        EXPECT_THROW(ofi::Region(plain, pages.bytes()), ofi::CallError);
        EXPECT_THROW(Transport{plain}, ofi::CallError);
        machine.fail(0);
        EXPECT_THROW(ofi::Region(domains, pages.bytes()), ofi::CallError);
        EXPECT_THROW(Transport{domains}, ofi::CallError);
        EXPECT_THROW(ofi::open_domains({&domains[0].nic, 1}), ofi::CallError);
      }});
}

// Labels: needs-efa
TEST(EfaTransport, LeavesOutAStandbyThatRefusesForAnyReason) {
  run(on_two_nics(), {[](Rank& rank) {
        auto nics = nics_of(rank);
        skip_without_retransmission(nics);
        nics[1].standby = true;
        const auto domains = ofi::open_domains(nics);
        EXPECT_EQ(Transport(domains).capabilities().standby, 2U);
        EXPECT_EQ(Transport(domains).missing(), 0U);

        const Pages pages(kLine);
        const Transport lender({&domains[1], 1});
        rank.host.machine->limit({"--max-queue-pairs=4"});
        EXPECT_EQ(Transport(domains).missing(), 2U);
        exhaust_registrations_of_second_nic(*rank.host.machine);
        EXPECT_EQ(ofi::Region(domains, pages.bytes()).memory().rails & 3, 1U);
      }});
}

}  // namespace
}  // namespace weft::test
