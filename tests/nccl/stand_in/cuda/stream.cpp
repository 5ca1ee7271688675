#include "nccl/stand_in/cuda/stream.h"

#include <chrono>
#include <cstdint>
#include <list>
#include <thread>
#include <utility>

namespace weft::stand_in {
namespace {

// The marks of the tasks that have not finished, on all streams.
struct Unfinished {
  std::mutex mutex;
  std::list<Mark> marks;
};

// Never destroyed, because tasks may outlive main.
Unfinished& unfinished() {
  static auto* const all = new Unfinished;
  return *all;
}

}  // namespace

void Mark::wait() const {
  if (reached_.valid()) reached_.wait();
}

bool Mark::reached() const {
  return !reached_.valid() ||
         reached_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

// Each task runs on its own thread, once the one before it has finished.
void Stream::enqueue(std::function<void()> task) {
  std::promise<void> finished;
  const std::scoped_lock lock(mutex_, unfinished().mutex);
  const Mark before = std::exchange(last_, Mark(finished.get_future()));
  const auto listed = unfinished().marks.insert(unfinished().marks.end(), last_);
  std::thread([before, listed, task = std::move(task), finished = std::move(finished)]() mutable {
    before.wait();
    task();
    finished.set_value();
    const std::scoped_lock unlisting(unfinished().mutex);
    unfinished().marks.erase(listed);
  }).detach();
}

Mark Stream::mark() {
  const std::scoped_lock lock(mutex_);
  return last_;
}

Stream& default_stream() {
  static auto* const stream = new Stream;
  return *stream;
}

Stream& stream_of(Stream* handle) {
  return reinterpret_cast<std::uintptr_t>(handle) <= 2 ? default_stream() : *handle;
}

int enqueue(Stream* handle, std::function<void()> task) {
  stream_of(handle).enqueue(std::move(task));
  return 0;
}

void wait_for_all_streams() {
  std::unique_lock lock(unfinished().mutex);
  const std::list<Mark> marks = unfinished().marks;
  lock.unlock();
  for (const Mark& mark : marks) mark.wait();
}

}  // namespace weft::stand_in
