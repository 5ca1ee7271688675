// Tests of puts, gets and signals through the RMA and GIN tables.
#include <algorithm>
#include <csignal>
#include <cstring>

#include "plugin/harness/log.h"
#include "plugin/harness/member.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);

// The three windows that most tests give a rank. `outgoing` holds the rank's payload of `size`
// bytes, `incoming` has `size` bytes for each rank to write to, and `signals` has a signal word for
// each rank. `from`, `to` and `word` are the places in those windows that this rank's puts use.
struct Windows {
  Windows(const Rank& rank, Member& its_member, std::size_t its_size)
      : member(its_member),
        size(its_size),
        outgoing(size),
        incoming(size * member.ranks()),
        signals(kWord * member.ranks()) {
    write_payload(outgoing.bytes(), rank.index);
    fill(signals.bytes(), std::byte{0});
    from = {member.share(outgoing.bytes())};
    to = {member.share(incoming.bytes()), size * rank.index};
    word = {member.share_signals(signals.bytes()), kWord * rank.index};
  }
  Windows(const Windows&) = delete;
  ~Windows() { member.close(); }

  Bytes share_of(int origin) const { return incoming.bytes().subspan(size * origin, size); }
  std::uint64_t sum_of(int origin) const { return word_at(signals.bytes(), origin); }

  Member& member;
  const std::size_t size;
  const Buffer outgoing, incoming, signals;
  Place from, to, word;
};

using OneSidedVersion = testing::TestWithParam<int>;
INSTANTIATE_TEST_SUITE_P(Every, OneSidedVersion,
                         testing::Range(abi::kOldestGin, abi::kNewestRma + 1), version_name);

// Labels: needs-writes, one-sided
TEST_P(OneSidedVersion, PutsGetsAndSignalsReachEveryRankIncludingTheOrigin) {
  const auto role = [](Rank& rank, Member& member) {
    abi::PropertiesV12 device{};
    EXPECT_OK(member.rma().properties(0, device));
    EXPECT_EQ(device.netDeviceType, abi::kNetDeviceGinProxy);
    const Windows windows(rank, member, MiB + 1);
    std::uint64_t sum = 0;
    const auto round = [&](std::size_t size, std::uint64_t added, const auto& send) {
      for (int peer = 0; peer < member.ranks(); ++peer) send(peer);
      sum += added;
      for (int peer = 0; peer < member.ranks(); ++peer) {
        member.await("its signal comes", [&] { return windows.sum_of(peer) >= sum; });
        EXPECT_EQ(windows.sum_of(peer), sum);
        expect_payload(windows.share_of(peer), size, peer);
        fill(windows.share_of(peer), kBlank);
      }
      member.meet();
    };
    for (const std::size_t size : {std::size_t{0}, std::size_t{1}, 5 * KiB, MiB + 1}) {
      round(size, 1, [&](int peer) {
        member.wait(member.put(windows.from, windows.to, size, peer,
                               Signal{windows.word, abi::kSignalIncrement, 99, false}));
      });
      const Signal large{windows.word, abi::kSignalAdd, (1ULL << 40) + size, false};
      round(size, large.value, [&](int peer) {
        Request* data = member.put(windows.from, windows.to, size, peer);
        member.wait(member.put({}, {}, 0, peer, large));
        member.wait(data);
      });
    }
    for (int peer = 0; peer < member.ranks() && member.rma().version() >= 13; ++peer) {
      Request* request = nullptr;
      const Place into{windows.to.window, windows.size * peer};
      EXPECT_OK(member.rma().get(windows.from, into, MiB - peer, peer, request));
      member.wait(request);
      request = stale<Request>();
      EXPECT_OK(member.rma().flush(into.window, peer, request));
      if (request != nullptr) member.wait(request);
      expect_payload(windows.share_of(peer), MiB - peer, peer);
    }
    member.meet();
  };
  run_group({.network = {.rails = 2}}, 2 + GetParam() % 3, role, GetParam());
}

// Streams puts with signals to every rank. Whenever a signal word rises, it checks that the data of
// the puts that the word counts has already arrived.
class SignalStream {
 public:
  static constexpr std::size_t kSize = 24;
  // The most requests that NCCL keeps open to one rank.
  static constexpr std::size_t kOpen = 32 * loader::kMaxGroup;

  SignalStream(Rank& rank, Member& member, std::size_t to_each)
      : member_(member), windows_(rank, member, to_each * kSize), to_each_(to_each) {
    for (int peer = 0; peer < member.ranks(); ++peer) {
      peers_.push_back({.payload = std::vector<std::byte>(windows_.size)});
      write_payload(peers_.back().payload, peer);
    }
  }

  // Posts up to `from_each` puts to every rank, and returns once every rank has sent us that many.
  void run_until(std::size_t from_each) {
    limit_ = from_each;
    for (std::size_t goal = 0; goal < from_each;) {
      goal = std::min(goal + 1000, from_each);
      member_.await("more signals come", [&] { return pass() >= goal; });
    }
  }

  void finish() {
    run_until(to_each_);
    member_.await("all are done", [&] {
      pass();
      return std::ranges::all_of(peers_, [&](Peer& peer) { return peer.completed == to_each_; });
    });
    member_.meet();
    member_.close();
    for (int peer = 0; peer < std::ssize(peers_); ++peer) {
      EXPECT_EQ(windows_.sum_of(peer), to_each_);
      expect_payload(windows_.share_of(peer), windows_.size, peer);
    }
  }

 private:
  struct Peer {
    std::vector<std::byte> payload;
    std::array<Request*, kOpen> open{};
    std::size_t posted = 0, completed = 0, seen = 0;
  };

  // Tests and posts puts for each rank, and checks the data of new signals. Returns the fewest
  // signals that any rank has sent us.
  std::size_t pass() {
    std::size_t fewest = to_each_;
    for (int number = 0; Peer & peer : peers_) {
      while (peer.completed < peer.posted && member_.done(peer.open[peer.completed % kOpen]))
        ++peer.completed;
      for (; peer.posted < std::min(limit_, peer.completed + kOpen); ++peer.posted) {
        const std::size_t at = peer.posted * kSize;
        peer.open[peer.posted % kOpen] =
            member_.put({windows_.from.window, at}, {windows_.to.window, windows_.to.offset + at},
                        kSize, number, Signal{windows_.word});
      }
      const std::size_t sum = windows_.sum_of(number), at = peer.seen * kSize;
      EXPECT_LE(sum, to_each_);
      EXPECT_EQ(std::memcmp(windows_.share_of(number).data() + at, peer.payload.data() + at,
                            (sum - peer.seen) * kSize),
                0)
          << "a signal came before its data";
      fewest = std::min(fewest, peer.seen = sum);
      ++number;
    }
    return fewest;
  }

  Member& member_;
  const Windows windows_;
  const std::size_t to_each_;
  std::size_t limit_ = 0;
  std::vector<Peer> peers_;
};

void signal_through_a_rail_failure(int ranks, std::size_t puts) {
  const Job job{.network = {Wiring::veth, 3}, .environment = {{"WEFT_RAIL_TIMEOUT", "1000"}}};
  run_group(job, ranks, [&](Rank& rank, Member& member) {
    SKIP_WITHOUT_FAILOVER();
    const std::size_t to_each = puts / ranks / ranks;
    SignalStream signals(rank, member, to_each);
    signals.run_until(to_each / 8);
    if (rank.index == 0) rank.host.inflict(Outage::black_hole, 1);
    signals.finish();
    bool mattered = !take_rail_events().empty();
    for (const Totals& totals : take_all_totals()) {
      EXPECT_EQ(totals.messages, to_each);
      std::uint64_t writes = 0;
      for (const Totals::Rail& rail : totals.rails) writes += rail.transfers;
      mattered |= writes > to_each;
    }
    EXPECT_TRUE(mattered || rank.index != 0) << "no rail was lost, and no write repeated";
  });
}

// Labels: needs-failover, one-sided
TEST(OneSidedFailover, AppliesEachSignalExactlyOnceBetweenTwoRanks) {
  signal_through_a_rail_failure(2, 40'000);
}
// Labels: needs-failover, slow, one-sided
TEST(OneSidedFailover, AppliesEachOfAMillionSignalsExactlyOnceAmongEightRanks) {
  signal_through_a_rail_failure(8, 1'000'000);
}

// Labels: needs-tcp, needs-writes, needs-no-sanitizer, one-sided
TEST(OneSidedTeam, AllocatesNothingOnceItsPoolsHaveGrown) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer owns the allocator";
  SKIP_ON_EFA("the emulator allocates when the provider grows a pool");
  run_group({}, 2, [](Rank& rank, Member& member) {
    const Windows windows(rank, member, KiB);
    const auto put = [&](std::size_t count) {
      std::array<Request*, 2 * SignalStream::kOpen> open{};
      for (Request*& request : std::span(open).first(count))
        request = member.put(windows.from, windows.to, KiB, 1 - rank.index, Signal{windows.word});
      for (Request* request : std::span(open).first(count)) member.wait(request);
      member.meet();
    };
    put(2 * SignalStream::kOpen);
    const std::uint64_t before = allocations();
    for (int round = 0; round < 10; ++round) put(SignalStream::kOpen);
    EXPECT_EQ(allocations(), before);
    member.meet();
  });
}

void expect_team_to_fail(OneSided& rma, const char* in_warning = "logs") {
  Result result{};
  until("progress fails", [&] { return (result = rma.progress()) != Result::success; });
  EXPECT_EQ(result, Result::remote_error);
  bool failed = false;
  EXPECT_OK(rma.last_error(failed));
  EXPECT_TRUE(failed);
  expect_one_warning({"one-sided connection to", in_warning});
}

// Labels: needs-writes, data-path, one-sided
TEST(OneSidedTeam, ReportsAPeerThatDiesWhileWeOnlyWaitForItsSignal) {
  const Job job{.environment = {{"WEFT_PEER_TIMEOUT", "2"}}, .victim = 1};
  run_group(job, 2, [](Rank& rank, Member& member) {
    const Windows windows(rank, member, KiB);
    if (rank.index == 1) await_signal(rank);
    signal_peer(rank, SIGKILL);
    expect_team_to_fail(member.rma());
  });
}

// Labels: needs-writes, one-sided
TEST(OneSidedTeam, WritesNothingOnceAWindowHasGone) {
  run_group({.network = {.rails = 2}}, 2, [](Rank& rank, Member& member) {
    const Windows windows(rank, member, MiB);
    if (rank.index == 1) {
      member.await("puts come", [&] { return windows.sum_of(0) > 3; });
      member.close();
      fill(windows.share_of(0), kPoison);
      rank.peer.meet();
      return expect_all(windows.share_of(0), kPoison);
    }
    Result result{};
    until("a put is refused", [&] {
      const Signal signal{windows.word};
      Request* request = nullptr;
      result = member.rma().put(windows.from, windows.to, MiB, 1, &signal, request);
      for (int done = 0; done == 0 && result == Result::success;)
        result = member.rma().test(request, done);
      return result != Result::success;
    });
    EXPECT_EQ(result, Result::remote_error);
    expect_one_warning({"deregister"});
    rank.peer.meet();
  });
}

// Labels: needs-writes, one-sided
TEST(OneSidedTeam, AWindowThatOneRankCannotRegisterFailsInAllAndHarmsNothing) {
  run_group({}, 3, [](Rank& rank, Member& member) {
    const Buffer buffer(KiB);
    auto* window = stale<Window>();
    EXPECT_NE(member.rma().register_window(buffer.bytes(), rank.index == 1 ? 64 : abi::kPtrHost, 0,
                                           window),
              Result::success);
    EXPECT_EQ(window, nullptr);
    expect_one_warning({rank.index == 1 ? "type 64" : "rank 1 could not register"});
    SignalStream(rank, member, 100).finish();
  });
}

// Labels: needs-writes, one-sided
TEST(OneSidedTeam, NamesEachMistakeAndWritesNothing) {
  struct Mistake {
    const char* named;
    std::size_t size = KiB;
    std::uint64_t from = 0, to = 0, word = 0;
    std::uint32_t rank = 0, operation = abi::kSignalAdd;
  };
  for (const Mistake& mistake : {Mistake{.named = "1025 bytes at offset 0", .size = KiB + 1},
                                 {.named = "at offset 1 are not inside", .to = 1},
                                 {.named = "not inside", .from = UINT64_MAX},
                                 {.named = "signal at offset 4", .word = 4},
                                 {.named = "signal at offset 8", .word = 8},
                                 {.named = "no rank 1", .rank = 1},
                                 {.named = "the operation 3", .operation = 3}}) {
    run_group({}, 1, [&](Rank& rank, Member& member) {
      const Windows windows(rank, member, KiB);
      const Signal signal{{windows.word.window, mistake.word}, mistake.operation, 1};
      Request* request = nullptr;
      EXPECT_NE(
          member.rma().put({windows.from.window, mistake.from}, {windows.to.window, mistake.to},
                           mistake.size, mistake.rank, &signal, request),
          Result::success);
      expect_one_warning({mistake.named});
      member.close();
      expect_all(windows.share_of(0), kBlank);
      EXPECT_EQ(windows.sum_of(0), 0U);
    });
  }
}

Job impatient_job(std::optional<int> victim = {}) {
  return {.environment = {{"WEFT_CONNECT_TIMEOUT", "1"}, {"WEFT_PEER_TIMEOUT", "1"}},
          .victim = victim};
}

Result try_to_share(Member& member, const Buffer& buffer) {
  Window* window = nullptr;
  return member.rma().register_window(buffer.bytes(), abi::kPtrHost, 0, window);
}

// One of two ranks that have listened and exchanged handles, and have yet to connect.
class Joiner {
 public:
  explicit Joiner(const Rank& rank) : index_(rank.index), rma_(OneSided::load(kLibrary)) {
    EXPECT_OK(rma_->init(record_log));
    EXPECT_OK(rma_->listen(0, handles_.at(index_)));
    rank.peer.tell(handles_.at(index_));
    handles_.at(1 - index_) = rank.peer.hear<Handle>();
  }
  Joiner(const Joiner&) = delete;
  ~Joiner() { EXPECT_OK(rma_->finalize()); }

  OneSided& rma() const { return *rma_; }
  Result connect() { return rma_->connect(handles_, index_); }

 private:
  const Session session_;
  const int index_;
  const std::unique_ptr<OneSided> rma_;
  std::array<Handle, 2> handles_{};
};

void run_joiners(Job job, const std::function<void(Rank&, Joiner&)>& role,
                 const Environment& for_rank_0 = {}) {
  job.environment["WEFT_RMA"] = "yes";
  run_pair(job, [&](Rank& rank) {
    SKIP_ON_TAGGED_PROTOCOL("it has no remote writes");
    if (rank.index == 0) {
      for (const auto& [name, value] : for_rank_0) setenv(name.c_str(), value.c_str(), 1);
    }
    Joiner joiner(rank);
    role(rank, joiner);
  });
}

// Rank 0 makes `call` at once. Rank 1 makes it only after rank 0 has warned of a wait of 1 s, and
// 300 ms more have passed. The call must succeed at both ranks, although the 1 s timeouts of
// impatient_job have run out by then.
void call_with_rank_1_late(const Rank& rank, const std::function<Result()>& call) {
  std::jthread listener;
  if (rank.index == 0) {
    listener = std::jthread([&] {
      Lines warnings;
      until("the waiting rank warns", [&] { return !(warnings = take_warnings()).empty(); });
      EXPECT_PRED2(contains, warnings.front(), "has waited 1 s");
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
      rank.peer.tell(true);
    });
  } else {
    rank.peer.hear<bool>();
  }
  EXPECT_OK(call());
}

// Rank 0 has no backstop thread, so only the waiting call itself can pass its warning to the
// logger.
// Labels: needs-writes, one-sided
TEST(OneSidedLateRank, IsAwaitedInConnectAndRegMrSymWithAWarning) {
  const auto role = [](Rank& rank, Joiner& joiner) {
    call_with_rank_1_late(rank, [&] { return joiner.connect(); });
    const Buffer buffer(KiB);
    Window* window = nullptr;
    call_with_rank_1_late(rank, [&] {
      return joiner.rma().register_window(buffer.bytes(), abi::kPtrHost, 0, window);
    });
    EXPECT_OK(joiner.rma().deregister_window(window));
  };
  run_joiners(impatient_job(), role, {{"WEFT_BACKSTOP", "no"}, {"WEFT_STALL_WARNING", "1"}});
}

// Labels: needs-writes, one-sided
TEST(OneSidedLateRank, ThatDiesFailsConnect) {
  run_joiners(impatient_job(1), [](Rank& rank, Joiner& joiner) {
    if (rank.index == 1) {
      // The pause lets this rank's backstop thread answer rank 0's connect request before this rank
      // dies.
      for_a_while([] {});
      raise(SIGKILL);
    }
    EXPECT_EQ(joiner.connect(), Result::remote_error);
    expect_one_warning({"one-sided connection to"});
  });
}

// Labels: needs-writes, one-sided
TEST(OneSidedLateRank, ThatHasStoppedFailsRegMrSym) {
  run_group(impatient_job(1), 2, [](Rank& rank, Member& member) {
    if (rank.index == 1) await_signal(rank);
    signal_peer(rank, SIGSTOP);
    EXPECT_EQ(try_to_share(member, Buffer(KiB)), Result::remote_error);
    expect_one_warning({"silent for 1 s"});
  });
}

// Labels: needs-writes, one-sided
TEST(OneSidedLateRank, ThatSendsNoKeepalivesIsAwaitedOnlyUntilTheTimeout) {
  Job job = impatient_job();
  job.environment["WEFT_BACKSTOP"] = "no";
  run_group(job, 2, [](Rank& rank, Member& member) {
    member.meet();
    if (rank.index == 0) {
      EXPECT_EQ(try_to_share(member, Buffer(KiB)), Result::remote_error);
      expect_one_warning({"within 1 s", "WEFT_BACKSTOP"});
    } else {
      expect_team_to_fail(member.rma(), "aborted");
    }
    rank.peer.meet();
  });
}

// Rank 0 has puts in flight to the paused rank, in other windows than the one that it deregisters.
// Labels: needs-writes, slow, data-path
TEST(LatePeer, ThatIsPausedDuringDeregMrSymKeepsItsTeam) {
  const Job job{.network = {.rails = 4}, .environment = {{"WEFT_RAIL_TIMEOUT", "100"}}};
  run_group(job, 2, [](Rank& rank, Member& member) {
    constexpr std::size_t kPuts = 32;
    const Windows windows(rank, member, 256 * KiB);
    const Buffer buffer(KiB);
    Window* window = nullptr;
    EXPECT_OK(member.rma().register_window(buffer.bytes(), abi::kPtrHost, 0, window));
    member.meet();
    std::jthread resumer;
    std::vector<Request*> puts;
    if (rank.index == 1) {
      pause_self(rank);
    } else {
      resumer = std::jthread([paused = await_paused_peer(rank)] {
        std::this_thread::sleep_for(std::chrono::seconds(8));
        kill(paused, SIGCONT);
      });
      while (puts.size() < kPuts)
        puts.push_back(member.put(windows.from, windows.to, windows.size, 1, Signal{windows.word}));
    }
    EXPECT_OK(member.rma().deregister_window(window));
    for (Request* put : puts) member.wait(put);
    if (rank.index == 1) {
      member.await("every signal comes", [&] { return windows.sum_of(0) == kPuts; });
      expect_payload(windows.share_of(0), windows.size, 0);
    }
    member.meet();
    member.close();
    take_rail_events();
  });
}

// Each way of leaving the team has a rank of its own in one job, to save time. The ranks that
// remain must outwait the 3 s for which a connection to a departed rank goes on draining, and
// separate jobs would each repeat that wait.
// Labels: needs-writes, one-sided
TEST(OneSidedExit, OfOneRankFailsOnlyTheCallsThatNeedThatRank) {
  enum : int { kIdle, kRegisters, kExits, kCloses, kFinalizes, kRanks };
  run_group({.environment = {{"WEFT_PEER_TIMEOUT", "3"}}}, kRanks, [](Rank& rank, Member& member) {
    const Windows windows(rank, member, KiB);
    const auto signal_idle_rank = [&] {
      member.wait(member.put(windows.from, windows.to, KiB, kIdle, Signal{windows.word}));
    };
    if (rank.index != kIdle) signal_idle_rank();
    if (rank.index == kExits) std::exit(EXIT_SUCCESS);
    if (rank.index == kCloses) {
      EXPECT_OK(member.rma().close());
      _exit(EXIT_SUCCESS);
    }
    if (rank.index == kFinalizes) {
      member.close();
      _exit(EXIT_SUCCESS);
    }
    if (rank.index == kRegisters) {
      EXPECT_EQ(try_to_share(member, Buffer(KiB)), Result::remote_error);
      expect_one_warning({"the peer closed"});
      return rank.peer.tell(true);
    }

    std::atomic<bool> grace_is_over = false;
    const std::jthread listener([&] { grace_is_over = rank.peer.hear<bool>(); });
    member.await("the other rank's regMrSym fails", [&] { return grace_is_over.load(); });
    for_a_while([&] { EXPECT_OK(member.rma().progress()); });
    signal_idle_rank();
    bool failed = true;
    EXPECT_OK(member.rma().last_error(failed));
    EXPECT_FALSE(failed);
    for (const int gone : {kExits, kCloses, kFinalizes}) {
      SCOPED_TRACE(gone);
      EXPECT_EQ(windows.sum_of(gone), 1U);
      Request* request = nullptr;
      EXPECT_EQ(member.rma().put(windows.from, windows.to, KiB, gone, nullptr, request),
                Result::remote_error);
      expect_one_warning({"the peer closed"});
    }
  });
}

// Labels: needs-writes, one-sided
TEST(OneSidedExit, WithAFailingStatusFailsTheTeam) {
  run_group(impatient_job(), 2, [](Rank& rank, Member& member) {
    // The plugin's exit handler sees all of this status, and takes it for a failure. The harness
    // sees only its low byte, which is 0, and so does not fail the test.
    constexpr int kFailure = 256;
    rank.peer.meet();
    if (rank.index == 1) std::exit(kFailure);
    expect_team_to_fail(member.rma());
  });
}

// NCCL 2.29.7 passes a null context to listen and connect for communicators after the first. NCCL
// 2.30.3 gives queryLastError a struct of its own, which starts with the pointer that connect
// returned, in place of that pointer.
// Labels: needs-writes, one-sided
TEST(OneSidedTeam, ToleratesANullContextAndAForeignRecordFromNccl) {
  run_alone({.environment = {{"WEFT_RMA", "yes"}}}, [](Rank&) {
    SKIP_ON_TAGGED_PROTOCOL("it has no remote writes");
    Session session;
    const auto& gin = *static_cast<const abi::GinV13*>(find_symbol("ncclGinPlugin_v13"));
    Handle handle{};
    void *handles = handle.data(), *listener = nullptr;
    std::array<void*, 64> record{};
    EXPECT_OK(gin.listen(nullptr, 0, handles, &listener));
    EXPECT_OK(gin.connect(nullptr, &handles, 1, 0, listener, record.data()));
    EXPECT_OK(gin.closeListen(listener));
    bool failed = true;
    EXPECT_OK(gin.queryLastError(record.data(), &failed));
    EXPECT_FALSE(failed);
    EXPECT_OK(gin.closeColl(record[0]));
    session.finalize();
    EXPECT_NE(OneSided::load(kLibrary)->init(record_log), Result::success) << "the runtime is left";
  });
}

// Labels: one-sided
TEST(OneSidedOffer, StartsNothingInAJobOnAnotherNetwork) {
  run_alone({}, [](Rank&) {
    EXPECT_NE(OneSided::load(kLibrary)->init(record_log), Result::success);
    EXPECT_EQ(take_info(abi::kLogInit | abi::kLogNet), Lines{});
  });
}

// Labels: data-path, one-sided
TEST(OneSidedOffer, IsDeclinedWithAReasonAndOrdinaryTransfersGoOn) {
  for (const auto& [name, value] : Environment{{"WEFT_RMA", " Off"}, {"WEFT_PROTOCOL", "tagged"}}) {
    run_alone({.environment = {{name, value}}}, [tagged = value == "tagged"](Rank&) {
      Session session;
      take_info(abi::kLogInit);
      EXPECT_NE(OneSided::load(kLibrary)->init(record_log), Result::success);
      const Lines lines = take_info(abi::kLogInit | abi::kLogNet);
      EXPECT_TRUE(std::ranges::any_of(lines, [&](const std::string& line) {
        return contains(line, "declines RMA and GIN") &&
               contains(line, tagged ? "tagged protocol" : "WEFT_RMA");
      })) << testing::PrintToString(lines);
      Ends ends = session.connect_to_self();
      stream(ends.sender, ends.receiver, plan_of({8, MiB}));
    });
  }
}

}  // namespace
}  // namespace weft::test
