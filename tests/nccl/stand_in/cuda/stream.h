// A CUDA stream: tasks that run in order, away from the caller's thread.
#pragma once

#include <functional>
#include <future>
#include <mutex>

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

class Stream {
 public:
  void enqueue(std::function<void()> task);
  Mark mark();

 private:
  std::mutex mutex_;
  Mark last_;
};

Stream& default_stream();
// CUDA's handles 0 to 2 all mean the default stream.
Stream& stream_of(Stream* handle);
// Returns CUDA's code for success.
int enqueue(Stream* handle, std::function<void()> task);

// Waits for what has been queued so far on every stream.
void wait_for_all_streams();

}  // namespace weft::stand_in
