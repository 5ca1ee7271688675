// Usage: lockstep PLUGIN receive-first|send-first|idle|connect BYTES WIDTH COUNT
// Runs the workload whose CPU instructions scripts/instructions counts, through the net plugin at
// the path PLUGIN. One thread drives both ends of each connection, so that the count includes
// almost no polls that find nothing, except in the mode `idle`. The modes are:
//   receive-first  moves COUNT messages of BYTES, WIDTH at a time, posting receives before sends
//   send-first     does the same, but tries the sends before it posts their receives
//   idle           tests an unfinished receive on each of WIDTH connections, COUNT times over
//   connect        opens COUNT connections, and registers room for WIDTH messages at each end
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "tool/bench/logger.h"
#include "tool/loader/plugin.h"

namespace {

using namespace weft::loader;

void require(weft::abi::Result result) {
  if (result != weft::abi::Result::success) throw std::runtime_error(name_of(result));
}

class Pair {
 public:
  Pair(Plugin& net, Context* context, std::size_t size, std::size_t depth)
      : net_(net), size_(size), depth_(depth), bytes_(2 * size * depth) {
    Handle handle{};
    Listener* listener = nullptr;
    require(net_.listen(context, 0, handle, listener));
    while (!sender_ || !receiver_) {
      if (!sender_) require(net_.connect(context, 0, handle, sender_));
      if (!receiver_) require(net_.accept(listener, receiver_));
    }
    require(net_.close_listen(listener));
    require(net_.reg_mr(sender_, bytes_, weft::abi::kPtrHost, source_));
    require(net_.reg_mr(receiver_, bytes_, weft::abi::kPtrHost, target_));
    requests_.reserve(2 * depth);
  }

  // Posts a send or a receive on `slot`, and returns false if the plugin will not take it yet.
  bool try_post(bool send, std::size_t slot) {
    const ReceiveBuffer buffer{std::span(bytes_).subspan((2 * slot + send) * size_, size_), 0,
                               target_};
    Request* request = nullptr;
    require(send ? net_.isend(sender_, buffer.bytes, 0, source_, request)
                 : net_.irecv(receiver_, {&buffer, 1}, request));
    if (request) requests_.push_back(request);
    return request != nullptr;
  }

  bool done(std::size_t index) {
    int finished = 0;
    std::array<int, kMaxGroup> sizes;
    require(net_.test(requests_[index], finished, sizes.data()));
    return finished != 0;
  }

  void move(std::size_t messages, bool send_first) {
    for (std::size_t moved = 0; moved < messages; moved += depth_) {
      std::size_t sent = 0;
      while (send_first && sent < depth_ && try_post(true, sent)) ++sent;
      for (std::size_t received = 0; received < depth_;) received += try_post(false, received);
      while (sent < depth_) sent += try_post(true, sent);
      for (std::size_t finished = 0; finished < 2 * depth_;) finished += done(finished);
      requests_.clear();
    }
  }

 private:
  Plugin& net_;
  const std::size_t size_, depth_;
  std::vector<std::byte> bytes_;
  std::vector<Request*> requests_;
  Comm *sender_ = nullptr, *receiver_ = nullptr;
  Memory *source_ = nullptr, *target_ = nullptr;
};

void pass_over(std::vector<Pair>& waiting, std::size_t passes) {
  for (std::size_t pass = 0; pass < passes; ++pass) {
    for (Pair& pair : waiting) {
      if (pair.done(0)) throw std::runtime_error("a receive finished with nothing sent");
    }
  }
}

}  // namespace

// scripts/instructions tells Callgrind to count instructions only within this function, which
// Callgrind finds by name. That is why the function has C linkage and is never inlined.
extern "C" [[gnu::noinline]] void counted(const std::function<void(std::size_t)>& work,
                                          std::size_t count) {
  work(count);
  // The empty asm stops the compiler from turning the call of `work` into a tail jump. Callgrind
  // could take such a jump for the end of this function, and stop counting.
  asm volatile("" ::: "memory");
}

int main(int argc, char** argv) try {
  if (argc != 6) return 2;
  const std::string_view traffic = argv[2];
  const std::size_t size = std::stoul(argv[3]), width = std::stoul(argv[4]);
  const auto net = Plugin::load(argv[1]);
  Context* context = nullptr;
  require(net->init(context, weft::bench::logger_for(0)));

  std::vector<Pair> pairs;
  std::function<void(std::size_t)> work;
  if (traffic == "idle") {
    while (pairs.size() < width) {
      Pair& pair = pairs.emplace_back(*net, context, size, 1);
      while (!pair.try_post(false, 0)) continue;
    }
    work = [&](std::size_t passes) { pass_over(pairs, passes); };
  } else if (traffic == "connect") {
    work = [&](std::size_t connections) {
      while (connections-- > 0) pairs.emplace_back(*net, context, size, width);
    };
  } else {
    pairs.emplace_back(*net, context, size, width);
    work = [&](std::size_t messages) { pairs[0].move(messages, traffic == "send-first"); };
  }
  work(64);
  counted(work, std::stoul(argv[5]));
  // exit() skips the destructors of main's locals, because the plugin still has requests open and
  // must stay loaded.
  std::exit(0);
} catch (const std::exception& error) {
  std::fprintf(stderr, "lockstep: %s\n", error.what());
  return 1;
}
