// Makes NCCL's calls for the messages of its three protocols, and checks their slots.
#include "plugin/harness/rings.h"

#include <algorithm>
#include <deque>
#include <random>

#include "plugin/harness/faults.h"

namespace weft::test {

Job with_rings(Environment environment) {
  return {.network = {Wiring::veth, 2},
          .environment = std::move(environment),
          .version = kNetOfCheckedReleases,
          .machine = {"--profile=p5", "--timeout-ms=1000000"}};
}

std::vector<RingMessage> random_ring_messages(std::uint64_t seed, std::size_t count) {
  constexpr std::array<std::size_t, 8> kSizes{
      0, 16, 128, 4 * KiB, 16 * KiB, 16 * KiB + 16, 40 * KiB, 64 * KiB};
  std::mt19937_64 random(seed);
  std::vector<RingMessage> messages(count);
  Ring ring = Ring::ll;
  for (RingMessage& message : messages) {
    if (random() % 6 == 0) ring = static_cast<Ring>(random() % 3);
    message = {ring, kSizes.at(random() % kSizes.size())};
  }
  return messages;
}

// As in NCCL, the size of an LL128 slot is no power of two.
Rings::Rings(Connection& connection, std::size_t ll_slot)
    : connection_(connection),
      table_(raw_table<abi::NetV11>(kNetOfCheckedReleases)),
      regions_{Region(connection, kSlots * ll_slot), Region(connection, kSlots * 75 * KiB),
               Region(connection, kSlots * 64 * KiB)} {}

// NCCL starts a Simple operation at a multiple of four steps, so some slots are skipped.
std::uint64_t Rings::number_for(const RingMessage& message) const {
  return message.ring == Ring::simple && latest_ != Ring::simple ? (steps_ + 3) / 4 * 4 : steps_;
}

Rings::Step Rings::next(const RingMessage& message) {
  const std::uint64_t number = number_for(message);
  steps_ = number + 1;
  latest_ = message.ring;
  const Region& ring = region(message.ring);
  const std::size_t slot = ring.bytes().size() / kSlots;
  const ReceiveBuffer buffer =
      ring.slice(number % kSlots * slot, connection_.sends() ? message.size : slot);
  if (connection_.sends()) write_payload(buffer.bytes, number);
  return {message, number, buffer};
}

Result Rings::try_post(Step& step) {
  const auto& [bytes, tag, memory] = step.buffer;
  Plugin& plugin = connection_.plugin();
  if (connection_.sends())
    return plugin.isend(connection_.comm(), bytes, tag, memory, step.request);
  if (step.message.ring != Ring::simple) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): NCCL marks the receive with this value.
    step.request = reinterpret_cast<Request*>(abi::kOptionalRecvCompletion);
  }
  return plugin.irecv(connection_.comm(), {&step.buffer, 1}, step.request);
}

Rings::Step Rings::post(const RingMessage& message, Where where) {
  Step step = next(message);
  const auto accepted = [&] {
    EXPECT_OK(try_post(step)) << "at step " << step.number;
    return step.request != nullptr;
  };
  until("the plugin gives a request", accepted, where);
  return step;
}

Result Rings::outcome(Step& step, Where where) {
  Result result{};
  const auto accepted = [&] {
    return step.request != nullptr || (result = try_post(step)) != Result::success;
  };
  until("the plugin gives a request or an error", accepted, where);
  return result == Result::success ? connection_.outcome(step.request, where) : result;
}

void Rings::finish(Step step, Where where) {
  const auto accepted = [&] {
    if (step.request != nullptr) return true;
    EXPECT_OK(try_post(step)) << "at step " << step.number;
    return false;
  };
  until("the plugin gives a request", accepted, where);
  EXPECT_EQ(connection_.wait(step.request, where), static_cast<int>(step.message.size));
  if (!connection_.sends()) consume(step, where);
}

void Rings::consume(const Step& step, Where where) {
  expect_payload(step.buffer.bytes, step.message.size, step.number, where);
  fill(step.buffer.bytes.first(step.message.size), kBlank);
  EXPECT_OK(call_irecv_consumed());
}

// NCCL passes a request that the plugin has already released.
Result Rings::call_irecv_consumed() {
  return table_.irecvConsumed(connection_.comm(), 1, stale<Request>());
}

void Rings::stream(const std::vector<RingMessage>& messages, std::size_t depth,
                   const std::function<void()>& midway) {
  std::deque<Step> open;
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (midway && i == messages.size() / 2) midway();
    const std::uint64_t number = number_for(messages[i]);
    while (open.size() >= depth || (!open.empty() && open.front().number + kSlots <= number)) {
      finish(open.front());
      open.pop_front();
    }
    open.push_back(post(messages[i]));
  }
  for (const Step& step : open) finish(step);
}

void Rings::warm_up(const Channel& peer) {
  for (const Ring ring : {Ring::ll, Ring::ll128})
    stream(std::vector<RingMessage>(kSlots, {ring, kNotEager}), 1);
  peer.meet();
}

void Rings::expect_early_arrival(const Channel& peer, Ring ring, Where where) {
  const Step step = next({ring, kNotEager});
  if (!connection_.sends()) await_payload(step, where);
  finish(step, where);
  peer.meet(where);
}

void Rings::free() {
  for (Region& ring : regions_) ring.dereg();
  for (Region& ring : regions_) ring.remap();
}

void Rings::expect_untouched(Where where) {
  for (const Region& ring : regions_) expect_all(ring.bytes(), kPoison, where);
}

void run_with_rings(const Job& job,
                    const std::function<void(Rank&, Session&, Connection&, Rings&)>& both) {
  const bool has_faults = job.environment.contains("WEFT_RAIL_TIMEOUT");
  (has_faults ? run_with_faults : run_pair)(job, [&](Rank& rank) {
    Session session(job.version);
    SKIP_WITHOUT_FAILOVER();
    Connection connection = session.open(rank);
    Rings rings(connection);
    rings.warm_up(rank.peer);
    both(rank, session, connection, rings);
  });
}

void await_payload(const Rings::Step& step, Where where) {
  std::vector<std::byte> payload(step.message.size);
  write_payload(payload, step.number);
  until(
      "the message is in its slot",
      [&] { return std::ranges::equal(payload, step.buffer.bytes.first(payload.size())); }, where);
}

}  // namespace weft::test
