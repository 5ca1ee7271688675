// The stand-in CUDA runtime's calls that register and launch kernels. Device code never runs: a
// launch queues a CPU routine that emulates the kernel.
#include <cxxabi.h>
#include <dlfcn.h>

#include <cstring>
#include <string>

#include "nccl/stand_in/cuda/calls.h"
#include "nccl/stand_in/cuda/gpus.h"
#include "nccl/stand_in/cuda/stream.h"
#include "nccl/stand_in/kernel/nccl.h"
#include "nccl/stand_in/kernel/nccl_tests.h"
#include "nccl/stand_in/unsupported.h"

namespace weft::stand_in {
namespace {

struct Dimensions {
  unsigned x, y, z;
};

struct LaunchConfiguration {
  Dimensions grid, block;
  unsigned shared_memory;
  Stream* stream;
};

std::mutex names_mutex;

// The mangled name of each registered kernel, keyed by the address by which a launch names the
// kernel.
std::map<const void*, const char*>& kernel_names() {
  static auto* const names = new std::map<const void*, const char*>;
  return *names;
}

std::string name_of(const void* kernel) {
  const std::scoped_lock lock(names_mutex);
  const char* mangled = kernel_names()[kernel];
  if (!mangled) return "with no name";
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : mangled;
}

int nccl_version() {
  void* nccl = dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD);
  int version = 0;
  reinterpret_cast<int (*)(int*)>(dlsym(nccl, "ncclGetVersion"))(&version);
  return version;
}

// Implements cuLaunchKernelEx, with which NCCL 2.22 and later launch their kernel. NCCL packs the
// kernel's arguments into one buffer. `extra` is CUDA's list of key and value pairs, in which
// element 1 points to that buffer and element 3 to its size.
int launch_nccl_kernel(const LaunchConfiguration* configuration, const void* /*kernel*/,
                       void** /*arguments*/, void** extra) {
  static const int version = nccl_version();
  const std::span arguments(static_cast<const std::byte*>(extra[1]),
                            *static_cast<std::size_t*>(extra[3]));
  return enqueue(configuration->stream, nccl_kernel(version, arguments));
}

// The stream of the launch in progress. nvcc's code for `kernel<<<...>>>` pushes the stream before
// it evaluates the kernel's arguments, and pops it to launch.
thread_local Stream* pushed_stream;

}  // namespace

DriverCalls launch_driver_calls() { return {driver_call("cuLaunchKernelEx", launch_nccl_kernel)}; }

#pragma GCC visibility push(default)
extern "C" {

int cudaLaunchKernel(const void* kernel, Dimensions /*grid*/, Dimensions /*block*/,
                     void** arguments, std::size_t /*shared_memory*/, Stream* stream) {
  const std::string name = name_of(kernel);
  if (name.starts_with("ncclKernel_")) return enqueue(stream, nccl_2_14_kernel(arguments));
  // This kernel can be skipped: ncclDevCommDestroy launches it to clear signals that nothing reads
  // afterwards.
  if (name.find("ResetSignalsAndCounters") != std::string::npos) return kSuccess;
  Task task = nccl_tests_kernel(name, arguments);
  if (!task) unsupported("the kernel " + name);
  return enqueue(stream, std::move(task));
}

int cudaGetFuncBySymbol(const void** function, const void* kernel) {
  return answer(function, kernel);
}
int cudaFuncSetAttribute() { return kSuccess; }
int cudaFuncGetAttributes(void* attributes) {
  // Only the 56 bytes that cudaFuncAttributes has in CUDA 11 are cleared, so that no caller's
  // structure is overrun. Later releases only add fields at its end.
  std::memset(attributes, 0, 56);
  return kSuccess;
}

// The host code that nvcc generates calls the following functions.
// NOLINTBEGIN(bugprone-reserved-identifier)
void* __cudaRegisterFatBinary(void* binary) { return binary; }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}
char __cudaInitModule() { return 1; }
void __cudaRegisterFunction(void* /*binary*/, const void* kernel, const char* name) {
  const std::scoped_lock lock(names_mutex);
  kernel_names()[kernel] = name;
}
int __cudaPushCallConfiguration(Dimensions /*grid*/, Dimensions /*block*/, std::size_t /*shared*/,
                                Stream* stream) {
  return answer(&pushed_stream, stream);
}
int __cudaPopCallConfiguration(Dimensions* /*grid*/, Dimensions* /*block*/, std::size_t* /*shared*/,
                               Stream** stream) {
  return answer(stream, pushed_stream);
}
int __cudaGetKernel(const void** function, const void* kernel) { return answer(function, kernel); }
int __cudaLaunchKernel(const void* kernel, Dimensions grid, Dimensions block, void** arguments,
                       std::size_t shared_memory, Stream* stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_memory, stream);
}
// NOLINTEND(bugprone-reserved-identifier)

}  // extern "C"
#pragma GCC visibility pop

}  // namespace weft::stand_in
