// Counts what a message or an idle pass costs, at both ends together. The ends take turns, and time
// passes between turns, so the only poll that finds nothing is the one that NCCL makes after irecv.
#include <algorithm>
#include <optional>

#include "model/requests.h"
#include "model/scenarios.h"
#include "model/threads.h"

namespace model {
namespace {

// Counts from its construction on. The plugin's own threads are included.
class Tally {
 public:
  Figures for_each_of(std::size_t count) const {
    const auto each = [&](std::size_t now, std::size_t before) {
      return static_cast<double>(now - before) / static_cast<double>(count);
    };
    const Counts& now = clock::total;
    const double own = each(now.own, counts_.own);
    const double libfabric = each(now.libfabric, counts_.libfabric);
    return {{"own", own},
            {"libfabric", libfabric},
            {"all", own + libfabric + each(now.libraries, counts_.libraries)},
            {"locked", each(now.locked, counts_.locked)},
            {"doorbells", each(now.doorbells, counts_.doorbells)},
            {"operations", each(network.operations, operations_)},
            {"completions", each(network.completions, completions_)}};
  }

 private:
  Counts counts_ = clock::total;
  std::size_t operations_ = network.operations, completions_ = network.completions;
};

// Moves batches of messages over one connection. Its turns go round three stages: it posts
// receives, posts their sends, and finishes both. A request that is refused waits for the next time
// round.
class Lockstep {
 public:
  static constexpr std::size_t kStages = 3;

  Lockstep(Net& net, Connection& connection, Protocol protocol, std::size_t batch_size)
      : net_(net), connection_(connection), protocol_(protocol), batch_size_(batch_size) {}

  // Returns how many messages the turn finished.
  std::size_t take_turn() {
    if (!batch_ || batch_->done == batch_size_) {
      batch_.emplace(net_, connection_, protocol_, batch_size_);
    }
    const std::size_t stage = turns_++ % kStages, done = batch_->done;
    if (stage == 0) batch_->post_receives();
    if (stage == 1) batch_->post_sends();
    if (stage == 2) batch_->finish();
    return batch_->done - done;
  }

 private:
  struct Batch {
    Batch(Net& net, Connection& connection, Protocol protocol, std::size_t size)
        : transfer(connection, protocol, size),
          sends(net, std::array{&transfer}),
          receives(net, std::array{&transfer}) {}

    void post_receives() {
      const std::size_t before = posted;
      while (posted < transfer.messages && receives.receive(posted)) ++posted;
      if (posted > before && receives.test_receive(received)) consume();
    }

    void post_sends() {
      for (; sent < posted; ++sent) {
        transfer.source(sent).write_message(transfer.first_serial + sent);
        if (!sends.send(sent)) return;
      }
    }

    void finish() {
      while (received < sent && receives.test_receive(received)) consume();
      while (done < received && sends.test_send(done)) ++done;
    }

    void consume() {
      transfer.target(received).read_message(transfer.first_serial + received, clock::now);
      receives.report_consumed(received++);
    }

    Transfer transfer;
    Requests sends, receives;
    std::size_t posted = 0, sent = 0, received = 0, done = 0;  // Counts of messages.
  };

  Net& net_;
  Connection& connection_;
  Protocol protocol_;
  std::size_t batch_size_, turns_ = 0;
  std::optional<Batch> batch_;
};

// Gives every stream a turn, again and again, until at least that many messages have finished.
// Returns how many have. The network catches up after every ten turns, so a plugin has no more
// completions to read at once with 10,000 connections than it has with 10.
std::size_t move_messages(std::deque<Lockstep>& streams, const Scenario& scenario,
                          std::size_t least) {
  const std::size_t turns_at_once = std::min<std::size_t>(streams.size(), 10);
  const auto bytes = static_cast<double>(turns_at_once * scenario.batch * scenario.bytes);
  const Nanoseconds round_trip =
      4 * (parameters.hop + parameters.jitter) + bytes / parameters.bandwidth;
  std::size_t finished = 0, turns = 0;
  for (int fruitless_passes = 0; finished < least; ++fruitless_passes) {
    if (fruitless_passes == 1000) fail("the messages do not finish");
    for (Lockstep& stream : streams) {
      if (const std::size_t count = stream.take_turn()) {
        finished += count;
        fruitless_passes = 0;
      }
      if (++turns % turns_at_once == 0) threads::pass_time(round_trip);
    }
  }
  return finished;
}

Figures count_messages(std::deque<Lockstep>& streams, const Scenario& scenario) {
  const std::size_t least = std::max<std::size_t>(256, streams.size()) * scenario.batch;
  move_messages(streams, scenario, least / 2);
  const Tally tally;
  return tally.for_each_of(move_messages(streams, scenario, least));
}

// Opens connections for sends and receives from rank 0 to rank 1. Each has only the slots that a
// batch needs, because thousands of NCCL's own buffers would not fit in memory.
std::vector<Connection*> open_many(Net& net, Connections& connections, const Scenario& scenario) {
  const std::size_t slots = scenario.connections * scenario.batch;
  Buffer& source = connections.shared_buffer(slots, scenario.bytes);
  Buffer& target = connections.shared_buffer(slots, scenario.bytes);
  std::vector<Connection*> opened(scenario.connections);
  for (std::size_t i = 0; i < opened.size(); ++i) {
    opened[i] = &connections.open_shared(net.connect(0, 1), 0, source, target, i * scenario.batch);
  }
  return opened;
}

}  // namespace

Figures count_one_connection(Net& net, const Scenario& scenario) {
  Connections connections(net, scenario.bytes);
  std::deque<Lockstep> streams;
  streams.emplace_back(net, connections.open_private(0, 1, 1), scenario.protocols.front(),
                       scenario.batch);
  return count_messages(streams, scenario);
}

Figures count_many_connections(Net& net, const Scenario& scenario) {
  Connections connections(net, scenario.bytes);
  std::deque<Lockstep> streams;
  for (Connection* connection : open_many(net, connections, scenario)) {
    Lockstep& stream = streams.emplace_back(net, *connection, kSimple, scenario.batch);
    // The streams start in different stages, so that both ends are always at work.
    for (std::size_t stage = 0; stage < streams.size() % Lockstep::kStages; ++stage) {
      stream.take_turn();
      threads::pass_time(2 * parameters.hop);
    }
  }
  return count_messages(streams, scenario);
}

// Each connection has one receive open, for which nothing is sent.
Figures count_idle_pass(Net& net, const Scenario& scenario) {
  Connections connections(net, scenario.bytes);
  std::deque<Transfer> transfers;
  std::vector<Requests> receives;
  for (Connection* connection : open_many(net, connections, scenario)) {
    receives.emplace_back(net, std::array{&transfers.emplace_back(*connection, kSimple, 1)});
    if (!receives.back().receive(0)) fail("the plugin refused a connection's first receive");
  }
  const auto make_passes = [&](std::size_t passes) {
    for (std::size_t pass = 0; pass < passes; ++pass) {
      for (Requests& receive : receives) {
        if (receive.test_receive(0)) fail("a receive finished although nothing was sent");
      }
      threads::pass_time(20 * kMicrosecond);
    }
    return passes;
  };
  make_passes(32);
  const Tally tally;
  return tally.for_each_of(make_passes(256));
}

}  // namespace model
