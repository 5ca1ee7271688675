// Converts NCCL's untyped arguments to Weft's types and back, and checks them.
#pragma once

#include <span>

#include "common/error.h"
#include "common/format.h"
#include "common/opaque.h"
#include "nccl/abi.h"
#include "plugin/device.h"

namespace weft::plugin::api {

[[noreturn, gnu::cold, gnu::noinline]] inline void refuse_null(const char* what) {
  throw SetupError(Blame::caller, formatted("the {} is null", what),
                   "pass what the earlier call gave, once it has given one");
}

template <class T>
T& required(void* value, const char* what) {
  if (!value) refuse_null(what);
  return *Opaque<T>::unwrap(value);
}

inline std::span<std::byte> bytes_of(void* data, std::size_t size) {
  return {static_cast<std::byte*>(data), size};
}

inline std::span<std::byte, abi::kHandleSize> handle_bytes(void* handle) {
  if (!handle) refuse_null("handle");
  return bytes_of(handle, abi::kHandleSize).first<abi::kHandleSize>();
}

// Checks the arguments of a registration, and describes the memory. `descriptor` is the dma-buf's
// file descriptor, or negative if there is no dma-buf.
inline ofi::MemoryKind memory_kind(const Device& device, const void* data, std::size_t size,
                                   int type, std::uint64_t offset, int descriptor) {
  const bool on_gpu = type == abi::kPtrCuda && device.reaches_gpu();
  if (type != abi::kPtrHost && !on_gpu) {
    throw SetupError(Blame::caller, formatted("memory of type {} is not host memory", type),
                     "register only what the device's ptrSupport lists");
  }
  if (!data && size > 0) refuse_null("buffer");
  if (size > PTRDIFF_MAX) {
    throw SetupError(Blame::caller, "the size is negative", "pass the buffer's size in bytes");
  }
  return {on_gpu, descriptor < 0 ? std::nullopt : std::optional(ofi::DmaBuf{descriptor, offset})};
}

// Stores a successful result in NCCL's output parameter `out`, or passes the failure on.
template <class T>
Result<> give(void** out, Result<T*> value) {
  if (!value) return tl::unexpected(value.error());
  *out = Opaque<T>::wrap(*value);
  return {};
}

}  // namespace weft::plugin::api
