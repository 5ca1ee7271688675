// The stand-in CUDA driver's calls for initialisation, devices, contexts and graph capture.
#include <algorithm>

#include "gpu/driver/state.h"

namespace weft::gpu {
namespace {

char the_stream, the_graph;

void require_stream(const CallScope& scope, const void* stream) {
  scope.require(stream == &the_stream, "not a stream from cuStreamCreate");
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

StandIn* stand_in_gpu() { return &state(); }

int cuInit(unsigned flags) {
  const std::scoped_lock lock(state().mutex);
  state().record(__func__);
  require(flags == 0, __func__, "the flags must be 0");
  const pid_t earlier = state().initialised_in;
  require(earlier == 0 || earlier == getpid(), __func__, "CUDA does not survive a fork");
  if (refuses("init")) return kNoDevice;
  state().initialised_in = getpid();
  return kSuccess;
}

int cuGetErrorName(int status, const char** name) {
  *name = status == kInvalidValue         ? "CUDA_ERROR_INVALID_VALUE"
          : status == kOutOfMemory        ? "CUDA_ERROR_OUT_OF_MEMORY"
          : status == kNoDevice           ? "CUDA_ERROR_NO_DEVICE"
          : status == kNotSupported       ? "CUDA_ERROR_NOT_SUPPORTED"
          : status == kUnsafeInCapture    ? "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"
          : status == kCaptureInvalidated ? "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"
                                          : nullptr;
  return *name ? kSuccess : kInvalidValue;
}

int cuDriverGetVersion(int* version) {
  *version = driver_version();
  return kSuccess;
}

int cuDeviceGetCount(int* count) {
  const CallScope scope(__func__);
  *count = gpu_count();
  return kSuccess;
}

int cuDeviceGet(cuda::Device* device, int ordinal) {
  *device = CallScope(__func__).context_of(ordinal).gpu;
  return kSuccess;
}

int cuDeviceGetAttribute(int* value, cuda::DeviceAttribute attribute, cuda::Device device) {
  const CallScope scope(__func__);
  scope.context_of(device);
  const auto answer = [&](int since, int its_value) {
    scope.require(driver_version() >= since, "this version lacks the attribute");
    *value = its_value;
    return kSuccess;
  };
  switch (attribute) {
    using enum cuda::DeviceAttribute;
    case uses_host_page_tables:
      return answer(0, has_two_paths() ? 1 : 0);
    case flush_options:
      return answer(cuda::flush_since, refuses("flush") ? 0 : cuda::flush_by_host);
    case writes_ordering:
      return answer(cuda::flush_since, static_cast<int>(reported_ordering()));
    case dma_buf_supported:
      return answer(cuda::dma_buf_since, refuses("export") ? 0 : 1);
  }
  scope.require(false, "an unexpected attribute");
  return kInvalidValue;
}

int cuDevicePrimaryCtxGetState(cuda::Device device, unsigned* flags, int* active) {
  const CallScope scope(__func__);
  *flags = 0;
  *active = scope.context_of(device).is_active() ? 1 : 0;
  return kSuccess;
}

int cuDevicePrimaryCtxRetain(Context** retained, cuda::Device device) {
  const CallScope scope(__func__);
  Context& context = scope.context_of(device);
  if (!context.is_active()) {
    if (scope.breaks_capture()) return kUnsafeInCapture;
    state().record("new context");
  }
  ++context.references;
  *retained = &context;
  return kSuccess;
}

int cuDevicePrimaryCtxRelease_v2(cuda::Device device) {
  const CallScope scope(__func__);
  scope.require(scope.context_of(device).references-- > 0, "it was not retained");
  return kSuccess;
}

int cuCtxPushCurrent_v2(Context* context) {
  const CallScope scope(__func__);
  const auto is_it = [&](const Context& known) { return &known == context; };
  scope.require(std::ranges::any_of(state().contexts, is_it) && context->is_active(),
                "not a live context");
  context_stack().push_back(context);
  return kSuccess;
}

int cuCtxPopCurrent_v2(Context** context) {
  const CallScope scope(__func__);
  scope.current_gpu();
  if (context) *context = context_stack().back();
  context_stack().pop_back();
  return kSuccess;
}

int cuCtxGetCurrent(Context** context) {
  const CallScope scope(__func__);
  *context = context_stack().empty() ? nullptr : context_stack().back();
  return kSuccess;
}

// Flushes every NIC's writes, but only those to the GPU of the current context.
int cuFlushGPUDirectRDMAWrites(cuda::FlushTarget target, cuda::Scope reach) {
  const CallScope scope(__func__);
  scope.require(driver_version() >= cuda::flush_since, "this version lacks the call");
  scope.require(target == cuda::FlushTarget::current_context, "an unknown target");
  scope.require(reach == cuda::Scope::owner || reach == cuda::Scope::all_devices,
                "an unknown scope");
  const int gpu = scope.current_gpu();
  if (refuses("flush")) return kNotSupported;
  if (reach > reported_ordering()) state().memory.flush({}, gpu);
  return kSuccess;
}

int cuCtxSynchronize() {
  std::future<void> work;  // Its destructor waits for the work, after the state is unlocked.
  const CallScope scope(__func__);
  scope.current_gpu();
  if (scope.breaks_capture()) return kUnsafeInCapture;
  work = std::move(state().stream_work);
  return kSuccess;
}

int cuLaunchHostFunc(void* stream, void (*function)(void*), void* argument) {
  const CallScope scope(__func__);
  require_stream(scope, stream);
  scope.require(!state().stream_work.valid(), "only one function at a time is modelled");
  state().stream_work = std::async(std::launch::async, function, argument);
  return kSuccess;
}

int cuStreamCreate(void** stream, unsigned flags) {
  const CallScope scope(__func__);
  scope.current_gpu();
  scope.require(flags <= cuda::non_blocking_stream, "unknown flags");
  *stream = &the_stream;
  return kSuccess;
}

int cuStreamBeginCapture_v2(void* stream, cuda::CaptureMode mode) {
  const CallScope scope(__func__);
  require_stream(scope, stream);
  scope.require(mode == cuda::CaptureMode::global, "only the global mode is modelled");
  scope.require(state().capture == State::Capture::none, "a capture is open");
  state().capture = State::Capture::valid;
  return kSuccess;
}

int cuStreamEndCapture(void* stream, void** graph) {
  const CallScope scope(__func__);
  require_stream(scope, stream);
  const auto capture = std::exchange(state().capture, State::Capture::none);
  scope.require(capture != State::Capture::none, "no capture is open");
  *graph = capture == State::Capture::valid ? &the_graph : nullptr;
  return *graph ? kSuccess : kCaptureInvalidated;
}

int cuGraphDestroy(void* graph) {
  CallScope(__func__).require(graph == &the_graph, "not a graph");
  return kSuccess;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace weft::gpu
