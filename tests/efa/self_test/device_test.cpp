// Tests, through verbs, each rule that the emulated hardware enforces and each fault that can be
// injected. A bare number that is compared with an outcome is a value of efa::Status.
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <span>

#include "efa/self_test/end.h"

namespace {
// The start address of each piece that this process has written into another process.
std::vector<std::uint64_t> pieces_written;
// If set, this process stops itself in the middle of its next write into another process.
std::atomic<bool> stop_in_next_write;
}  // namespace

// Intercepts the emulator's calls of process_vm_writev, to record their pieces. `pieces_written`
// needs no lock, because the emulator makes the calls under a NIC's lock and no process in these
// tests writes through two NICs.
extern "C" [[gnu::visibility("default")]] ssize_t process_vm_writev(
    pid_t process, const iovec* from, unsigned long from_count, const iovec* to,
    unsigned long to_count, unsigned long flags) noexcept {
  for (const iovec& piece : std::span(to, to_count)) {
    pieces_written.push_back(reinterpret_cast<std::uint64_t>(piece.iov_base));
  }
  if (stop_in_next_write.exchange(false)) raise(SIGSTOP);
  return syscall(SYS_process_vm_writev, process, from, from_count, to, to_count, flags);
}

namespace efa::test {
namespace {

TEST(Keys, AKeyMustBeLiveBelongToTheNicAndDomainAndCoverTheRange) {
  with_pair([](const Machine&, End& a, End& b) {
    a.fill(1);
    End same_nic(1);
    const auto other_domain = ibv_reg_mr(same_nic.domain, b.bytes, kSize, kAllAccess)->rkey;
    const auto other_nic = ibv_reg_mr(a.domain, b.bytes, kSize, kAllAccess)->rkey;
    const auto all_but_one = ibv_reg_mr(b.domain, b.bytes, kSize - 1, kAllAccess)->rkey;
    const auto late_start = ibv_reg_mr(b.domain, b.bytes + 1, kSize - 1, kAllAccess)->rkey;
    ASSERT_EQ(ibv_dereg_mr(b.region), 0);
    const auto successor = ibv_reg_mr(b.domain, b.bytes, kSize, kAllAccess)->rkey;
    for (const auto key :
         {0U, b.address.memory_key, other_domain, other_nic, all_but_one, late_start}) {
      a.peer.memory_key = key;
      EXPECT_EQ(a.outcome(kWrite, kSize), 7U);
      EXPECT_EQ(a.outcome(kRead, kSize), 7U);
    }
    EXPECT_EQ(b.count(1), 0);
    a.peer.memory_key = successor;
    EXPECT_EQ(a.outcome(kWrite, kSize), 0U);
    EXPECT_EQ(b.count(1), kSize);
    EXPECT_EQ(a.outcome(kSend, 2, kSize - 1), 5U);
    ++a.address.memory_key;
    EXPECT_EQ(a.outcome(kWrite, 1), 5U);
  });
}

TEST(Keys, AKeyAllowsOnlyTheAccessThatWasRegistered) {
  with_pair([](const Machine&, End& a, End& b) {
    const auto readable = ibv_reg_mr(b.domain, b.bytes, kSize, IBV_ACCESS_REMOTE_READ)->rkey;
    a.peer.memory_key = b.address.memory_key = readable;
    EXPECT_EQ(a.outcome(kRead, 8), 0U);
    EXPECT_EQ(a.outcome(kWrite, 8), 7U);
    EXPECT_EQ(b.outcome(kRead, 8), 5U);
    b.receive();
    EXPECT_EQ(a.outcome(kSend, 8), 12U);
    EXPECT_EQ(b.wait().status, 5U);
    a.peer.memory_key = ibv_reg_mr(b.domain, b.bytes, kSize, IBV_ACCESS_LOCAL_WRITE)->rkey;
    EXPECT_EQ(a.outcome(kRead, 8), 7U);
  });
}

TEST(Registration, FailsForInaccessibleMemoryOrAnUnsupportedFeature) {
  on({"--profile=p4d", "--dmabuf=no"}, [](const Machine&) {
    ibv_pd* const domain = ibv_alloc_pd(open_nic(0));
    void* const page = mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT_NE(ibv_reg_mr(domain, page, 4096, IBV_ACCESS_REMOTE_READ), nullptr);
    EXPECT_TRUE(!ibv_reg_mr(domain, page, 4096, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
    EXPECT_TRUE(!ibv_reg_mr(domain, page, 4096, kAllAccess) && errno == EOPNOTSUPP);
    EXPECT_TRUE(!ibv_reg_mr(domain, page, 0, 0) && errno == EINVAL);
    EXPECT_TRUE(!ibv_reg_dmabuf_mr(domain, 0, 4096, 0, 0, 0) && errno == EOPNOTSUPP);
    EXPECT_EQ(ibv_dealloc_pd(domain), EBUSY);
  });
}

TEST(Registration, ADmabufRegionIsAddressedFromTheGivenStart) {
  with_pair([](const Machine&, End& a, End& b) {
    const weft::UniqueFd file(memfd_create("dmabuf", 0));
    ASSERT_EQ(ftruncate(file.number(), 8192), 0);
    a.peer.memory = 0x70'0010;
    a.peer.memory_key =
        ibv_reg_dmabuf_mr(b.domain, 4096 + 0x10, 100, a.peer.memory, file.number(), kAllAccess)
            ->rkey;
    a.fill('x');
    EXPECT_EQ(a.outcome(kWrite, 1, 99), 0U);
    EXPECT_EQ(a.outcome(kWrite, 1, 100), 7U);
    char byte = 0;
    EXPECT_TRUE(pread(file.number(), &byte, 1, 4096 + 0x10 + 99) == 1 && byte == 'x');
  });
}

TEST(Sends, ASendMustFitTheInlineLimitTheMessageLimitAndItsReceive) {
  with_pair([](const Machine&, End& a, End& b) {
    a.fill(1);
    b.receive(100);
    if (!a.rings) {
      EXPECT_EQ(a.post(kInline, kMaxInline + 1), EINVAL);
    }
    EXPECT_EQ(a.outcome(kSend, kMaxSend + 1), 6U);
    EXPECT_EQ(a.outcome(kSend, 101), 11U);
    EXPECT_EQ(b.wait().status, 6U);
    b.receive(100);
    EXPECT_EQ(a.outcome(kInline, kMaxInline), 0U);
    EXPECT_EQ(b.wait().length, kMaxInline);
    EXPECT_EQ(b.count(1), kMaxInline);
  });
}

TEST(Sends, UnpolledSendsArriveIntactAndOutOfOrder) {
  with_pair([](const Machine&, End& a, End& b) {
    // Together the messages are over twice the size of the target's staging ring, so the later ones
    // must be copied straight into their receive buffers.
    constexpr std::uint32_t kCount = 64;
    for (std::uint32_t i = 0; i < kCount; ++i) std::fill_n(a.bytes + i * kMaxSend, kMaxSend, i + 1);
    for (int round = 0; round < 3; ++round) {
      b.fill(0);
      std::vector<std::uint64_t> sent, received;
      std::vector<int> contents;
      for (std::uint32_t i = 0; i < kCount; ++i) b.receive(kMaxSend, i * kMaxSend);
      for (std::uint32_t i = 0; i < kCount; ++i) a.post(kSend, kMaxSend, i * kMaxSend);
      for (std::uint32_t i = 0; i < kCount; ++i) sent.push_back(a.wait().id);
      for (std::uint32_t i = 0; i < kCount; ++i) received.push_back(b.wait().id);
      for (std::uint32_t i = 0; i < kCount; ++i) {
        const char* const slot = b.bytes + i * kMaxSend;
        contents.push_back(*slot);
        EXPECT_EQ(std::count(slot, slot + kMaxSend, *slot), kMaxSend);
      }
      EXPECT_FALSE(std::ranges::is_sorted(sent) || std::ranges::is_sorted(received) ||
                   std::ranges::is_sorted(contents));
      std::vector<int> all(kCount);
      std::iota(all.begin(), all.end(), 1);
      EXPECT_TRUE(std::ranges::is_permutation(contents, all));
    }
  });
}

TEST(Queues, AWorkRequestPostedThroughVerbsKeepsItsSlotUntilItsCompletionIsPolled) {
  with_one_pair(
      [](const Machine& machine, End& a, End& b) {
        for (int i = 0; i < 4; ++i) EXPECT_TRUE(b.receive() == 0 && a.post(kSend, 8) == 0);
        until([&] { return machine.counters(0).sends == 4; });
        EXPECT_EQ(a.post(kSend, 8), ENOMEM);
        EXPECT_EQ(b.receive(), ENOMEM);
        a.wait();
        b.wait();
        EXPECT_TRUE(b.receive() == 0 && a.post(kSend, 8) == 0);
        EXPECT_TRUE(!a.make_pair({.depth = 8}) && errno == EINVAL);
      },
      {.depth = 4}, {"--send-depth=4", kVerbs});
}

TEST(Queues, ACompletionQueueOverrunAbortsAnOwnerThatPollsThroughVerbs) {
  for (const int writes : {4, 5}) {
    const int status = status_on({"--profile=p5en", "--nics=2", kVerbs}, [&](const Machine&) {
      prctl(PR_SET_DUMPABLE, 0);
      const EndOptions settings{.completions = 4, .flags = EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV};
      End a(0, settings), b(1, settings);
      a.connect_to(b);
      for (int i = 0; i < writes; ++i) EXPECT_EQ(a.outcome(kNotify, 8), 0U);
      b.wait();
    });
    EXPECT_EQ(status, writes == 4 ? 0 : SIGABRT);
  }
}

TEST(ReceiverNotReady, AnOperationFailsOnceItsRetriesRunOut) {
  with_pair(
      [](const Machine& machine, End& a, End&) {
        EXPECT_EQ(a.outcome(kSend, 8), 10U);
        EXPECT_EQ(a.outcome(kNotify, 8), 10U);
        EXPECT_EQ(a.outcome(kWrite, 8), 0U);
        EXPECT_EQ(machine.counters(0).not_ready, 2U);
        EXPECT_EQ(machine.counters(0).errors, 2U);
      },
      {.retries = 3});
}

TEST(ReceiverNotReady, AnOperationIsRetriedWithoutLimitWhileTheSenderDoesNotPoll) {
  with_pair([](const Machine&, End& a, End& b) {
    for (const End::Verb verb : {kSend, kNotify}) {
      // The pause lets the emulator's background thread fall asleep, so the test also shows that a
      // post wakes it.
      pause_for(50'000);
      a.post(verb, 8);
      EXPECT_TRUE(a.stays_quiet());
      b.receive();
      EXPECT_EQ(b.wait().length, 8U);
      EXPECT_EQ(a.wait().status, 0U);
    }
  });
}

TEST(Peers, ATargetNeedsAnAddressHandleForRdmaButNotForASend) {
  on_both_paths(kTwoNics, [](const Machine&) {
    End a(0), b(1);
    a.set_peer(b.address);
    EXPECT_EQ(a.outcome(kWrite, 8), 14U);
    EXPECT_EQ(a.outcome(kRead, 8), 14U);
    b.receive();
    EXPECT_EQ(a.outcome(kSend, 8), 0U);
    EXPECT_EQ(b.wait().source, 0xffffU);
    b.set_peer(a.address);
    EXPECT_EQ(a.outcome(kWrite, 8), 0U);
    EXPECT_EQ(ibv_destroy_ah(b.address_handle), 0);
    EXPECT_EQ(a.outcome(kWrite, 8), 14U);
  });
}

TEST(Peers, BothEndsMustAgreeOnUnsolicitedWrites) {
  const EndOptions unsolicited{.flags = EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV};
  with_pair(
      [&](const Machine&, End& a, End& b) {
        EXPECT_EQ(a.outcome(kNotify, 100, 77), 0U);
        const Done done = b.wait();
        EXPECT_TRUE(done.immediate == 77 && done.length == 100);
        End plain(1);
        a.connect_to(plain);
        plain.receive();
        EXPECT_EQ(a.outcome(kNotify, 8), 18U);
        EXPECT_EQ(plain.outcome(kNotify, 8), 18U);
      },
      unsolicited, {"--unsolicited=yes"});
  with_pair([&](const Machine&, End& a, End&) {
    EXPECT_TRUE(!a.make_pair(unsolicited) && errno == EOPNOTSUPP);
  });
}

TEST(Peers, AnOperationNeedsItsTargetQueuePairAndOnlyASendNeedsTheQkey) {
  with_pair([](const Machine&, End& a, End& b) {
    ++a.peer.key;
    EXPECT_EQ(a.outcome(kSend, 8), 9U);
    EXPECT_EQ(a.outcome(kWrite, 8), 0U);
    EXPECT_EQ(a.outcome(kRead, 8), 0U);
    --a.peer.key;
    a.post(kSend, 8);
    EXPECT_EQ(ibv_destroy_qp(&b.pair->qp_base), 0);
    EXPECT_EQ(a.wait().status, 9U);
    EXPECT_EQ(a.outcome(kWrite, 8), 9U);
  });
}

// Each child process is writing to the surviving process when it is killed, and so often dies
// holding its NicUsage::access_lock. The survivor must still be able to deregister
// memory, which waits for that lock.
TEST(Peers, AKilledProcessFreesItsResourcesAndBlocksNoOther) {
  on_both_paths(kTwoNics, [](const Machine& machine) {
    End survivor(0);
    for (int round = 0; round < 10; ++round) {
      auto& address = shared<Address>();
      auto& writing = shared<std::atomic<bool>>();
      Child victim([&] {
        End end(1);
        end.set_peer(survivor.address);
        address = end.address;
        writing = true;
        for (;;) end.outcome(kWrite, kSize);
      });
      until([&] { return writing.load(); });
      survivor.set_peer(address);
      const std::uint64_t before = machine.counters(1).writes;
      until([&] { return machine.counters(1).writes > before; });
      EXPECT_EQ(machine.counters(1).queue_pairs, 1U);
      victim.end(SIGKILL);
      EXPECT_EQ(survivor.outcome(kSend, 8), 9U);
      EXPECT_EQ(ibv_dereg_mr(ibv_reg_mr(survivor.domain, survivor.bytes, 1, 0)), 0);
      const Counters left = machine.counters(1);
      EXPECT_EQ(left.queue_pairs + left.domains + left.registrations, 0U);
    }
  });
}

TEST(Peers, ASenderThatIsStoppedInAWriteKeepsNoOtherSenderFromTheTarget) {
  on_both_paths(kTwoNics, [](const Machine&) {
    End target(0), other(1);
    other.connect_to(target);
    const Child stopped([&] {
      End end(1);
      end.set_peer(target.address);
      stop_in_next_write = true;
      end.outcome(kWrite, 8);
    });
    int status = 0;
    waitpid(stopped.pid(), &status, WUNTRACED);
    ASSERT_TRUE(WIFSTOPPED(status));
    target.receive();
    EXPECT_EQ(other.outcome(kNotify, 8), 0U);
    EXPECT_EQ(target.wait().length, 8U);
  });
}

TEST(Writes, AWriteReachesAStoppedTargetInShuffledPiecesAlignedOnlyWherePromised) {
  for (const std::string profile : {"p5", "p5en", "p4d"}) {
    on_both_paths({"--profile", profile, "--nics=2", "--write=yes"}, [&](const Machine&) {
      constexpr std::uint32_t kOffset = 3, kLength = kSize - kOffset;
      End a(0);
      auto& address = shared<Address>();
      Child target([&] {
        End end(1);
        end.set_peer(a.address);
        address = end.address;
        raise(SIGSTOP);
        EXPECT_EQ(end.count(1), kLength);
      });
      waitpid(target.pid(), nullptr, WUNTRACED);
      a.set_peer(address);
      a.fill(1);
      int shuffled = 0, repeated = 0, unaligned = 0;
      for (int round = 0; round < 30; ++round) {
        pieces_written.clear();
        EXPECT_EQ(a.outcome(kWrite, kLength, kOffset), 0U);
        shuffled += !std::ranges::is_sorted(pieces_written);
        repeated +=
            std::set(pieces_written.begin(), pieces_written.end()).size() < pieces_written.size();
        for (const auto start : pieces_written)
          unaligned += start % 128 != 0 && start != address.memory + kOffset;
      }
      EXPECT_EQ(shuffled, 30);
      EXPECT_EQ(repeated > 0, profile == "p5en");
      EXPECT_EQ(unaligned > 0, profile == "p4d");
      const int promise = ibv_query_qp_data_in_order(&a.pair->qp_base, IBV_WR_RDMA_WRITE,
                                                     IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS);
      EXPECT_EQ(promise != 0, profile == "p5");
      EXPECT_EQ(target.end(SIGCONT), 0);
    });
  }
}

// This test guards the ordered copy in move_in_order (tests/efa/dma.cpp). With one plain copy in
// its place, the test would fail only now and then, and only on some processors.
TEST(Writes, TheLastWordOfA128ByteBlockNeverLandsBeforeTheRest) {
  on({"--nics=2", kVerbs}, [](const Machine&) {
    constexpr std::uint64_t kLength = 16 << 10, kWords = kLength / 8;
    End a(0);
    auto& address = shared<Address>();
    auto& rounds_seen = shared<std::atomic<std::uint64_t>>();
    auto& torn = shared<std::atomic<int>>();
    const Child reader([&] {
      End end(1);
      end.set_peer(a.address);
      address = end.address;
      const auto* const words = reinterpret_cast<volatile std::uint64_t*>(end.bytes);
      for (std::uint64_t round = 1;; ++round) {
        rounds_seen = round;
        for (std::uint64_t i = 0; i < kWords; i += 16) {
          while (words[i + 15] != round) continue;
          torn += words[i] != round;
        }
      }
    });
    until([&] { return rounds_seen == 1; });
    a.set_peer(address);
    const auto stop = Clock::now() + std::chrono::milliseconds(500);
    for (std::uint64_t round = 1; Clock::now() < stop; ++round) {
      std::fill_n(reinterpret_cast<std::uint64_t*>(a.bytes), kWords, round);
      ASSERT_EQ(a.post(kWrite, kLength), 0);
      while (!a.poll()) continue;
      while (rounds_seen == round) std::this_thread::yield();
    }
    EXPECT_EQ(torn, 0);
  });
}

TEST(Writes, AWriteStopsWhenEitherEndClosesItsQueuePairOrRegion) {
  for (const std::uint32_t status : {1, 5, 7, 9}) {
    with_pair([&](const Machine& machine, End& a, End& b) {
      a.fill(1);
      machine.slow(0, 1);
      a.post(kWrite, kSize);
      until([&] { return machine.counters(1).bytes_received > 0; });
      End& closing = status < 7 ? a : b;
      EXPECT_EQ(status == 1 || status == 9 ? closing.destroy_pair() : ibv_dereg_mr(closing.region),
                0);
      b.fill(0);
      machine.restore(0);
      // Verbs do not report the status of a destroyed queue pair's operation.
      if (status != 1 || a.rings) {
        EXPECT_EQ(a.wait().status, status);
      }
      EXPECT_TRUE(a.stays_quiet());
      EXPECT_EQ(b.count(1), 0);
    });
  }
}

TEST(Controls, SlowingEitherNicDelaysAWriteAndTheTrafficIsCounted) {
  with_pair([](const Machine& machine, End& a, End&) {
    for (const int nic : {0, 1}) {
      machine.slow(nic, 200);  // At 200 Mbit/s the write takes 42 ms.
      const auto start = Clock::now();
      a.post(kWrite, kSize);
      // The write must finish even though no thread polls for it.
      until([&] { return machine.counters(0).writes == nic + 1U; });
      EXPECT_GT(Clock::now() - start, std::chrono::milliseconds(35));
      a.wait();
      machine.restore(nic);
    }
    EXPECT_EQ(a.outcome(kRead, 5), 0U);
    const Counters near = machine.counters(0), far = machine.counters(1);
    EXPECT_TRUE(near.bytes_sent == 2 * kSize && far.bytes_received == 2 * kSize);
    EXPECT_TRUE(near.bytes_received == 5 && far.bytes_sent == 5 && near.reads == 1);
  });
}

TEST(Controls, ACutOffNicPassesNothingUntilItIsRestored) {
  with_pair([](const Machine& machine, End& a, End& b) {
    EXPECT_EQ(a.outcome(kWrite, 8), 0U);
    machine.cut_off(1);
    EXPECT_EQ(a.outcome(kWrite, 8), 13U);
    EXPECT_EQ(b.outcome(kWrite, 8), 15U);
    machine.limit({"--timeout-ms=100000"});
    a.post(kWrite, 8);
    EXPECT_TRUE(a.stays_quiet());
    machine.restore(1);
    EXPECT_EQ(a.wait().status, 0U);
  });
}

TEST(Controls, AFailedNicRefusesWorkUntilItIsRestored) {
  with_pair([](const Machine& machine, End& a, End& b) {
    machine.fail(0);
    EXPECT_EQ(a.outcome(kWrite, 8), 2U);
    EXPECT_EQ(b.outcome(kWrite, 8), 15U);
    EXPECT_TRUE(!a.make_pair() && errno == EIO);
    machine.restore(0);
    EXPECT_EQ(a.outcome(kWrite, 8), 0U);
  });
}

TEST(Controls, AResourceLimitCountsEveryProcessOnTheNic) {
  with_pair([](const Machine& machine, End& a, End&) {
    machine.limit({"--max-domains=2", "--max-queue-pairs", "2", "--max-registrations=2"});
    Child rival([] {
      const End end(0);
      raise(SIGSTOP);
    });
    waitpid(rival.pid(), nullptr, WUNTRACED);
    EXPECT_TRUE(!ibv_alloc_pd(a.context) && errno == ENOMEM);
    EXPECT_TRUE(!a.make_pair() && errno == ENOMEM);
    EXPECT_TRUE(!ibv_reg_mr(a.domain, a.bytes, 1, 0) && errno == ENOMEM);
    rival.end(SIGKILL);
    EXPECT_TRUE(ibv_alloc_pd(a.context) && a.make_pair() && ibv_reg_mr(a.domain, a.bytes, 1, 0));
  });
}

TEST(Controls, RegistrationObeysTheEmulatedMemlockLimit) {
  with_pair([](const Machine& machine, End& a, End& b) {
    rlimit limit{};
    EXPECT_TRUE(getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY);
    machine.limit({"--memlock=2M", "--memlock-hard=3M"});
    EXPECT_TRUE(getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur == 2 * kSize);
    EXPECT_TRUE(!ibv_reg_mr(a.domain, a.bytes, 1, 0) && errno == ENOMEM);
    ibv_dereg_mr(b.region);
    EXPECT_NE(ibv_reg_mr(a.domain, a.bytes, kSize, 0), nullptr);
    limit.rlim_cur = limit.rlim_max;
    EXPECT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
    EXPECT_NE(ibv_reg_mr(a.domain, a.bytes, kSize, 0), nullptr);
    ++limit.rlim_max;
    EXPECT_TRUE(setrlimit(RLIMIT_MEMLOCK, &limit) != 0 && errno == EPERM);
  });
}

TEST(Controls, TheForkSafeOptionDecidesWhetherForkInitIsNeeded) {
  on(kTwoNics, [](const Machine&) { EXPECT_EQ(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED); });
  on({"--nics=1", "--fork-safe=no"}, [](const Machine&) {
    EXPECT_EQ(ibv_is_fork_initialized(), IBV_FORK_DISABLED);
    EXPECT_EQ(ibv_fork_init(), 0);
    EXPECT_EQ(ibv_is_fork_initialized(), IBV_FORK_ENABLED);
  });
  with_pair([](const Machine&, End&, End&) { EXPECT_EQ(ibv_fork_init(), EINVAL); }, {},
            {"--fork-safe=no"});
}

TEST(Controls, HiddenNicsAreLeftOutOfTheDeviceList) {
  on({"--nics=4", "--hide-nics=0,2-3"}, [](const Machine& machine) {
    int count = 0;
    ibv_device** const list = ibv_get_device_list(&count);
    ASSERT_EQ(count, 1);
    EXPECT_EQ(ibv_get_device_name(list[0]), machine.nic_name(1));
  });
}

}  // namespace
}  // namespace efa::test
