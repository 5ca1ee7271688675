// Runs each stand-in stream's tasks in order, on a thread that exists only while the stream is
// busy.
#include "nccl/stand_in/cuda/stream.h"

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "nccl/stand_in/cuda/gpus.h"

namespace weft::stand_in {

// A stream's pending tasks. The stream shares ownership with the thread that runs the tasks,
// because CUDA allows a busy stream to be destroyed.
struct StreamQueue {
  const int gpu = current_gpu();
  std::deque<std::packaged_task<void()>> tasks;
  Mark last;
};

namespace {

// The stream queues that now have a thread running their tasks. `mutex` guards this set, and also
// the contents of every StreamQueue, whether busy or not.
struct BusyQueues {
  std::mutex mutex;
  std::set<const StreamQueue*> queues;
};

// The set of busy queues is never destroyed, because tasks may outlive main.
BusyQueues& busy() {
  static auto* const all = new BusyQueues;
  return *all;
}

void run_until_empty(const std::shared_ptr<StreamQueue>& queue) {
  std::unique_lock lock(busy().mutex);
  while (!queue->tasks.empty()) {
    std::packaged_task<void()> task = std::move(queue->tasks.front());
    queue->tasks.pop_front();
    lock.unlock();
    task();
    lock.lock();
  }
  busy().queues.erase(queue.get());
}

}  // namespace

void Mark::wait() const {
  if (reached_.valid()) reached_.get();
}

bool Mark::reached() const {
  return !reached_.valid() ||
         reached_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

Stream::Stream() : queue_(std::make_shared<StreamQueue>()) {}

void Stream::enqueue(std::function<void()> task) {
  const std::scoped_lock lock(busy().mutex);
  queue_->last = Mark(queue_->tasks.emplace_back(std::move(task)).get_future());
  if (busy().queues.insert(queue_.get()).second) std::thread(run_until_empty, queue_).detach();
}

Mark Stream::mark() {
  const std::scoped_lock lock(busy().mutex);
  return queue_->last;
}

Stream& default_stream() {
  static auto* const streams = new std::map<int, Stream>;
  const std::scoped_lock lock(busy().mutex);
  return (*streams)[current_gpu()];
}

Stream& stream_of(Stream* handle) {
  return reinterpret_cast<std::uintptr_t>(handle) <= 2 ? default_stream() : *handle;
}

int enqueue(Stream* handle, std::function<void()> task) {
  stream_of(handle).enqueue(std::move(task));
  return 0;
}

void wait_for_current_gpu() {
  std::vector<Mark> marks;
  std::unique_lock lock(busy().mutex);
  for (const StreamQueue* queue : busy().queues) {
    if (queue->gpu == current_gpu()) marks.push_back(queue->last);
  }
  lock.unlock();
  for (const Mark& mark : marks) mark.wait();
}

}  // namespace weft::stand_in
