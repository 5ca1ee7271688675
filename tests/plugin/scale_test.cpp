// Tests of many connections and long runs, and of the memory and descriptors that they cost.
// Labels of every test here: scale
#include <algorithm>
#include <cinttypes>
#include <numeric>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

void print_growth(const Rank& rank, const std::string& what, const Usage& from, const Usage& to) {
  std::printf("%srank %d, %s: heap %+" PRId64 " B, resident %+" PRId64 " KiB, descriptors %+" PRId64
              "\n",
              kFigure, rank.index, what.c_str(), to.heap_bytes - from.heap_bytes,
              (to.resident_bytes - from.resident_bytes) / 1024, to.descriptors - from.descriptors);
}

// Calls step(i) for each i below `count`, in a new order on each pass, until step has returned true
// for every i.
template <class Step>
void in_shuffled_order(std::size_t count, std::mt19937& random, Step step) {
  std::vector<std::size_t> pending(count);
  std::iota(pending.begin(), pending.end(), 0);
  until("every connection has taken this step", [&] {
    std::ranges::shuffle(pending, random);
    std::erase_if(pending, step);
    return pending.empty();
  });
}

TEST(Scale, FourThousandConnectionsOpenAtOnceInShuffledOrder) {
  constexpr std::size_t kCount = 4096, kSize = 9000;
  run_pair({.network = {.rails = 2}}, [&](Rank& rank) {
    stop_keeping_info();
    Session session;
    Connection first = session.open(rank);
    transfer(first, MiB);
    const Buffer pool(kCount * kSize);
    std::mt19937 random(rank.index);
    std::vector<Listening> listenings(kCount);
    std::vector<std::optional<Connection>> ends(kCount);
    std::vector<Memory*> memories(kCount);
    std::vector<Request*> requests(kCount);
    // Each rank sends on half of the connections.
    const auto sends = [&](std::size_t i) { return static_cast<int>(i % 2) == rank.index; };
    const auto slot = [&](std::size_t i) { return pool.bytes().subspan(i * kSize, kSize); };
    const Usage before = usage();

    for (std::size_t i = 0; i < kCount; ++i) {
      if (sends(i)) {
        listenings[i].handle = rank.peer.hear<Handle>();
        write_payload(slot(i), i);
      } else {
        listenings[i] = session.listen();
        rank.peer.tell(listenings[i].handle);
      }
    }
    in_shuffled_order(kCount, random, [&](std::size_t i) {
      auto end = sends(i) ? session.try_connect(listenings[i].handle)
                          : session.try_accept(listenings[i].listener);
      if (end) memories[i] = ends[i].emplace(std::move(*end)).reg(pool.bytes());
      return end.has_value();
    });
    in_shuffled_order(kCount, random, [&](std::size_t i) {
      if (requests[i] != nullptr) return ends[i]->done(requests[i]);
      const ReceiveBuffer buffer{slot(i), 0, memories[i]};
      requests[i] = sends(i) ? ends[i]->try_send(buffer) : ends[i]->try_receive({&buffer, 1});
      return false;
    });
    for (std::size_t i = 0; i < kCount; ++i) expect_payload(slot(i), kSize, i);

    const Usage after = usage();
    print_growth(rank, "4096 connections", before, after);
    EXPECT_LT(after.descriptors - before.descriptors, 32) << "connections must share endpoints";
    in_shuffled_order(kCount, random, [&](std::size_t i) {
      ends[i]->dereg(memories[i]);
      ends[i]->close();
      return true;
    });
    transfer(first, MiB);
  });
}

// Checks that memory and descriptors do not grow over `cycles` calls of cycle(i), after some calls
// to warm up. Each call may leak up to `excused` bytes.
template <class Cycle>
void expect_level(const Rank& rank, int cycles, std::int64_t excused, Cycle cycle) {
  stop_keeping_info();
  const auto usage_after = [&](int count) {
    for (int i = 0; i < count; ++i) cycle(i);
    rank.peer.meet();
    for_a_while([] {});  // The pause lets the peer's last closes arrive.
    const Usage now = usage();
    rank.peer.meet();
    return now;
  };
  const Usage before = usage_after(std::max(cycles / 10, 10)), after = usage_after(cycles);
  print_growth(rank, std::to_string(cycles) + " cycles", before, after);
  EXPECT_EQ(after.descriptors, before.descriptors);
  // The heap may grow by 64 KiB. A leak of even the smallest allocation in each of 10,000 cycles
  // would exceed that.
  EXPECT_LT(after.heap_bytes - before.heap_bytes, std::int64_t{64 * KiB} + cycles * excused);
  // Resident memory is not checked under a sanitizer, which holds on to freed memory.
  if (!kSanitized) {
    EXPECT_LT(after.resident_bytes - before.resident_bytes, std::int64_t{8 * MiB});
  }
}

void connect_transfer_close(Session& session, const Rank& rank, int cycle) {
  Connection connection = session.open(rank.peer, rank.index == cycle % 2);
  transfer(connection, cycle % 50 < 2 ? 300 * KiB : 100);
  if (cycle % 5 == 0) earn_eager_credit(connection);
}

// Returns how many leaked bytes to excuse each time that a rank reopens its endpoints on two rails.
// libfabric 1.17's net provider leaks 630 bytes for each endpoint and each accepted socket.
std::int64_t lost_by_reopening_two_rails() {
  return libfabric_version() == (1U << 16 | 17) ? 12 * 630 : 0;
}

// Returns how often to restart the plugin, which is less often on the efa fabric, since that fabric
// takes a fifth of a second to start.
int restarts(int usually) { return on_efa_fabric() ? 10 : usually; }

// Labels: slow
TEST(Scale, TenThousandConnectionsInTurnLeakNoMemoryOrDescriptors) {
  run_pair({.network = {.rails = 2}}, [](Rank& rank) {
    Session session;
    expect_level(rank, 10'000, 0, [&](int i) { connect_transfer_close(session, rank, i); });
  });
}

// Labels: slow
TEST(Scale, ReleasingAndReopeningEndpointsLeaksNoMemoryOrDescriptors) {
  run_pair({.network = {.rails = 2}}, [](Rank& rank) {
    Session session(6);
    expect_level(rank, restarts(100), lost_by_reopening_two_rails(),
                 [&](int i) { connect_transfer_close(session, rank, i); });
  });
}

// Labels: slow
TEST(Scale, RepeatedInitAndFinalizeLeakNoMemoryOrDescriptors) {
  run_pair({.network = {.rails = 2}}, [](Rank& rank) {
    const auto resident = Plugin::load(kLibrary);
    expect_level(rank, restarts(60), lost_by_reopening_two_rails(), [&](int i) {
      Session session;
      connect_transfer_close(session, rank, i);
    });
  });
}

// Labels: needs-no-sanitizer
TEST(Scale, TheDataPathNeverCallsOperatorNew) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer owns operator new";
  run_pair({.network = {.rails = 3}}, [](Rank& rank) {
    Session session;
    Connection end = session.open(rank);
    const Region region(end, loader::kMaxGroup * MiB);
    const auto rounds = [&](std::size_t count) {
      constexpr std::size_t sizes[] = {0, 8, 100, 8, 4 * KiB, 20 * KiB, 400 * KiB};
      for (std::size_t round = 0; round < count; ++round) {
        std::array<ReceiveBuffer, loader::kMaxGroup> buffers;
        std::array<Request*, loader::kMaxGroup> requests{};
        const std::size_t length = 1 + round % buffers.size(), size = sizes[round % 7];
        for (std::size_t i = 0; i < length; ++i) {
          buffers[i] = region.slice(i * MiB, size, static_cast<int>(i));
          fill(buffers[i].bytes, kBlank);
          if (!end.sends()) continue;
          write_payload(buffers[i].bytes, round + i);
          requests[i] = end.post(buffers[i]);
        }
        if (!end.sends()) requests[0] = end.post_group(std::span(buffers).first(length));
        for (std::size_t i = 0; i < length; ++i) {
          if (requests[i] != nullptr) end.wait(requests[i]);
          expect_payload(buffers[i].bytes, size, round + i);
        }
      }
    };
    // The warm-up is longer on EFA, because the emulator allocates while the provider's pools grow.
    rounds(on_efa() ? 100 : 1);
    rank.peer.meet();
    const std::uint64_t before = allocations();
    rounds(1000);
    EXPECT_EQ(allocations(), before);
    rank.peer.meet();

    Listener* listener = nullptr;
    Handle handle{};
    Context* context = nullptr;
    EXPECT_OK(session.plugin().init(context, record_log));
    EXPECT_OK(session.plugin().listen(context, 0, handle, listener));
    EXPECT_GT(allocations(), before) << "the count does not see into the plugin";
    EXPECT_OK(session.plugin().finalize(context));
  });
}

}  // namespace
}  // namespace weft::test
