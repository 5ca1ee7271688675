// Tests what a NIC does when its admin commands fail, and what destroying a queue pair does and
// does not stop. A bare number that is compared with an outcome is a value of efa::Status.
#include <future>

#include "efa/self_test/end.h"

namespace efa::test {
namespace {

using namespace std::chrono_literals;

// Cuts off `nic`, and posts a write of ones from `sender` that waits until the NIC is restored.
void hold_write(const Machine& machine, int nic, End& sender, End::Verb verb = kWrite) {
  machine.limit({"--timeout-ms=100000"});
  machine.cut_off(nic);
  sender.fill(1);
  EXPECT_EQ(sender.post(verb, 100, 5), 0);
  EXPECT_TRUE(sender.stays_quiet());
}

TEST(StalledAdmin, TheFirstCommandOfEachProcessTimesOutAndLaterOnesAreRefused) {
  with_pair([](const Machine& machine, End& a, End& b) {
    ibv_qp* const unready = a.make_pair();
    machine.stall_admin(0, 30ms);
    const auto start = Clock::now();
    EXPECT_TRUE(!a.make_pair() && errno == ETIME);
    EXPECT_GE(Clock::now() - start, 30ms);

    ibv_qp_attr step{.qp_state = IBV_QPS_INIT};
    ibv_ah_attr peer{.grh = {.dgid = b.address.gid}};
    EXPECT_TRUE(!a.make_pair() && errno == ENODEV);
    EXPECT_TRUE(!a.make_queue() && errno == ENODEV);
    EXPECT_TRUE(!ibv_alloc_pd(a.context) && errno == ENODEV);
    EXPECT_TRUE(!ibv_create_ah(a.domain, &peer) && errno == ENODEV);
    EXPECT_TRUE(!ibv_reg_mr(a.domain, a.bytes, 1, 0) && errno == ENODEV);
    EXPECT_TRUE(!ibv_open_device(a.context->device) && errno == ENODEV);
    EXPECT_EQ(ibv_modify_qp(unready, &step, IBV_QP_STATE), ENODEV);
    EXPECT_EQ(ibv_destroy_qp(unready), ENODEV);
    EXPECT_EQ(ibv_dereg_mr(a.region), ENODEV);
    const Counters held = machine.counters(0);
    EXPECT_TRUE(held.queue_pairs == 2 && held.domains == 1 && held.registrations == 1);
    EXPECT_NE(b.make_pair(), nullptr);
    EXPECT_EQ(Child([&] { EXPECT_TRUE(!ibv_alloc_pd(a.context) && errno == ETIME); }).end(), 0);

    machine.restore(0);
    EXPECT_EQ(ibv_destroy_qp(unready), 0);
    machine.stall_admin(0, 0s);
    EXPECT_TRUE(!a.make_pair() && errno == ETIME);
  });
}

TEST(StalledAdmin, TheDriverHidesTheFailureToDestroyAnAddressHandleOrAQueue) {
  with_pair([](const Machine& machine, End& a, End& b) {
    ibv_cq_ex* const unused = b.make_queue();
    machine.stall_admin(1, 20ms);
    const auto start = Clock::now();
    EXPECT_EQ(ibv_destroy_cq(ibv_cq_ex_to_cq(unused)), 0);
    EXPECT_GE(Clock::now() - start, 20ms);
    EXPECT_EQ(ibv_destroy_ah(b.address_handle), 0);
    EXPECT_EQ(a.outcome(kWrite, 8), 0U);
  });
}

TEST(StalledAdmin, ABlockedCommandHoldsUpNoTrafficAndEndsWhenTheNicIsRestored) {
  with_pair([](const Machine& machine, End& a, End& b) {
    ibv_qp* const spare = a.make_pair();
    machine.stall_admin(0, 1h);
    auto destroying = std::async(std::launch::async, ibv_destroy_qp, spare);
    auto registering = std::async(std::launch::async,
                                  [&] { return ibv_reg_mr(a.domain, a.bytes, 1, 0) ? 0 : errno; });
    EXPECT_EQ(destroying.wait_for(100ms), std::future_status::timeout);
    EXPECT_EQ(a.outcome(kWrite, 8), 0U);
    EXPECT_EQ(b.outcome(kWrite, 8), 0U);
    EXPECT_NE(b.make_pair(), nullptr);
    machine.restore(0);
    EXPECT_EQ(destroying.get(), ETIME);
    EXPECT_EQ(registering.get(), ETIME);
  });
}

TEST(StalledAdmin, AQueuePairThatCouldNotBeDestroyedGoesOnTakingWrites) {
  with_pair([](const Machine& machine, End& a, End& b) {
    hold_write(machine, 0, a);
    machine.stall_admin(1, 0s);
    EXPECT_EQ(b.destroy_pair(), ETIME);
    machine.restore(0);
    EXPECT_EQ(a.wait().status, 0U);
    EXPECT_EQ(b.count(1), 100);
  });
}

TEST(StalledAdmin, UnmappingMemoryThatCouldNotBeDeregisteredCrashesNothing) {
  with_pair([](const Machine& machine, End& a, End& b) {
    machine.stall_admin(1, 0s);
    EXPECT_EQ(ibv_dereg_mr(b.region), ETIME);
    EXPECT_EQ(a.outcome(kWrite, 8), 0U);
    ASSERT_EQ(mprotect(b.bytes, kSize, PROT_NONE), 0);
    EXPECT_EQ(a.outcome(kWrite, 8), 7U);
    b.receive();
    EXPECT_EQ(a.outcome(kSend, 8), 0U);
    b.wait();
  });
}

TEST(RefusedAddresses, OnlyAddressHandlesFailUntilTheNicIsRestored) {
  with_pair([](const Machine& machine, End& a, End& b) {
    ibv_ah_attr peer{.grh = {.dgid = b.address.gid}};
    machine.refuse_addresses(0);
    EXPECT_TRUE(!ibv_create_ah(a.domain, &peer) && errno == ENODEV);
    EXPECT_NE(a.make_pair(), nullptr);
    EXPECT_EQ(a.outcome(kWrite, 8), 0U);
    machine.restore(0);
    EXPECT_NE(ibv_create_ah(a.domain, &peer), nullptr);
  });
}

TEST(LateWrites, AHeldWriteLandsUnlessItsSendersQueuePairWasDestroyed) {
  for (const bool stalled : {false, true}) {
    with_pair([&](const Machine& machine, End& a, End& b) {
      hold_write(machine, 0, a);
      if (stalled) machine.stall_admin(0, 0s);
      EXPECT_EQ(a.destroy_pair(), stalled ? ETIME : 0);
      machine.restore(0);
      until([&] { return !stalled || machine.counters(0).writes == 1; });
      EXPECT_TRUE(b.stays_quiet());
      EXPECT_EQ(b.count(1), stalled ? 100 : 0);
    });
  }
}

TEST(LateWrites, AHeldWriteReachesTheNextQueuePairWithItsTargetsNumber) {
  with_pair([](const Machine& machine, End& a, End& b) {
    hold_write(machine, 1, a, kNotify);
    EXPECT_NE(b.make_pair(), nullptr);
    EXPECT_EQ(b.destroy_pair(), 0);
    b.open({.key = kKey + 1});
    EXPECT_EQ(b.address.number, a.peer.number);
    b.receive();
    machine.restore(1);
    EXPECT_EQ(b.wait().immediate, 5U);
    EXPECT_EQ(b.count(1), 100);
  });
}

TEST(Destruction, VerbsGiveAnErrorForEachCompletionAndFlushOfADestroyedQueuePair) {
  with_one_pair(
      [](const Machine& machine, End& a, End&) {
        a.post(kWrite, 8);
        until([&] { return machine.counters(0).writes == 1; });
        a.post(kSend, 8);
        a.receive();
        EXPECT_EQ(a.destroy_pair(), 0);
        ibv_poll_cq_attr plain{};
        for (const int result : {EINVAL, EINVAL, EINVAL, ENOENT}) {
          EXPECT_EQ(ibv_start_poll(a.queue, &plain), result);
        }
      },
      {}, {kVerbs});
}

}  // namespace
}  // namespace efa::test
