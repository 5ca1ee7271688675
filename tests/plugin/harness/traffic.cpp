// Generates plans of messages, and posts and checks them in random bursts and orders.
#include "plugin/harness/traffic.h"

#include <algorithm>
#include <climits>

namespace weft::test {
namespace {

// The least number of bytes between two messages in a stream's buffer. A random amount, up to as
// much again, is added to vary the messages' alignment.
constexpr std::size_t kGap = 128;

std::size_t arena_size(const Plan& plan) {
  std::size_t size = kGap;
  for (const Group& group : plan.groups) {
    for (const Message& message : group) size += message.size + message.spare + 2 * kGap;
  }
  return size;
}

std::size_t random_size(std::mt19937_64& random) {
  constexpr std::size_t limits[] = {1, 16, 256, 256, 8 * KiB, 8 * KiB, 16 * KiB, 64 * KiB};
  return random() % (random() % 32 == 0 ? MiB : limits[random() % std::size(limits)]);
}

}  // namespace

std::uint64_t Plan::bytes() const {
  std::uint64_t total = 0;
  for (const Group& group : groups) {
    for (const Message& message : group) total += message.size;
  }
  return total;
}

std::uint64_t Plan::messages() const {
  std::uint64_t total = 0;
  for (const Group& group : groups) total += group.size();
  return total;
}

Plan plan_of(const std::vector<std::size_t>& sizes) {
  Plan plan;
  for (const std::size_t size : sizes) plan.groups.push_back({{.size = size}});
  return plan;
}

Plan boundary_plan() {
  Plan plan;
  for (const std::size_t edge : std::initializer_list<std::size_t>{
           1, 8, 128, 256, KiB, 4 * KiB, 8064, 8 * KiB, 64 * KiB, 128 * KiB, 256 * KiB, 2 * MiB}) {
    for (const std::size_t size : {edge - 1, edge, edge + 1}) {
      plan.groups.push_back({{.size = size}});
      plan.groups.push_back({{.size = size, .spare = 1000}});
    }
  }
  return plan;
}

Plan random_plan(std::uint64_t seed, int groups) {
  std::mt19937_64 random(seed);
  // Some of these tags are equal in their low 16 bits, or in all but the sign, so that a truncated
  // tag would match the wrong buffer.
  constexpr int tags[] = {0, 1, 0x10000, 0x10001, 2, INT_MAX, -1, INT_MIN};
  const std::size_t tag_count = 1 + random() % std::size(tags);
  const std::size_t longest = 1 + random() % loader::kMaxGroup;
  Plan plan{
      .seed = seed, .depth = std::size_t{1} << random() % 6, .register_each = random() % 2 == 0};
  for (int i = 0; i < groups; ++i) {
    for (Message& message : plan.groups.emplace_back(1 + random() % longest)) {
      message = {random_size(random), random() % 2 * (random() % (16 * KiB)),
                 tags[random() % tag_count]};
    }
  }
  return plan;
}

Stream::Stream(Connection& connection, const Plan& plan)
    : connection_(connection),
      seed_(plan.seed),
      depth_(connection.sends() ? abi::kMaxRequests * loader::kMaxGroup : plan.depth),
      random_(2 * plan.seed + connection.sends()),
      arena_(arena_size(plan)),
      whole_(plan.register_each ? nullptr : connection.reg(arena_.bytes())) {
  std::size_t offset = 0;
  std::uint64_t payload = plan.seed << 16;
  for (const Group& group : plan.groups) {
    std::vector<Slot> slots;
    for (const Message& message : group) {
      offset += kGap + random_() % kGap;
      const std::size_t length = message.size + (connection.sends() ? 0 : message.spare);
      slots.push_back(
          {{arena_.bytes().subspan(offset, length), message.tag, whole_}, message.size, ++payload});
      offset += length;
    }
    if (connection.sends()) {
      queue_sends(std::move(slots));
    } else {
      waiting_.push_back({std::move(slots)});
    }
  }
}

// Stream::finish fills each finished message with kBlank, so any other byte in the buffer shows a
// stray or late write.
Stream::~Stream() {
  if (whole_ != nullptr) connection_.dereg(whole_);
  SCOPED_TRACE("after the stream with seed " + std::to_string(seed_));
  expect_all(arena_.bytes(), kBlank);
}

// Queues a group's sends in a random order of tags. Sends that share a tag keep their order.
void Stream::queue_sends(std::vector<Slot> group) {
  while (!group.empty()) {
    const int tag = group[random_() % group.size()].buffer.tag;
    const auto slot = std::ranges::find(group, tag, [](const Slot& s) { return s.buffer.tag; });
    write_payload(slot->buffer.bytes, slot->payload);
    waiting_.push_back({{*slot}});
    group.erase(slot);
  }
}

bool Stream::post(Operation& operation) {
  std::vector<ReceiveBuffer> buffers;
  for (Slot& slot : operation.slots) {
    if (slot.buffer.memory == nullptr && !slot.buffer.bytes.empty()) {
      slot.buffer.memory = connection_.reg(slot.buffer.bytes);
    }
    buffers.push_back(slot.buffer);
  }
  operation.request =
      connection_.sends() ? connection_.try_send(buffers[0]) : connection_.try_receive(buffers);
  return operation.request != nullptr;
}

bool Stream::finish(const Operation& operation) {
  Sizes sizes;
  if (!connection_.done(operation.request, &sizes)) return false;
  EXPECT_EQ(sizes[operation.slots.size()], kUnwritten) << "test wrote too many sizes";
  for (std::size_t i = 0; i < operation.slots.size(); ++i) {
    const Slot& slot = operation.slots[i];
    EXPECT_EQ(sizes[i], static_cast<int>(slot.size)) << "message " << (slot.payload & 0xffff);
    expect_payload(slot.buffer.bytes, slot.size, slot.payload);
    fill(slot.buffer.bytes, kBlank);  // A finished request's buffer belongs to the caller again.
    if (slot.buffer.memory != whole_) connection_.dereg(slot.buffer.memory);
  }
  return true;
}

bool Stream::step() {
  SCOPED_TRACE("in the stream with seed " + std::to_string(seed_));
  // Bursts of random length let either end run ahead of the other.
  for (auto burst = random_() % 16; burst > 0; --burst) {
    if (waiting_.empty() || open_.size() == depth_ || !post(waiting_.front())) break;
    open_.push_back(std::move(waiting_.front()));
    waiting_.pop_front();
  }
  if (!open_.empty()) {
    const auto chosen = open_.begin() + static_cast<std::ptrdiff_t>(random_() % open_.size());
    if (finish(*chosen)) open_.erase(chosen);
  }
  return waiting_.empty() && open_.empty();
}

void run_streams(const std::vector<Stream*>& streams) {
  until("every stream has ended", [&] {
    bool ended = true;
    for (Stream* stream : streams) ended &= stream->step();
    return ended;
  });
}

void stream(Connection& connection, const Plan& plan) {
  SCOPED_TRACE("seed " + std::to_string(plan.seed));
  Stream only(connection, plan);
  run_streams({&only});
}

void stream(Connection& sender, Connection& receiver, const Plan& plan) {
  SCOPED_TRACE("seed " + std::to_string(plan.seed));
  Stream out(sender, plan), in(receiver, plan);
  run_streams({&out, &in});
}

}  // namespace weft::test
