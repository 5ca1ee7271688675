// The stand-in CUDA runtime's calls about streams and events. Graph capture is not emulated.
#include <array>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "nccl/stand_in/cuda/calls.h"
#include "nccl/stand_in/cuda/gpus.h"
#include "nccl/stand_in/cuda/stream.h"
#include "nccl/stand_in/unsupported.h"

namespace weft::stand_in {
namespace {

using Clock = std::chrono::steady_clock;

struct Event {
  Mark mark;
  // When the stream reached the event. It is null if the event was created with timing disabled.
  std::shared_ptr<Clock::time_point> time;
};

// A write of a value to memory, or a wait for one, in a stream's order.
struct MemoryOperation {
  enum Kind : int { wait_32 = 1, write_32 = 2, wait_64 = 4, write_64 = 5 };
  // With this flag, a wait ends when the word equals the value. Without the flag, it ends when the
  // word is at least the value.
  static constexpr unsigned kUntilEqual = 1;

  Kind kind;
  void* address;
  std::uint64_t value;
  unsigned flags;
  std::array<void*, 2> unused;

  template <class Word>
  void run(bool waiting) const {
    const std::atomic_ref word(*static_cast<Word*>(address));
    const auto wanted = static_cast<Word>(value);
    if (!waiting) return word.store(wanted);
    while (flags & kUntilEqual ? word != wanted : word < wanted) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
};
static_assert(sizeof(MemoryOperation) == 48);

int enqueue_operations(Stream* stream, unsigned count, const MemoryOperation* first) {
  return enqueue(stream, [operations = std::vector(first, first + count)] {
    using enum MemoryOperation::Kind;
    for (const MemoryOperation& operation : operations) {
      if (operation.kind == wait_32 || operation.kind == write_32) {
        operation.run<std::uint32_t>(operation.kind == wait_32);
      } else if (operation.kind == wait_64 || operation.kind == write_64) {
        operation.run<std::uint64_t>(operation.kind == wait_64);
      } else {
        unsupported("memory operations on a stream, other than writes and waits");
      }
    }
  });
}

template <MemoryOperation::Kind Kind>
int enqueue_operation(Stream* stream, void* address, std::uint64_t value, unsigned flags) {
  const MemoryOperation operation{Kind, address, value, flags};
  return enqueue_operations(stream, 1, &operation);
}

int query(const Mark& mark) { return mark.reached() ? kSuccess : kNotReady; }

int not_capturing(int* status) { return answer(status, 0); }

}  // namespace

DriverCalls stream_driver_calls() {
  using enum MemoryOperation::Kind;
  return {driver_call("cuStreamBatchMemOp", enqueue_operations),
          driver_call("cuStreamWaitValue32", &enqueue_operation<wait_32>),
          driver_call("cuStreamWaitValue64", &enqueue_operation<wait_64>),
          driver_call("cuStreamWriteValue32", &enqueue_operation<write_32>),
          driver_call("cuStreamWriteValue64", &enqueue_operation<write_64>)};
}

#pragma GCC visibility push(default)
extern "C" {

int cudaStreamCreate(Stream** stream) { return answer(stream, new Stream); }
int cudaStreamCreateWithFlags(Stream** stream) { return cudaStreamCreate(stream); }
int cudaStreamCreateWithPriority(Stream** stream) { return cudaStreamCreate(stream); }
int cudaStreamDestroy(Stream* stream) {
  delete stream;
  return kSuccess;
}
int cudaStreamGetId(Stream* stream, std::uintptr_t* id) {
  return answer(id, reinterpret_cast<std::uintptr_t>(stream));
}
int cudaStreamQuery(Stream* stream) { return query(stream_of(stream).mark()); }
int cudaStreamSynchronize(Stream* stream) {
  stream_of(stream).mark().wait();
  return kSuccess;
}
int cudaDeviceSynchronize() {
  wait_for_current_gpu();
  return kSuccess;
}
int cudaLaunchHostFunc(Stream* stream, void (*function)(void*), void* argument) {
  return enqueue(stream, [=] { function(argument); });
}

int cudaEventCreateWithFlags(Event** event, unsigned flags) {
  constexpr unsigned kNotTimed = 2;
  return answer(event,
                new Event{{}, flags & kNotTimed ? nullptr : std::make_shared<Clock::time_point>()});
}
int cudaEventCreate(Event** event) { return cudaEventCreateWithFlags(event, 0); }
int cudaEventDestroy(Event* event) {
  delete event;
  return kSuccess;
}
int cudaEventRecord(Event* event, Stream* stream) {
  if (event->time) enqueue(stream, [time = event->time] { *time = Clock::now(); });
  return answer(&event->mark, stream_of(stream).mark());
}
int cudaEventQuery(Event* event) { return query(event->mark); }
int cudaEventSynchronize(Event* event) {
  event->mark.wait();
  return kSuccess;
}
int cudaEventElapsedTime(float* milliseconds, const Event* from, const Event* to) {
  if (!from->time || !to->time) return kInvalidValue;
  return answer(milliseconds,
                std::chrono::duration<float, std::milli>(*to->time - *from->time).count());
}
int cudaStreamWaitEvent(Stream* stream, Event* event) {
  if (event->mark.reached()) return kSuccess;
  return enqueue(stream, [mark = event->mark] { mark.wait(); });
}

int cudaThreadExchangeStreamCaptureMode() { return kSuccess; }
int cudaStreamIsCapturing(Stream* /*stream*/, int* status) { return not_capturing(status); }
int cudaStreamGetCaptureInfo(Stream* /*stream*/, int* status) { return not_capturing(status); }
int cudaStreamGetCaptureInfo_v2(Stream* /*stream*/, int* status) { return not_capturing(status); }
int cudaStreamGetCaptureInfo_v3(Stream* /*stream*/, int* status) { return not_capturing(status); }
int cudaStreamBeginCapture() { unsupported("CUDA graphs"); }

// Programs link against the following calls, but make them only while a stream captures a graph.
int cudaStreamEndCapture() { return kNotSupported; }
int cudaStreamUpdateCaptureDependencies() { return kNotSupported; }
int cudaStreamUpdateCaptureDependencies_v2() { return kNotSupported; }
int cudaGraphAddDependencies() { return kNotSupported; }
int cudaGraphAddDependencies_v2() { return kNotSupported; }
int cudaGraphAddEventRecordNode() { return kNotSupported; }
int cudaGraphAddEventWaitNode() { return kNotSupported; }
int cudaGraphAddHostNode() { return kNotSupported; }
int cudaGraphAddKernelNode() { return kNotSupported; }
int cudaGraphDestroy() { return kNotSupported; }
int cudaGraphExecDestroy() { return kNotSupported; }
int cudaGraphInstantiate() { return kNotSupported; }
int cudaGraphLaunch() { return kNotSupported; }
int cudaGraphRetainUserObject() { return kNotSupported; }
int cudaUserObjectCreate() { return kNotSupported; }

}  // extern "C"
#pragma GCC visibility pop

}  // namespace weft::stand_in
