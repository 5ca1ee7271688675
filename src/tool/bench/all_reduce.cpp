// The ring all-reduce of `weft bench`. Like NCCL's, it copies each chunk through a fixed set of
// registered send and receive buffers, called slots, and never registers its input or its result.
#include <algorithm>
#include <functional>
#include <vector>

#include "tool/bench/buffer.h"
#include "tool/bench/collective.h"
#include "tool/bench/pattern.h"
#include "tool/bench/queues.h"

namespace weft::bench {
namespace {

constexpr std::size_t kChunkFloats = kChunkBytes / sizeof(float);

// Returns a pseudo-random number, to which each rank adds its own rank to make its input at
// `index`. Sums of the inputs are whole and below 2^24, so floats add them exactly in any order.
std::uint32_t base_value(std::uint64_t seed, std::size_t index) {
  constexpr int kBits = 13;
  static_assert(kMaxRanks * ((1 << kBits) + kMaxRanks) < 1 << 24);
  return 1 + static_cast<std::uint32_t>(scramble(seed, index) >> (64 - kBits));
}

// What a rank does with one chunk at one hop of its trip around the ring.
struct Step {
  std::size_t first, count;
  // Whether the rank receives the chunk, adds its own input to it, copies it to its result, and
  // sends it on.
  bool receives, adds, keeps, forwards;
};

// Returns this rank's steps for an all-reduce of `count` floats. Each chunk makes ranks - 1 hops to
// be summed, and as many again to carry the sum to every rank. The floats are taken a batch at a
// time. In each batch every rank starts up to `most_lanes` chunks round the ring, so that up to
// that many chunks are in flight between any two neighbours.
std::vector<Step> plan_ring(std::size_t count, std::size_t rank, std::size_t ranks,
                            std::size_t most_lanes) {
  std::vector<Step> steps;
  const std::size_t last_hop = 2 * (ranks - 1);
  std::size_t start = 0;
  do {
    const std::size_t round = std::min(count - start, ranks * most_lanes * kChunkFloats);
    const std::size_t lanes = round == 0 ? 1 : (round - 1) / (ranks * kChunkFloats) + 1;
    const auto boundary = [&](std::size_t chunk) {
      return start + round * chunk / (ranks * lanes);
    };
    for (std::size_t hop = 0; hop <= last_hop; ++hop) {
      const std::size_t origin = (rank + 2 * ranks - hop) % ranks;
      for (std::size_t chunk = origin * lanes; chunk < (origin + 1) * lanes; ++chunk) {
        steps.push_back({.first = boundary(chunk),
                         .count = boundary(chunk + 1) - boundary(chunk),
                         .receives = hop > 0,
                         .adds = hop > 0 && hop < ranks,
                         .keeps = hop >= ranks - 1,
                         .forwards = hop < last_hop});
      }
    }
    start += round;
  } while (start < count);
  return steps;
}

class AllReduce final : public Collective {
 public:
  AllReduce(Job& job, const Net& net)
      : job_(job),
        rank_(job.bootstrap.rank()),
        ranks_(job.bootstrap.size()),
        depth_(job.options.depth),
        ring_(open_connections(job, net, {(rank_ + 1) % ranks_}, {(rank_ + ranks_ - 1) % ranks_})),
        input_(job.options.max_bytes),
        output_(job.options.max_bytes),
        send_slots_(depth_ * kChunkBytes, net.gpu()),
        receive_slots_(depth_ * kChunkBytes, net.gpu()),
        sends_(net, ring_.sending[0], send_slots_.bytes(), depth_),
        receives_(net, ring_.receiving[0], receive_slots_.bytes(), depth_) {}

  Shape resize(std::size_t bytes) override {
    const std::size_t count = bytes / sizeof(float);
    result_ = as_floats(output_.bytes()).first(count);
    steps_ = plan_ring(count, rank_, ranks_, std::max<std::size_t>(depth_ / 2, 1));
    send_bytes_.clear();
    receive_bytes_.clear();
    for (const Step& step : steps_) {
      if (step.forwards) send_bytes_.push_back(step.count * sizeof(float));
      if (step.receives) receive_bytes_.push_back(step.count * sizeof(float));
    }
    return {result_.size_bytes(), count, 2.0 * (ranks_ - 1) / ranks_};
  }

  void fill(bool in_place, std::uint64_t seed) override {
    seed_ = seed;
    std::ranges::fill(result_, 0.0F);
    source_ = in_place ? result_ : as_floats(input_.bytes()).first(result_.size());
    for (std::size_t i = 0; i < source_.size(); ++i) {
      source_[i] = static_cast<float>(base_value(seed, i) + rank_);
    }
  }

  void run() override {
    sends_.restart();
    receives_.restart();
    next_step_ = staged_ = consumed_ = 0;
    while (next_step_ < steps_.size() || sends_.completed() < send_bytes_.size()) {
      bool progressed = post_receives();
      progressed |= receives_.completed() < receives_.posted() &&
                    receives_.complete(receive_bytes_[receives_.completed()]);
      progressed |= take_step();
      progressed |=
          sends_.posted() < staged_ &&
          sends_.post(slot(send_slots_, sends_.posted()).first(send_bytes_[sends_.posted()]),
                      rank_);
      progressed |= sends_.complete();
      job_.backoff.after_pass(progressed);
    }
  }

  std::uint64_t count_wrong() const override {
    const int sum_of_ranks = ranks_ * (ranks_ - 1) / 2;
    std::uint64_t wrong = 0;
    for (std::size_t i = 0; i < result_.size(); ++i) {
      wrong += result_[i] != static_cast<float>(base_value(seed_, i) * ranks_ + sum_of_ranks);
    }
    return wrong;
  }

 private:
  std::span<std::byte> slot(const Buffer& slots, std::size_t message) const {
    return slots.bytes().subspan(message % depth_ * kChunkBytes, kChunkBytes);
  }

  bool post_receives() {
    const std::size_t before = receives_.posted();
    const std::size_t limit = std::min(receive_bytes_.size(), consumed_ + depth_);
    while (receives_.posted() < limit && receives_.post(slot(receive_slots_, receives_.posted()))) {
    }
    return receives_.posted() > before;
  }

  // Performs the next step, unless the step needs a chunk that has not arrived or a send slot that
  // is not free. Returns whether it performed the step.
  bool take_step() {
    if (next_step_ == steps_.size()) return false;
    const Step& step = steps_[next_step_];
    if (step.receives && consumed_ == receives_.completed()) return false;
    if (step.forwards && staged_ == sends_.completed() + depth_) return false;

    const std::span<float> own = source_.subspan(step.first, step.count);
    const std::span<float> kept = result_.subspan(step.first, step.count);
    const std::span<std::byte> incoming = slot(receive_slots_, consumed_).first(own.size_bytes());
    const std::span<std::byte> outgoing = slot(send_slots_, staged_).first(own.size_bytes());
    const std::span<float> from =
        step.receives ? as_floats(receive_slots_.download(incoming)) : own;
    const std::span<float> to = step.forwards ? as_floats(send_slots_.host_view(outgoing)) : kept;
    if (step.adds) {
      std::ranges::transform(from, own, to.begin(), std::plus{});
    } else {
      std::ranges::copy(from, to.begin());
    }
    if (step.keeps && step.forwards) std::ranges::copy(to, kept.begin());
    if (step.forwards) send_slots_.upload(outgoing);
    consumed_ += step.receives;
    staged_ += step.forwards;
    ++next_step_;
    return true;
  }

  Job& job_;
  int rank_, ranks_;
  std::size_t depth_;
  Connections ring_;
  Buffer input_, output_, send_slots_, receive_slots_;
  SendQueue sends_;
  ReceiveQueue receives_;

  std::vector<Step> steps_;
  std::vector<std::size_t> send_bytes_, receive_bytes_;
  std::span<float> source_, result_;
  std::uint64_t seed_ = 0;

  std::size_t next_step_ = 0;
  // The number of chunks written to send slots in the current run.
  std::size_t staged_ = 0;
  // The number of chunks read from receive slots in the current run.
  std::size_t consumed_ = 0;
};

}  // namespace

std::unique_ptr<Collective> make_all_reduce(Job& job, const Net& net) {
  return std::make_unique<AllReduce>(job, net);
}

}  // namespace weft::bench
