// Tests of the libfabric transport without the engine, with NICs that fail under it.
#include "ofi/transport.h"

#include <set>

#include "ofi/recovery.h"
#include "plugin/harness/job.h"
#include "plugin/harness/wait.h"

namespace weft::test {
namespace {

using engine::Operation;
using ofi::Transport;

constexpr auto kControl = engine::Role::control, kEgress = engine::Role::egress,
               kIngress = engine::Role::ingress;

// Returns a job with two NICs of an emulated p5 machine. On those NICs each write with immediate
// data uses up a posted zero-byte receive.
Job on_two_nics() { return {.network = {.rails = 2}, .machine = {"--profile=p5"}}; }

std::vector<ofi::Nic> nics_of(const Rank& rank, const Settings& settings = {}) {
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
void skip_without_retransmission(const std::vector<ofi::Nic>& nics) {
  if (!nics.front().mode.can_retransmit) GTEST_SKIP() << "this provider cannot retransmit";
}

std::vector<ofi::Domain> domains_of(const Rank& rank) {
  const std::vector<ofi::Nic> nics = nics_of(rank);
  skip_without_retransmission(nics);
  return ofi::open_domains(nics);
}

// Writes 8 bytes from the rail's egress to its own ingress. Returns the fault of the post or of the
// completion, if any.
Fault write_across(Transport& transport, unsigned rail, const engine::Memory& memory) {
  const auto peer = transport.insert(rail, transport.address(rail, kIngress));
  const auto from = transport.insert(rail, transport.address(rail, kEgress));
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
    EXPECT_TRUE(transport.poll(rail, [&](const engine::Completion& completion) {
      arrived |= !completion.operation && completion.immediate == 7 && completion.length == 8;
      if (completion.operation != &operation) return;
      completed = true;
      posted.fault = completion.fault;
      EXPECT_TRUE(completion.fault || memory.bytes[kLine] == value) << "it was not yet placed";
    }));
    return posted.fault || (completed && arrived);
  });
  for (const auto& inserted : {peer, from}) {
    if (inserted) transport.remove(rail, *inserted);
  }
  return posted.fault;
}

// Lowers the limit on registrations so that NIC 1 has no room for another, and NIC 0 has.
void exhaust_registrations_of_second_nic(const efa::Machine& machine) {
  const std::uint64_t held = machine.counters(1).registrations;
  ASSERT_LT(machine.counters(0).registrations, held);
  machine.limit({"--max-registrations=" + std::to_string(held)});
}

void drain(Transport& transport) {
  for (unsigned rail = 0; rail < transport.capabilities().rails; ++rail) {
    while (transport.poll(rail, [](const engine::Completion&) {}).value()) {
    }
  }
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
        for (const auto role : {kIngress, kEgress, kIngress}) {
          EXPECT_FALSE(transport.reopen(role));
          drain(transport);
          EXPECT_EQ(transport.missing(), 1U);
          EXPECT_EQ(transport.address(0, role), Address{});
          EXPECT_FALSE(transport.revive());
        }
        EXPECT_EQ(machine.counters(0).queue_pairs, 1U);
        EXPECT_TRUE(transport.is_retryable(write_across(transport, 0, memory)));
        EXPECT_FALSE(write_across(transport, 1, memory));

        machine.fail(1);
        EXPECT_TRUE(transport.reopen(kIngress));
        drain(transport);
        machine.restore(0);
        machine.restore(1);
        const Address control = transport.address(1, kControl),
                      egress = transport.address(1, kEgress);
        EXPECT_TRUE(transport.revive());
        EXPECT_EQ(transport.missing(), 0U);
        EXPECT_EQ(transport.address(1, kControl), control);
        EXPECT_EQ(transport.address(1, kEgress), egress);
        // These writes outnumber the posted receives, so the transport must post new ones.
        for (std::size_t i = 0; i < ofi::kEfaQueueDepth + 50; ++i) {
          ASSERT_FALSE(write_across(transport, 0, memory));
        }
        EXPECT_FALSE(transport.async_error().fault);
      }});
}

// Labels: needs-efa
TEST(EfaTransport, LeavesOutANicThatFailsAtAnyStepOfOpening) {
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

          rank.host.machine->restore(0);
          EXPECT_FALSE(transport.revive());
          EXPECT_FALSE(transport.reopen(kIngress));
          drain(transport);
          EXPECT_EQ(transport.missing(), 1U);
          EXPECT_EQ(transport.address(0, kControl), Address{});
          EXPECT_TRUE(transport.is_retryable(write_across(transport, 0, memory)));
          EXPECT_FALSE(write_across(transport, 1, memory));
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
