// The one implementation of NCCL's net plugin calls, in their newest form. tables.cpp adapts the
// older ABI versions to these functions.
#pragma once

#include <cstddef>
#include <span>

#include "nccl/abi.h"

namespace weft::plugin::api {

// ABI versions before 11 have no contexts. For those, `context` is null in init, listen and
// connect.
abi::Result init(void** context, std::uint64_t communicator, abi::Logger logger,
                 abi::ProfilerCallback profiler) noexcept;
abi::Result finalize(void* context) noexcept;
abi::Result devices(int* count) noexcept;
abi::Result properties(int device, abi::PropertiesV12* properties) noexcept;
abi::Result make_vdevice(int* device, std::span<const int> members) noexcept;

abi::Result listen(void* context, int device, void* handle, void** listener) noexcept;
abi::Result connect(void* context, int device, void* handle, void** comm) noexcept;
abi::Result accept(void* listener, void** comm) noexcept;
abi::Result close_listen(void* listener) noexcept;
abi::Result close_comm(void* comm) noexcept;

abi::Result reg_mr(void* comm, void* data, std::size_t size, int type, void** memory) noexcept;
abi::Result reg_mr_dma_buf(void* comm, void* data, std::size_t size, int type, std::uint64_t offset,
                           int descriptor, void** memory) noexcept;
abi::Result dereg_mr(void* comm, void* memory) noexcept;

abi::Result isend(void* comm, void* data, std::size_t size, int tag, void* memory, void* profile,
                  void** request) noexcept;
template <class Size>  // Size is int before ABI version 9, and std::size_t from then on.
abi::Result irecv(void* comm, int count, void** data, Size* sizes, int* tags, void** memories,
                  void** profiles, void** request) noexcept;
abi::Result irecv_consumed(void* comm, int count, void* request) noexcept;
abi::Result iflush(void* comm, int count, void** data, int* sizes, void** memories,
                   void** request) noexcept;
abi::Result test(void* request, int* done, int* sizes) noexcept;

}  // namespace weft::plugin::api
