// CUDA's streams and events, and all that is queued on them.
#include <cuda_runtime.h>

#include <chrono>
#include <cstring>
#include <functional>
#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "nccl/stand_in/kernel.h"

namespace {

// Ready once everything queued up to some point has run.
class Mark {
 public:
  Mark() = default;
  explicit Mark(std::shared_future<void> reached) : reached_(std::move(reached)) {}
  void wait() const {
    if (reached_.valid()) reached_.wait();
  }
  cudaError_t query() const {
    const bool waiting =
        reached_.valid() && reached_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
    return waiting ? cudaErrorNotReady : cudaSuccess;
  }

 private:
  std::shared_future<void> reached_;
};

struct Dim3 {
  unsigned x, y, z;
};

}  // namespace

// Each task runs on its own thread, once the one before it has finished.
struct CUstream_st {
  cudaError_t enqueue(std::function<void()> task) {
    std::promise<void> finished;
    const std::scoped_lock lock(mutex);
    const Mark before = std::exchange(last, Mark(finished.get_future()));
    std::thread([before, task = std::move(task), finished = std::move(finished)]() mutable {
      before.wait();
      task();
      finished.set_value();
    }).detach();
    return cudaSuccess;
  }
  Mark mark() {
    const std::scoped_lock lock(mutex);
    return last;
  }

  std::mutex mutex;
  Mark last;
};

namespace {

CUstream_st& queue_of(cudaStream_t stream) {
  static CUstream_st default_stream;
  return stream ? *stream : default_stream;
}

}  // namespace

extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st;
  return cudaSuccess;
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}
cudaError_t cudaStreamQuery(cudaStream_t stream) { return queue_of(stream).mark().query(); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  queue_of(stream).mark().wait();
  return cudaSuccess;
}

cudaError_t cudaEventCreate(Mark** event) {
  *event = new Mark;
  return cudaSuccess;
}
cudaError_t cudaEventCreateWithFlags(Mark** event, unsigned /*flags*/) {
  return cudaEventCreate(event);
}
cudaError_t cudaEventDestroy(Mark* event) {
  delete event;
  return cudaSuccess;
}
cudaError_t cudaEventRecord(Mark* event, cudaStream_t stream) {
  *event = queue_of(stream).mark();
  return cudaSuccess;
}
cudaError_t cudaEventQuery(Mark* event) { return event->query(); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, Mark* event, unsigned /*flags*/) {
  return queue_of(stream).enqueue([mark = *event] { mark.wait(); });
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t size, cudaStream_t stream) {
  return queue_of(stream).enqueue([=] { std::memset(to, value, size); });
}
// CUDA reads pageable memory before it returns, and NCCL relies on that to copy from its stack.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (kind == cudaMemcpyDeviceToHost) {
    return queue_of(stream).enqueue([=] { std::memcpy(to, from, size); });
  }
  return queue_of(stream).enqueue([=, bytes = std::string(static_cast<const char*>(from), size)] {
    std::memcpy(to, bytes.data(), size);
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument) {
  return queue_of(stream).enqueue([=] { function(argument); });
}
cudaError_t cudaLaunchKernel(const void* /*code*/, Dim3 /*grid*/, Dim3 /*block*/, void** arguments,
                             std::size_t /*shared*/, cudaStream_t stream) {
  using namespace weft::stand_in;
  const auto* communicator = *static_cast<const Communicator**>(arguments[0]);
  const auto channels = *static_cast<std::uint64_t*>(arguments[1]);
  const auto* work = *static_cast<const Work**>(arguments[2]);
  return queue_of(stream).enqueue([=] { run_kernel(*communicator, channels, work); });
}

}  // extern "C"
