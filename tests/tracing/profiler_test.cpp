// Tests the events that the plugin reports through NCCL's profiler callback. Every build reports
// them, whatever its tracing back ends.
#include <deque>

#include "nccl/profiler_event.h"
#include "plugin/harness/log.h"
#include "plugin/harness/session.h"

namespace weft::test {
namespace {

struct Reported {
  void* parent;
  std::string peer;
  abi::ProfilerEvent start;
  std::optional<abi::ProfilerEvent> stop;
};
std::deque<Reported> reported;
// Imitates the struct that a profiler handle points to when NCCL 2.27 passes one to isend or irecv.
// NCCL leaves it blank, with both members null, unless its profiler follows the proxy's steps.
struct Step {
  void *event, *operation;
};
Step wanted{nullptr, &wanted}, unwanted{nullptr, &unwanted}, blank{};

Result profile(void** event, int action, void* parent, std::int64_t id, void* data) {
  EXPECT_EQ(id, 0x570001);
  EXPECT_EQ(gettid(), getpid()) << "NCCL's handles last only while it is calling";
  const auto& fields = *static_cast<const abi::ProfilerEvent*>(data);
  if (action == 0) {
    EXPECT_NE(parent, nullptr) << "NCCL dereferences the parent handle";
    EXPECT_NE(static_cast<Step*>(parent)->operation, nullptr) << "NCCL dereferences the operation";
    if (parent == &wanted) *event = &reported.emplace_back(Reported{parent, fields.peer, fields});
  } else {
    EXPECT_EQ(action, 3);
    EXPECT_NE(*event, nullptr);
    EXPECT_FALSE(std::exchange(static_cast<Reported*>(*event)->stop, fields)) << "stopped twice";
  }
  return Result::success;
}

// The plugin, initialised with a profiler callback through ABI version 10 or 12. Version 11 needs
// no case of its own, because it is given the callback in the same way as version 12.
class Profiled {
 public:
  explicit Profiled(int version) : session_(version), net_(raw_table<abi::NetV12>(12)) {
    if (version == 10) {
      const auto& old = raw_table<abi::NetV10>(10);
      net_.isend = old.isend;
      net_.irecv = old.irecv;
      EXPECT_OK(old.init(record_log, profile));
    } else {
      void* context = nullptr;
      EXPECT_OK(net_.init(&context, 0, nullptr, record_log, profile));
      EXPECT_OK(net_.finalize(context));
    }
  }

  Ends connect() { return session_.connect_to_self(); }

  Request* send(Connection& end, const ReceiveBuffer& from, void* parent) const {
    void* request = nullptr;
    EXPECT_OK(net_.isend(end.comm(), from.bytes.data(), from.bytes.size(), from.tag, from.memory,
                         parent, &request));
    return static_cast<Request*>(request);
  }
  Request* receive(Connection& end, const Region& into, std::array<void*, 3> parents) const {
    std::array<void*, 3> data{&into.bytes()[0], &into.bytes()[MiB], &into.bytes()[2 * MiB]},
        memories;
    memories.fill(into.all().memory);
    std::array sizes{MiB, MiB, MiB};
    std::array tags{0, 1, 2};
    void* request = nullptr;
    EXPECT_OK(net_.irecv(end.comm(), 3, data.data(), sizes.data(), tags.data(), memories.data(),
                         parents.data(), &request));
    return static_cast<Request*>(request);
  }

 private:
  Session session_;
  abi::NetV12 net_;
};

TEST(Profiler, HearsOfEachTransferThatItAsksFor) {
  for (const int version : {10, 12}) {
    run_alone({.network = {.rails = 2}}, [&](Rank&) {
      Profiled net(version);
      auto [sender, receiver] = net.connect();
      const Region from(sender, MiB), into(receiver, 3 * MiB);
      EXPECT_EQ(net.send(sender, from.all(), &wanted), nullptr);
      EXPECT_EQ(reported.size(), 0U) << "a refused send has not begun";

      std::array<void*, 3> parents{version == 10 ? &blank : nullptr, &unwanted, &wanted};
      Request* receive = net.receive(receiver, into, parents);
      for (int tag = 0; tag < 3; ++tag) {
        Request* send = nullptr;
        until("the grant has come", [&] {
          return send = net.send(sender, from.slice(0, 1000 + tag, tag), parents[tag]);
        });
        sender.wait(send);
      }
      ASSERT_EQ(reported.size(), 2U);
      EXPECT_FALSE(reported[0].stop);
      receiver.wait(receive);

      for (const Reported& one : reported) {
        EXPECT_EQ(one.start.sending, &one == &reported[1]);
        EXPECT_EQ(one.start.bytes, one.start.sending ? 1002 : MiB);
        EXPECT_EQ(one.start.tag, 2);
        EXPECT_EQ(one.start.rails, 2);
        EXPECT_EQ(one.start.connection, reported[0].start.connection);
        EXPECT_TRUE(one.peer.ends_with(":" + std::to_string(getpid()))) << one.peer;
        EXPECT_EQ(one.stop.value().bytes, 1002U);
        EXPECT_FALSE(one.stop->failed);
      }
    });
  }
}

TEST(Profiler, HearsOnceOfAFailure) {
  run_alone({}, [&](Rank&) {
    Profiled net(12);
    auto [sender, receiver] = net.connect();
    const Region into(receiver, 3 * MiB);
    Request* receive = net.receive(receiver, into, {&wanted, &wanted, &wanted});
    sender.close();
    for (int i = 0; i < 2; ++i) EXPECT_EQ(receiver.outcome(receive), Result::remote_error);
    expect_one_warning();
    ASSERT_EQ(reported.size(), 3U);
    for (const Reported& one : reported) EXPECT_TRUE(one.stop.value().failed);
  });
}

}  // namespace
}  // namespace weft::test
