// A test fixture with a sending worker `a` and a receiving worker `b`, for tests of one situation
// at a time.
#pragma once

#include <gmock/gmock.h>

#include "sim/node.h"

namespace weft::sim {

using namespace std::chrono_literals;
using testing::HasSubstr;

class TwoWorkers : public testing::Test {
 protected:
  static constexpr auto kConnectTimeout = 5s;

  explicit TwoWorkers(const NodeConfig& first = {.rails = 2, .connect_timeout = kConnectTimeout},
                      const NodeConfig& second = {.rails = 2}, const Conditions& conditions = {})
      : network(random, conditions), a(std::in_place, network, first), b(network, second) {}

  // Runs the network and both workers long enough for everything in flight to finish. The clock
  // jumps by `pause` part of the way through.
  void run_until_quiet(Duration pause = {}) {
    for (int step = 0; step < 300; ++step) {
      if (step == 100) network.skip(pause);
      network.step();
      if (a) a->engine.progress();
      b.engine.progress();
    }
  }

  engine::Sender& start_connect(bool tentative = false) {
    listener = &b.engine.listen();
    return a->engine.connect(b.engine.handle(*listener), {}, tentative);
  }

  void connect() {
    sender = &start_connect();
    run_until_quiet();
    receiver = b.engine.accept(*listener);
    ASSERT_TRUE(receiver && a->engine.connected(*sender));
  }

  static engine::Buffer part(const Region& region, std::size_t size) {
    return {region.memory.bytes.first(size), 0, &region.memory};
  }
  engine::Request* receive(std::size_t size) {
    const engine::Buffer buffer = part(destination, size);
    network.expect_writes(buffer.bytes);
    return b.receive(*receiver, {&buffer, 1});
  }
  engine::Request* send(std::size_t size) { return a->send(*sender, part(source, size)); }

  void transfer(std::size_t size) {
    engine::Request* in = receive(size);
    run_until_quiet();
    engine::Request* out = send(size);
    run_until_quiet();
    ASSERT_TRUE(in && out && b.engine.test(*in) && a->engine.test(*out));
    EXPECT_EQ(in->sizes[0], size);
    b.engine.release(*in);
    a->engine.release(*out);
  }

  // Moves two small messages, so that the sender gets eager credit. The receiver lends credit after
  // the first, and the grant for the second carries that credit to the sender.
  void obtain_credit() {
    transfer(8);
    transfer(8);
  }

  // Makes `b` raise a fence, as a query from a sender that could not cancel its writes does.
  void ask_for_fence() {
    inject_frame(b, wire::ArrivalQuery{.wants_fence = 1,
                                       .connection = receiver->id,
                                       .nonce = receiver->short_nonce(),
                                       .posted_in = sender->peer.ingress_epoch});
  }

  void inject_frame(Node& node, const auto& frame) {
    network.inject(node.transport.id(0, engine::Role::control), wire::PacketImmediate{}.pack(),
                   wire::encode(frame));
    run_until_quiet();
  }

  static std::string cause(const engine::Connection& connection) {
    return connection.failure() ? connection.failure()->describe_cause() : "none";
  }

  Random random{1};
  Network network;
  Region source{network, 4096};
  Region destination{network, 4096};
  std::optional<Node> a;
  Node b;
  engine::Listener* listener = nullptr;
  engine::Sender* sender = nullptr;
  engine::Receiver* receiver = nullptr;
};

}  // namespace weft::sim
