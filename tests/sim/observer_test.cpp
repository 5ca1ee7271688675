// Tests what the engine tells and offers an inquiry: its view of its peers, and notes.
#include "sim/timed_workers.h"

namespace weft::sim {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

struct Recorder : engine::Observer {
  virtual ~Recorder() = default;
  void on_note(ProcessId from, std::span<const std::byte> bytes) override {
    notes.emplace_back(from, bytes.size());
  }
  bool has_verdict() const override { return explains; }

  std::vector<std::pair<ProcessId, std::size_t>> notes;
  bool explains = false;
};

struct Observed : Recorder, TimedWorkers {
  Observed()
      : TimedWorkers({.rails = 2,
                      .timeouts = {30s, 10s},
                      .backstop = true,
                      .can_retransmit = true,
                      .observer = this}) {
    connect();
  }
  static engine::PeerView view_from(Node& node) {
    return view_peers(node.engine.peers(), true).at(0);
  }
};

TEST_F(Observed, ANoteOfAnySizeReachesThePeersObserverWithItsSendersProcess) {
  const std::array<std::byte, wire::Note::kLargest> bytes{};
  for (const std::size_t size : {std::size_t{0}, std::size_t{1}, bytes.size()})
    send_note(a->engine.peers(), view_from(*a).worker, std::span(bytes).first(size));
  run_until_quiet();
  const ProcessId from = view_from(b).process.id;
  EXPECT_THAT(notes, testing::UnorderedElementsAre(std::pair(from, 0), std::pair(from, 1),
                                                   std::pair(from, bytes.size())));
}

TEST_F(Observed, TheViewShowsAStallASilentPeerAndAClosedOne) {
  transfer(1000);
  EXPECT_EQ(view_from(*a).sent_bytes[0] + view_from(*a).sent_bytes[1], 1000U);
  ASSERT_NE(receive(1000), nullptr);
  pass(6s);
  EXPECT_GE(view_from(b).stalled, 5s);
  EXPECT_EQ(view_from(*a).stalled, 0s);
  EXPECT_FALSE(view_from(b).silent || view_from(b).stalled_on_delivery || view_from(b).gone);
  pass(3s, {&b});
  EXPECT_TRUE(view_from(b).silent);
  a->engine.close(*sender);
  pass(1s);
  EXPECT_TRUE(view_from(b).gone);
}

TEST_F(Observed, TheEngineWarnsOfALatePeerOnlyIfTheObserverHasNoVerdict) {
  explains = true;
  engine::Request* in = receive(1000);
  pass(11s);
  EXPECT_THAT(warnings, IsEmpty());
  ASSERT_NE(send(1000), nullptr);
  run_until_quiet();
  ASSERT_TRUE(b.engine.test(*in));
  explains = false;
  ASSERT_NE(receive(1000), nullptr);
  pass(11s);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("has waited 10 s for node")));
}

}  // namespace
}  // namespace weft::sim
