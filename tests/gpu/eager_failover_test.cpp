// Tests of eager messages between GPUs when a NIC fails, or when memory is taken back, while a
// packet or its copy to the GPU is in flight.
#include <bit>
#include <deque>

#include "gpu/buffer.h"
#include "gpu/paths.h"
#include "plugin/harness/faults.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using gpu::Application;

// Messages take the rails in turn, so four of them use every rail.
constexpr std::array<std::size_t, 4> kSizes{8000, 1, 4097, 100};

// The admin commands of a sick NIC fail at once, and those of a hung NIC block. Both are cut off
// too.
enum class Failure : std::uint8_t { black_hole, down, sick, hung };

struct Case {
  const char* name;
  Path path;
  Failure failure;
  int rail;

  void inflict(const Rank& rank) const {
    if (failure == Failure::sick || failure == Failure::hung)
      rank.host.machine->stall_admin(rank.host.first_nic + rail,
                                     failure == Failure::hung ? 1h : 0h);
    rank.host.inflict(failure == Failure::down ? Outage::down : Outage::black_hole, rail);
  }
};
void PrintTo(const Case& one, std::ostream* out) { *out << one.name; }

constexpr Case kSilentOfFour{"SilentOfFour", kDirect, Failure::black_hole, 2};
constexpr Case kSickOfFour{"SickOfFour", kDirect, Failure::sick, 3};
constexpr Case kDownOfTwo{"DownOfTwo", kUnsolicited, Failure::down, 0};
constexpr Case kHungOfTwo{"HungOfTwo", kUnsolicited, Failure::hung, 1};

// Runs two ranks on two hosts, where a NIC that is cut off holds its operations until it is
// restored.
void run_on_two_hosts(const Path& path, const std::function<void(Rank&, Session&)>& both,
                      const char* rail_timeout = "100") {
  Job job = path.job({{"WEFT_RAIL_TIMEOUT", rail_timeout}});
  job.network.wiring = Wiring::veth;
  job.machine.emplace_back("--timeout-ms=1000000");
  run_with_faults(job, [&](Rank& rank) {
    const Application application;
    Session session;
    both(rank, session);
    rank.peer.meet();
  });
}

// One small message of each of kSizes, each with GPU memory of its own. The ranks wait for each
// other in the constructor, and in every function that starts, awaits or finishes the whole batch.
class Batch {
 public:
  Batch(const Rank& rank, Connection& connection) : rank_(rank), connection_(connection) {
    for (const std::size_t size : kSizes)
      regions_.emplace_back(connection, &application_, size, Route::reg_mr, 1);
    for (int round = 0; round < 2; ++round) transfer(connection, regions_.front(), 8);
  }

  // Posts the sends of new payloads. No receive is posted, so they can only go eagerly.
  void start_sends() {
    seed_ += kSizes.size();
    for (std::size_t i = 0; i < kSizes.size(); ++i)
      regions_[i].write(seed_ + i, connection_.sends() ? kSizes[i] : 0);
    requests_.clear();
    if (connection_.sends()) post();
    rank_.peer.meet();
  }

  // Leaves new payloads waiting at the receiver, with every send done.
  void send_early() {
    start_sends();
    for (std::size_t i = 0; i < requests_.size(); ++i) await(i);
    rank_.peer.meet();
  }

  void post() {
    while (requests_.size() < kSizes.size())
      requests_.push_back(connection_.post(regions_[requests_.size()].all()));
  }

  // Posts whatever has not been posted, and checks what arrives.
  void finish() {
    post();
    for (std::size_t i = 0; i < kSizes.size(); ++i) await(i);
    rank_.peer.meet();
  }

  void deliver_early() {
    send_early();
    finish();
  }

  // Deregisters the memory, and then poisons it.
  void withdraw() {
    for (PlacedRegion& region : regions_) region.dereg();
    for (const PlacedRegion& region : regions_) fill(region.backing(), kPoison);
  }
  void expect_poison() const {
    for (const PlacedRegion& region : regions_) expect_all(region.backing(), kPoison);
  }

  // Receives until a receive fails, and expects each one before that to have its own payload.
  void expect_no_wrong_payload() {
    for (std::size_t i = 0; i < kSizes.size(); ++i) {
      if (connection_.outcome(regions_[i].all()) != Result::success) return;
      expect_payload(regions_[i].backing(), kSizes[i], seed_ + i);
    }
  }

 private:
  // Each end poisons its memory as soon as its request is done.
  void await(std::size_t i) {
    Request* request = std::exchange(requests_[i], nullptr);
    if (request == nullptr) return;
    EXPECT_EQ(connection_.wait(request), static_cast<int>(kSizes[i]));
    if (!connection_.sends()) {
      flush(connection_, regions_[i].all());
      regions_[i].expect(seed_ + i, kSizes[i]);
    }
    fill(regions_[i].backing(), kPoison);
  }

  const Rank& rank_;
  Connection& connection_;
  const Application application_;
  std::deque<PlacedRegion> regions_;
  std::vector<Request*> requests_;  // A request that is done is null.
  std::uint64_t seed_ = 0;
};

// Ends the failure of one of the receiver's NICs, and returns once its rail carries data again.
void restore(Rank& rank, Connection& connection, int rail) {
  if (!connection.sends()) rank.host.restore(rail);
  Rounds(rank, connection).await_return(rail);
}

using GpuEagerCopy = testing::TestWithParam<Path>;
INSTANTIATE_TEST_SUITE_P(On, GpuEagerCopy, testing::Values(kDirect, kUnsolicited),
                         testing::PrintToStringParamName());

// The rail timeout is long, so that a busy machine cannot make the plugin repeat the copy.
TEST_P(GpuEagerCopy, GoesFromOneOfTheReceiversNicsToAnother) {
  constexpr std::size_t kSize = 8000;
  const auto both = [](Rank& rank, Session& session) {
    Connection connection = session.open(rank);
    const Application application;
    const PlacedRegion region(connection, &application, kSize);
    for (int round = 0; round < 2; ++round) transfer(connection, region, 8);
    if (connection.sends()) transfer(connection, region, kSize);
    rank.peer.meet();
    if (!connection.sends()) {
      const auto counters = [&](int rail) {
        return rank.host.machine->counters(rank.host.first_nic + rail);
      };
      std::vector<efa::Counters> before(GetParam().rails);
      for (int rail = 0; rail < GetParam().rails; ++rail) before[rail] = counters(rail);
      transfer(connection, region, kSize);
      unsigned sources = 0, targets = 0;
      for (int rail = 0; rail < GetParam().rails; ++rail) {
        const efa::Counters after = counters(rail);
        if (after.bytes_sent - before[rail].bytes_sent >= kSize) sources |= 1U << rail;
        if (after.bytes_received - before[rail].bytes_received >= kSize) targets |= 1U << rail;
      }
      EXPECT_EQ(std::popcount(sources), 1);
      EXPECT_EQ(std::popcount(targets), 1);
      EXPECT_NE(sources, targets);
    }
    rank.peer.meet();
  };
  run_on_two_hosts(GetParam(), both, "10000");
}

// An abort fences the receiver, which gives every one of its ingress endpoints a new address.
TEST_P(GpuEagerCopy, FindsItsTargetAfterEachFence) {
  run_on_two_hosts(GetParam(), [](Rank& rank, Session& session) {
    Connection connection = session.open(rank);
    Batch batch(rank, connection);
    for (const bool receives_first : {true, false, true, false}) {
      Connection aborted = session.open(rank);
      Region abandoned(aborted, MiB);
      if (!aborted.sends()) aborted.post(abandoned.all());
      batch.send_early();
      if (receives_first) batch.post();
      abandoned.dereg();
      EXPECT_TRUE(aborted.sends() || take_fences() > 0);
      batch.finish();
      take_warnings();
    }
  });
}

using GpuEagerFailover = testing::TestWithParam<Case>;
INSTANTIATE_TEST_SUITE_P(Nic, GpuEagerFailover,
                         testing::Values(kSilentOfFour, kSickOfFour, kDownOfTwo, kHungOfTwo),
                         testing::PrintToStringParamName());

TEST_P(GpuEagerFailover, WaitingPayloadsOutliveAReceiversNicAndNoCopyLandsLate) {
  run_on_two_hosts(GetParam().path, [](Rank& rank, Session& session) {
    Connection connection = session.open(rank);
    Batch batch(rank, connection);
    batch.deliver_early();
    batch.send_early();
    if (!connection.sends()) GetParam().inflict(rank);
    batch.finish();
    restore(rank, connection, GetParam().rail);
    batch.expect_poison();
  });
}

// The NIC reads a packet that it has held only once it is restored, when the source holds poison.
TEST_P(GpuEagerFailover, APacketThatASendersNicHeldNeverDeliversWhatOverwroteItsSource) {
  run_on_two_hosts(GetParam().path, [](Rank& rank, Session& session) {
    Connection connection = session.open(rank);
    Batch batch(rank, connection);
    if (connection.sends()) GetParam().inflict(rank);
    batch.send_early();
    if (connection.sends()) rank.host.restore(GetParam().rail);
    for_a_while([] {});
    batch.finish();
    batch.deliver_early();
  });
}

// The first copy between two NICs needs admin commands, which give them each other's addresses.
TEST(GpuEagerFirstCopy, GetsPastANicWhoseAdminCommandsHang) {
  run_on_two_hosts(kHungOfTwo.path, [](Rank& rank, Session& session) {
    Connection connection = session.open(rank);
    Batch batch(rank, connection);
    batch.send_early();
    if (!connection.sends()) kHungOfTwo.inflict(rank);
    batch.finish();
    restore(rank, connection, kHungOfTwo.rail);
    batch.expect_poison();
  });
}

// The parameter says whether the connection is closed, or only its memory deregistered.
using GpuEagerAbort = testing::TestWithParam<bool>;
INSTANTIATE_TEST_SUITE_P(By, GpuEagerAbort, testing::Bool(), [](const auto& closes) {
  return closes.param ? "Closing" : "Deregistering";
});

TEST_P(GpuEagerAbort, StopsAReceiversHeldCopiesAndSparesThoseOfAnotherConnection) {
  const Case one = GetParam() ? kSilentOfFour : kHungOfTwo;
  run_on_two_hosts(one.path, [&](Rank& rank, Session& session) {
    Connection bystander = session.open(rank), connection = session.open(rank);
    Batch aborted(rank, connection), spared(rank, bystander);
    aborted.deliver_early();
    aborted.send_early();
    spared.send_early();
    if (!connection.sends()) {
      one.inflict(rank);
      spared.post();
      aborted.post();
      if (GetParam()) connection.close();
      aborted.withdraw();
    }
    spared.finish();
    restore(rank, bystander, one.rail);
    aborted.expect_poison();
    spared.expect_poison();
    take_warnings();
  });
}

TEST_P(GpuEagerAbort, KeepsASendersHeldPacketFromDeliveringWhatOverwroteItsSource) {
  const Case one = GetParam() ? kHungOfTwo : kSilentOfFour;
  run_on_two_hosts(one.path, [&](Rank& rank, Session& session) {
    Connection bystander = session.open(rank), connection = session.open(rank);
    Batch aborted(rank, connection);
    if (connection.sends()) one.inflict(rank);
    aborted.start_sends();
    if (connection.sends()) {
      if (GetParam()) connection.close();
      aborted.withdraw();
      rank.host.restore(one.rail);
    }
    rank.peer.meet();
    if (!connection.sends()) aborted.expect_no_wrong_payload();
    // A receiver lends no eager credit for GPU memory while it has only one rail to the sender.
    Rounds(rank, bystander).await_return(one.rail);
    Batch(rank, bystander).deliver_early();
    take_warnings();
  });
}

}  // namespace
}  // namespace weft::test
