// The one implementation of NCCL's RMA and GIN calls, for every ABI version. NCCL's collComm and
// each of its GIN or RMA contexts are the same object here, passed as `team`. That is enough
// because a team's operations to one rank keep one order, which is more than any context needs.
#pragma once

#include "nccl/abi_rma.h"

namespace weft::plugin::api::one_sided {

struct Place {
  std::uint64_t offset;
  void* window;
};

struct Signal {
  Place word;
  std::uint64_t value;
  std::uint32_t operation;
};

abi::Result init(void** context, std::uint64_t comm_id, abi::Logger logger) noexcept;
abi::Result properties(int device, abi::PropertiesV12* properties) noexcept;
abi::Result listen(void* context, int device, void* handle, void** listener) noexcept;
abi::Result connect(void** handles, int ranks, int rank, void* listener, void** team) noexcept;
abi::Result close(void* team) noexcept;

// `descriptor` is the file descriptor of the memory's dma-buf, or negative if there is none.
abi::Result register_window(void* team, void* data, std::size_t size, int type,
                            std::uint64_t offset, int descriptor, std::uint64_t flags,
                            void** window) noexcept;
abi::Result deregister_window(void* team, void* window) noexcept;

abi::Result put(void* team, Place from, Place to, std::size_t size, std::uint32_t rank,
                const Signal* signal, void** request) noexcept;
abi::Result get(void* team, Place from, Place to, std::size_t size, std::uint32_t rank,
                void** request) noexcept;
abi::Result flush(void* team, void** request) noexcept;
abi::Result test(void* team, void* request, int* done) noexcept;
abi::Result progress(void* team) noexcept;
abi::Result last_error(void* team, bool* failed) noexcept;

}  // namespace weft::plugin::api::one_sided
