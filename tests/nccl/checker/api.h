// NCCL and the CUDA runtime, loaded by path, so that one binary checks any release of them.
#pragma once

#include <nccl.h>

#include <string>

namespace weft::checker {

class Library {
 public:
  explicit Library(const std::string& path);  // Throws, as does a missing function.

 protected:
  void* find(const char* name) const;

 private:
  void* handle_;  // Never closed: both libraries leave threads behind.
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name, not an expression.
#define WEFT_FUNCTION(name) decltype(&::name) name = reinterpret_cast<decltype(name)>(find(#name))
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
};

#undef WEFT_FUNCTION

}  // namespace weft::checker
