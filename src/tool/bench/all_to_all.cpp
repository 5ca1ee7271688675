// An all-to-all that sends directly between registered buffers, with transfers to every peer in
// flight at once.
#include <algorithm>
#include <deque>
#include <vector>

#include "tool/bench/buffer.h"
#include "tool/bench/collective.h"
#include "tool/bench/pattern.h"
#include "tool/bench/queues.h"

namespace weft::bench {
namespace {

std::vector<int> others_in_turn(const Bootstrap& bootstrap) {
  std::vector<int> others;
  for (int i = 1; i < bootstrap.size(); ++i)
    others.push_back((bootstrap.rank() + i) % bootstrap.size());
  return others;
}

void copy(const Buffer& from, const Buffer& to, std::size_t offset, std::size_t size) {
  const std::span<std::byte> target = to.bytes().subspan(offset, size);
  std::ranges::copy(from.download(from.bytes().subspan(offset, size)),
                    to.host_view(target).begin());
  to.upload(target);
}

class AllToAll final : public Collective {
 public:
  AllToAll(Job& job, const Net& net)
      : job_(job),
        rank_(job.bootstrap.rank()),
        ranks_(job.bootstrap.size()),
        mesh_(open_connections(job, net, others_in_turn(job.bootstrap),
                               others_in_turn(job.bootstrap))),
        input_(job.options.max_bytes, net.gpu()),
        output_(job.options.max_bytes, net.gpu()) {
    for (std::size_t i = 0; i < mesh_.sending.size(); ++i) {
      sends_.emplace_back(net, mesh_.sending[i], input_.bytes(), job.options.depth);
      receives_.emplace_back(net, mesh_.receiving[i], output_.bytes(), job.options.depth);
    }
  }

  Shape resize(std::size_t bytes) override {
    const std::size_t count = bytes / sizeof(float) / ranks_;
    share_bytes_ = count * sizeof(float);
    chunks_ = count == 0 ? 1 : (share_bytes_ - 1) / kChunkBytes + 1;
    return {share_bytes_ * ranks_, count, (ranks_ - 1.0) / ranks_};
  }

  void fill(bool in_place, std::uint64_t seed) override {
    in_place_ = in_place;
    seed_ = seed;
    const Buffer& source = in_place ? output_ : input_;
    std::ranges::fill(as_floats(output_.host_view(all_shares(output_))), 0.0F);
    for (int peer = 0; peer < ranks_; ++peer) {
      const std::span<float> values = as_floats(source.host_view(share(source, peer)));
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = value(rank_, peer, i);
    }
    output_.upload(all_shares(output_));
    if (!in_place) input_.upload(all_shares(input_));
  }

  void run() override {
    if (in_place_) {
      // In place, the data for a peer and the data from that peer occupy the same part of
      // `output_`. The sends therefore read a copy in `input_`, which no receive can overwrite.
      copy(output_, input_, 0, share_bytes_ * ranks_);
    } else {
      copy(input_, output_, share_bytes_ * rank_, share_bytes_);
    }
    for (SendQueue& queue : sends_) queue.restart();
    for (ReceiveQueue& queue : receives_) queue.restart();
    for (bool finished = false; !finished;) {
      bool progressed = false;
      finished = true;
      for (std::size_t i = 0; i < sends_.size(); ++i) {
        progressed |= advance(mesh_.sending[i].peer, sends_[i], receives_[i]);
        finished &= sends_[i].completed() == chunks_ && receives_[i].completed() == chunks_;
      }
      job_.backoff.after_pass(progressed);
    }
  }

  std::uint64_t count_wrong() const override {
    std::uint64_t wrong = 0;
    for (int peer = 0; peer < ranks_; ++peer) {
      const std::span<float> values = as_floats(output_.download(share(output_, peer)));
      for (std::size_t i = 0; i < values.size(); ++i) wrong += values[i] != value(peer, rank_, i);
    }
    return wrong;
  }

 private:
  // Returns the value that `sender` sends to `receiver` at `index`. It is never zero, because
  // fill() zeroes the output, and a value that never arrives must count as wrong.
  float value(int sender, int receiver, std::size_t index) const {
    const std::uint64_t route = scramble(seed_, sender * ranks_ + receiver);
    return static_cast<float>(1 + (scramble(route, index) >> 40));
  }

  std::span<std::byte> all_shares(const Buffer& buffer) const {
    return buffer.bytes().first(share_bytes_ * ranks_);
  }

  std::span<std::byte> share(const Buffer& buffer, int peer) const {
    return buffer.bytes().subspan(peer * share_bytes_, share_bytes_);
  }

  std::span<std::byte> chunk(const Buffer& buffer, int peer, std::size_t index) const {
    const std::span<std::byte> rest = share(buffer, peer).subspan(index * kChunkBytes);
    return rest.first(std::min(rest.size(), kChunkBytes));
  }

  bool advance(int peer, SendQueue& sends, ReceiveQueue& receives) {
    bool progressed =
        receives.posted() < chunks_ && receives.post(chunk(output_, peer, receives.posted()));
    progressed |=
        sends.posted() < chunks_ && sends.post(chunk(input_, peer, sends.posted()), rank_);
    progressed |= receives.completed() < chunks_ &&
                  receives.complete(chunk(output_, peer, receives.completed()).size());
    progressed |= sends.complete();
    return progressed;
  }

  Job& job_;
  int rank_, ranks_;
  Connections mesh_;
  Buffer input_, output_;
  std::deque<SendQueue> sends_;
  std::deque<ReceiveQueue> receives_;

  std::size_t share_bytes_ = 0;
  std::size_t chunks_ = 0;
  bool in_place_ = false;
  std::uint64_t seed_ = 0;
};

}  // namespace

std::unique_ptr<Collective> make_all_to_all(Job& job, const Net& net) {
  return std::make_unique<AllToAll>(job, net);
}

}  // namespace weft::bench
