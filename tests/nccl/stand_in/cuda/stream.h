// The stand-in for a CUDA stream: a queue of tasks that run in order, on a thread other than the
// caller's.
#pragma once

#include <functional>
#include <future>
#include <memory>

namespace weft::stand_in {

// A point in a stream, which is reached once everything queued before it has run.
class Mark {
 public:
  Mark() = default;
  explicit Mark(std::shared_future<void> reached) : reached_(std::move(reached)) {}
  void wait() const;
  bool reached() const;

 private:
  std::shared_future<void> reached_;
};

struct StreamQueue;

// A stream belongs to the GPU that was current when it was made.
class Stream {
 public:
  Stream();
  void enqueue(std::function<void()> task);
  Mark mark();

 private:
  std::shared_ptr<StreamQueue> queue_;
};

// The current GPU's default stream.
Stream& default_stream();
// Returns the stream that a handle names. CUDA's handles 0, 1 and 2 all mean the default stream.
Stream& stream_of(Stream* handle);
// Queues a task on the stream that the handle names, and returns cudaSuccess.
int enqueue(Stream* handle, std::function<void()> task);

// Waits for what has been queued so far on every stream of the current GPU.
void wait_for_current_gpu();

}  // namespace weft::stand_in
