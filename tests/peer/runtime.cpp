// A minimal CUDA runtime that scripts/compare gives to the plugin that it compares with Weft,
// because that plugin will not start without one. The GPU memory that it allocates is ordinary host
// memory.
#include <cstdlib>
#include <cstring>
#include <map>
#include <string_view>

namespace {

constexpr int kVersion = 13000, kNotSupported = 801;

int succeed() { return 0; }
int refuse() { return kNotSupported; }

int give_version(int* version) {
  *version = kVersion;
  return 0;
}

int give_zero(int* value) {
  *value = 0;
  return 0;
}

int allocate(void** memory, std::size_t size) {
  *memory = std::malloc(size);
  return *memory ? 0 : kNotSupported;
}

int release(void* memory) {
  std::free(memory);
  return 0;
}

int copy(void* to, const void* from, std::size_t size) {
  std::memcpy(to, from, size);
  return 0;
}

int describe_pointer(unsigned count, const int* attributes, int** values) {
  constexpr int kMemoryType = 2, kOnDevice = 2;
  for (unsigned i = 0; i < count; ++i) *values[i] = attributes[i] == kMemoryType ? kOnDevice : 0;
  return 0;
}

void* address_of(auto* function) { return reinterpret_cast<void*>(function); }

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): the exported functions must have CUDA's names.
extern "C" {

int cudaRuntimeGetVersion(int* version) { return give_version(version); }

int cudaGetDriverEntryPointByVersion(const char* name, void** function) {
  static const std::map<std::string_view, void*> kCalls{
      {"cuDriverGetVersion", address_of(give_version)},
      {"cuCtxGetDevice", address_of(give_zero)},
      {"cuDeviceGetAttribute", address_of(give_zero)},
      {"cuPointerGetAttributes", address_of(describe_pointer)},
      {"cuMemAlloc", address_of(allocate)},
      {"cuMemFree", address_of(release)},
      {"cuMemcpyHtoDAsync", address_of(copy)},
      {"cuStreamCreate", address_of(succeed)},
      {"cuStreamSynchronize", address_of(succeed)},
      {"cuStreamDestroy", address_of(succeed)},
      {"cuThreadExchangeStreamCaptureMode", address_of(succeed)}};
  const auto call = kCalls.find(name);
  *function = call == kCalls.end() ? address_of(refuse) : call->second;
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop
