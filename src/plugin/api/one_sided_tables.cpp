// The exported RMA and GIN tables. Their adapters only drop and reorder arguments.
#include <tuple>

#include "plugin/api/entry_points.h"
#include "plugin/api/one_sided.h"
#include "plugin/api/properties.h"

namespace weft::plugin::api::one_sided {
namespace {

using abi::Result;
using Offset = std::uint64_t;
using Rank = std::uint32_t;

// Returns the argument that is `Back` places from the end, where 1 is the last. Newer ABI versions
// insert their extra arguments before the last one or two, so those keep their distance from the
// end.
template <std::size_t Back = 1>
auto from_end(auto... arguments) {
  return std::get<sizeof...(arguments) - Back>(std::tuple(arguments...));
}

// Copies the window's handle to GIN's second output, if the ABI version has one. GPU kernels hand
// that second handle back to NCCL's proxy, which passes it to Weft as the window.
Result also_for_gpu(Result result, [[maybe_unused]] void** window, auto... for_gpu) {
  (..., (for_gpu ? void(*for_gpu = *window) : void()));
  return result;
}

constexpr auto kPut = [](void* group, Offset from_offset, void* from, std::size_t size,
                         Offset to_offset, void* to, Rank rank, auto... rest) {
  return put(group, {from_offset, from}, {to_offset, to}, size, rank, nullptr, from_end(rest...));
};

constexpr auto kPutSignal = [](void* group, Offset from_offset, void* from, std::size_t size,
                               Offset to_offset, void* to, Rank rank, Offset offset, void* window,
                               std::uint64_t value, std::uint32_t operation, auto... rest) {
  const Signal signal{{offset, window}, value, operation};
  return put(group, {from_offset, from}, {to_offset, to}, size, rank, &signal, from_end(rest...));
};

// Builds the table of one ABI version. Each generic lambda takes on the signature of the member
// that it is assigned to.
template <class Table>
constexpr Table make_table() noexcept {
  Table table{};
  table.name = "Weft";
  table.init = init;
  table.finalize = finalize;
  table.devices = devices;
  table.getProperties = properties_as<properties>;
  table.listen = listen;
  table.closeListen = close_listen;
  // connect ignores its context argument, because NCCL may pass the net plugin's context in place
  // of the RMA one. The listener identifies the right context.
  table.connect = [](void*, void** handles, int ranks, int rank, auto... rest) {
    return connect(handles, ranks, rank, from_end<2>(rest...), from_end(rest...));
  };
  table.closeColl = close;
  table.createContext = [](void* group, auto... rest) {
    if constexpr (std::is_same_v<decltype(from_end(rest...)), void**>) {
      *from_end(rest...) = group;
    } else {
      *from_end<2>(rest...) = group;
      if (abi::DeviceHandle** offload = from_end(rest...)) *offload = nullptr;
    }
    return Result::success;
  };
  table.destroyContext = [](void*) { return Result::success; };
  table.regMrSym = [](void* group, void* data, std::size_t size, int type, std::uint64_t flags,
                      void** window, auto... for_gpu) {
    return also_for_gpu(register_window(group, data, size, type, 0, -1, flags, window), window,
                        for_gpu...);
  };
  table.regMrSymDmaBuf = [](void* group, void* data, std::size_t size, int type, Offset offset,
                            int descriptor, std::uint64_t flags, void** window, auto... for_gpu) {
    return also_for_gpu(register_window(group, data, size, type, offset, descriptor, flags, window),
                        window, for_gpu...);
  };
  table.deregMrSym = deregister_window;
  table.test = test;
  table.queryLastError = last_error;

  if constexpr (requires { table.iget; }) {
    table.iput = [](void* group, int, auto... rest) { return kPut(group, rest...); };
    table.iputSignal = [](void* group, int, auto... rest) { return kPutSignal(group, rest...); };
    table.iget = [](void* group, int, Offset from_offset, void* from, std::size_t size,
                    Offset to_offset, void* to, Rank rank, auto... rest) {
      return get(group, {from_offset, from}, {to_offset, to}, size, rank, from_end(rest...));
    };
    table.iflush = [](void* group, int, void*, Rank, void** request) {
      return flush(group, request);
    };
  } else {
    table.iput = kPut;
    table.iputSignal = kPutSignal;
  }
  if constexpr (requires { table.ginProgress; }) {
    table.ginProgress = progress;
  } else {
    table.rmaProgress = progress;
  }
  if constexpr (requires { table.getRmaProperties; }) {
    table.getRmaProperties = [](void*, abi::RmaPropertiesV16* out) {
      // A signal flushes only the puts that came from the same rank.
      *out = {.flushesAllPutsOnAnySignal = false};
      return Result::success;
    };
  }
  return table;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
constinit abi::GinV11 ncclGinPlugin_v11 = make_table<abi::GinV11>();
constinit abi::GinV12 ncclGinPlugin_v12 = make_table<abi::GinV12>();
constinit abi::GinV13 ncclGinPlugin_v13 = make_table<abi::GinV13>();
constinit abi::RmaV13 ncclRmaPlugin_v13 = make_table<abi::RmaV13>();
constinit abi::RmaV14 ncclRmaPlugin_v14 = make_table<abi::RmaV14>();
constinit abi::RmaV15 ncclRmaPlugin_v15 = make_table<abi::RmaV15>();
constinit abi::RmaV16 ncclRmaPlugin_v16 = make_table<abi::RmaV16>();
}
#pragma GCC visibility pop

}  // namespace weft::plugin::api::one_sided
