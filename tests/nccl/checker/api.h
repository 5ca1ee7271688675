// Loads NCCL and the CUDA runtime by path, so that one checker binary can test any release of them.
#pragma once

#include <string>

#include "nccl/api/nccl.h"

namespace weft::checker {

class Library {
 public:
  explicit Library(const std::string& path);  // Throws if the library cannot be loaded.

 protected:
  // A function of the library. It is looked up only when it is called, because an older release may
  // lack it.
  template <class Signature>
  struct Function {
    auto operator()(auto... arguments) const {
      return reinterpret_cast<Signature*>(library->find(name))(arguments...);
    }
    const Library* library;
    const char* name;
  };

 private:
  void* find(const char* name) const;  // Throws if the library lacks the function.

  // The library is never closed, because both NCCL and the CUDA runtime leave threads running.
  void* handle_;
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name, not an expression.
#define WEFT_FUNCTION(name) \
  Function<decltype(::name)> name { this, #name }
// NOLINTEND(bugprone-macro-parentheses)

struct Cuda : Library {
  using Library::Library;
  void check(cudaError_t result, const char* call) const;

  WEFT_FUNCTION(cudaGetErrorString);
  WEFT_FUNCTION(cudaGetDeviceCount);
  WEFT_FUNCTION(cudaSetDevice);
  WEFT_FUNCTION(cudaMalloc);
  WEFT_FUNCTION(cudaMemcpyAsync);
  WEFT_FUNCTION(cudaStreamCreateWithFlags);
  WEFT_FUNCTION(cudaStreamQuery);
  WEFT_FUNCTION(cudaStreamSynchronize);
};

struct Nccl : Library {
  using Library::Library;
  void check(ncclResult_t result, const char* call) const;
  int version() const;

  WEFT_FUNCTION(ncclGetErrorString);
  WEFT_FUNCTION(ncclGetVersion);
  WEFT_FUNCTION(ncclGetUniqueId);
  WEFT_FUNCTION(ncclCommInitRank);
  WEFT_FUNCTION(ncclCommGetAsyncError);
  WEFT_FUNCTION(ncclCommDestroy);
  WEFT_FUNCTION(ncclCommAbort);
  WEFT_FUNCTION(ncclAllReduce);
  WEFT_FUNCTION(ncclAllGather);
  WEFT_FUNCTION(ncclReduceScatter);
  WEFT_FUNCTION(ncclSend);
  WEFT_FUNCTION(ncclRecv);
  WEFT_FUNCTION(ncclGroupStart);
  WEFT_FUNCTION(ncclGroupEnd);
  WEFT_FUNCTION(ncclGroupSimulateEnd);
  WEFT_FUNCTION(ncclBroadcast);
  WEFT_FUNCTION(ncclReduce);
  WEFT_FUNCTION(ncclCommSplit);
  WEFT_FUNCTION(ncclCommShrink);
  WEFT_FUNCTION(ncclMemAlloc);
  WEFT_FUNCTION(ncclCommRegister);
  WEFT_FUNCTION(ncclCommDeregister);
  WEFT_FUNCTION(ncclCommWindowRegister);
  WEFT_FUNCTION(ncclCommWindowDeregister);
  WEFT_FUNCTION(ncclDevCommCreate);
  WEFT_FUNCTION(ncclDevCommDestroy);
  WEFT_FUNCTION(ncclPutSignal);
  WEFT_FUNCTION(ncclWaitSignal);
};

#undef WEFT_FUNCTION

}  // namespace weft::checker
