// Declares the part of NCCL's public API that the tests call, so that they build with no NCCL
// installed and run on any release.
#pragma once

#include <array>
#include <cstddef>

#include "nccl/api/cuda_runtime.h"

enum ncclResult_t : int { ncclSuccess = 0, ncclRemoteError = 6 };
enum ncclDataType_t : int { ncclUint32 = 3, ncclFloat32 = 7, ncclFloat8e4m3 = 10 };
enum ncclRedOp_t : int { ncclSum = 0 };
using ncclComm_t = struct NcclCommunicator*;
using ncclWindow_t = struct NcclWindow*;

struct ncclUniqueId {
  std::array<char, 128> bytes;
};

struct ncclWaitSignalDesc_t {
  int signals, peer, signal_index, context;
};

struct ncclSimInfo_t {
  std::size_t size = sizeof(ncclSimInfo_t);
  unsigned magic = 0x74685283, version = 2'22'00;
  float microseconds = -1;
};

extern "C" {
const char* ncclGetErrorString(ncclResult_t result);
ncclResult_t ncclGetVersion(int* version);
ncclResult_t ncclGetUniqueId(ncclUniqueId* id);
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error);
ncclResult_t ncclCommDestroy(ncclComm_t comm);
ncclResult_t ncclCommAbort(ncclComm_t comm);
ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();

ncclResult_t ncclAllReduce(const void* input, void* output, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclReduceScatter(const void* input, void* output, std::size_t count,
                               ncclDataType_t type, ncclRedOp_t operation, ncclComm_t comm,
                               cudaStream_t stream);
ncclResult_t ncclReduce(const void* input, void* output, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t operation, int root, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclAllGather(const void* input, void* output, std::size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclBroadcast(const void* input, void* output, std::size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclSend(const void* input, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclRecv(void* output, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream);

// ncclCommSplit was added in NCCL 2.18.
ncclResult_t ncclCommSplit(ncclComm_t parent, int colour, int key, ncclComm_t* child, void* config);
// The calls for registered buffers were added in NCCL 2.19.
ncclResult_t ncclMemAlloc(void** memory, std::size_t size);
ncclResult_t ncclCommRegister(ncclComm_t comm, void* memory, std::size_t size, void** handle);
ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle);
// ncclGroupSimulateEnd was added in NCCL 2.22.
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* estimate);
// ncclCommShrink and the calls for windows were added in NCCL 2.27.
ncclResult_t ncclCommShrink(ncclComm_t parent, int* excluded, int count, ncclComm_t* child,
                            void* config, int flags);
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* memory, std::size_t size,
                                    ncclWindow_t* window, int flags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window);
// Device communicators were added in NCCL 2.28. `requirements` and `device_comm` are untyped
// because their structures change between releases. nccl/checker/gin_proxy.h declares those of
// 2.29.7.
ncclResult_t ncclDevCommCreate(ncclComm_t comm, const void* requirements, void* device_comm);
ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const void* device_comm);
// ncclPutSignal and ncclWaitSignal, with which host code issues puts and waits for signals, were
// added in NCCL 2.29.
ncclResult_t ncclPutSignal(const void* input, std::size_t count, ncclDataType_t type, int peer,
                           ncclWindow_t window, std::size_t offset, int signal_index, int context,
                           unsigned flags, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclWaitSignal(int count, ncclWaitSignalDesc_t* signals, ncclComm_t comm,
                            cudaStream_t stream);
}
