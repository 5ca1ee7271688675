// `weft bench put`: puts with signals through a plugin's RMA or GIN table, made as NCCL's proxy
// makes them.
#include <atomic>
#include <utility>
#include <vector>

#include "tool/bench/logger.h"
#include "tool/bench/net.h"
#include "tool/bench/pair.h"
#include "tool/loader/one_sided.h"

namespace weft::bench {
namespace {

// The size of the window that holds the 8-byte signal word. It is one whole GPU page, because a
// plugin may reach a signal in GPU memory through GDRCopy, which maps only whole pages of 64 KiB.
constexpr std::size_t kSignalBytes = 64 << 10;

class PutPair final : public Pair {
 public:
  explicit PutPair(Job& job)
      : job_(job),
        net_(job),
        buffers_(job, net_.gpu()),
        signals_(kSignalBytes, net_.gpu()),
        rma_(loader::OneSided::load(job.options.plugin, job.options.abi)),
        requests_(job.options.depth) {
    signals_.upload(signals_.bytes());
    require("RMA init", rma_->init(logger_for(job.bootstrap.rank())));
    job.watchdog.expect("the group to connect");
    loader::Handle handle{};
    require("RMA listen", rma_->listen(job.options.device, handle));
    std::vector<loader::Handle> handles = job.bootstrap.gather(handle);
    require("RMA connect", rma_->connect(handles, job.bootstrap.rank()));
    require("createContext", rma_->create_context());
    data_ = window_of(buffers_.sends ? buffers_.outgoing : buffers_.incoming, 0);
    signal_.word.window = window_of(signals_, abi::kMemoryForceStrongOrder);
  }

  ~PutPair() override {
    print_if_failed("deregMrSym", rma_->deregister_window(data_));
    print_if_failed("deregMrSym", rma_->deregister_window(signal_.word.window));
    print_if_failed("destroyContext", rma_->destroy_context());
    print_if_failed("closeColl", rma_->close());
    print_if_failed("RMA finalize", rma_->finalize());
  }

  TransportInfo transport() const override {
    return {rma_->name(), net_.transport().library, net_.transport().device, rma_->version()};
  }
  const PairBuffers& buffers() const override { return buffers_; }

  void ping_pong(std::size_t /*bytes*/, std::size_t /*count*/) override {
    throw std::logic_error("puts go one way");
  }

  void send(std::size_t bytes, std::size_t count) override {
    const std::size_t depth = requests_.size();
    for (std::size_t posted = 0, completed = 0; completed < count;) {
      const std::size_t before = posted + completed;
      while (completed < posted && done(requests_[completed % depth])) ++completed;
      for (; posted < std::min(count, completed + depth); ++posted) {
        const loader::Place slot{data_, buffers_.slots.offset(0, posted)};
        require("iputSignal", rma_->put(slot, slot, bytes, 1, &signal_, requests_[posted % depth]),
                1);
      }
      progress_while_waiting();
      job_.backoff.after_pass(posted + completed > before);
    }
  }

  void receive(std::size_t /*bytes*/, std::size_t count) override {
    awaited_ += count;
    for (std::uint64_t seen = signalled(); seen < awaited_;) {
      progress_while_waiting();
      const std::uint64_t before = std::exchange(seen, signalled());
      job_.backoff.after_pass(seen > before);
    }
  }

  void progress_while_waiting() override {
    require("rmaProgress", rma_->progress(), 1 - job_.bootstrap.rank());
  }

 private:
  loader::Window* window_of(const Buffer& buffer, std::uint64_t flags) {
    loader::Window* window = nullptr;
    require("regMrSym",
            rma_->register_window(buffer.bytes(), net_.gpu() ? abi::kPtrCuda : abi::kPtrHost, flags,
                                  window));
    return window;
  }

  bool done(loader::Request* request) {
    int finished = 0;
    require("test", rma_->test(request, finished), 1);
    return finished != 0;
  }

  // Returns the value of the signal word, which counts the puts that have arrived since the start.
  std::uint64_t signalled() const {
    std::byte* word = signals_.download(signals_.bytes().first(sizeof(std::uint64_t))).data();
    return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(word)).load(std::memory_order_acquire);
  }

  Job& job_;
  // `net_` is declared before `rma_` so that the library's net table is initialised before its RMA
  // table, as it is under NCCL.
  Net net_;
  PairBuffers buffers_;
  Buffer signals_;
  std::unique_ptr<loader::OneSided> rma_;
  std::vector<loader::Request*> requests_;
  loader::Window* data_ = nullptr;
  loader::Signal signal_;
  std::uint64_t awaited_ = 0;
};

}  // namespace

std::unique_ptr<Pair> make_put_pair(Job& job) { return std::make_unique<PutPair>(job); }

}  // namespace weft::bench
