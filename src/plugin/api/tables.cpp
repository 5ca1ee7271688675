// The exported net plugin tables. Their adapters drop arguments, widen sizes, and record which ABI
// version NCCL chose.
#include <algorithm>

#include "common/settings/ofi_settings.h"
#include "nccl/abi.h"
#include "plugin/api/boundary.h"
#include "plugin/api/default_name.h"
#include "plugin/api/entry_points.h"
#include "plugin/api/properties.h"
#include "plugin/api/tuner_tables.h"
#include "plugin/nccl_release.h"
#include "plugin/tuning.h"

namespace weft::plugin::api {
namespace {

using abi::Result;

template <int Version>
Result init_as(void** context, std::uint64_t communicator, abi::Logger logger,
               abi::ProfilerCallback profiler) noexcept {
  NcclRelease::identify(Version, logger);
  const Result result = init(context, communicator, logger, profiler);
  note_net_init(result == Result::success);
  if (Version == 10 && result == Result::success) {
    at_boundary("naming the tuner", []() -> weft::Result<> {
      name_own_tuner();
      return {};
    });
  }
  // NCCL 2.27 to 2.29, which use these two ABI versions, may later reload the plugin as
  // libnccl-net.so, so make that name lead here. Do so only if init succeeded, because otherwise
  // NCCL may next try another plugin under that name.
  if ((Version == 10 || Version == 11) && result == Result::success) answer_to_default_name();
  return result;
}

// Builds the table of one ABI version. Each generic lambda takes on the signature of the member
// that it is assigned to, and `auto...` stands for arguments that Weft ignores. The members that
// stay null, for device offload and hints, are optional to NCCL.
template <int Version, class Table>
constexpr Table make_table() noexcept {
  Table net{};
  net.devices = devices;
  net.getProperties = properties_as<properties>;
  net.accept = [](void* listener, void** comm, auto...) { return accept(listener, comm); };
  net.regMr = [](void* comm, void* data, auto size, int type, void** memory) {
    return reg_mr(comm, data, size, type, memory);
  };
  net.regMrDmaBuf = reg_mr_dma_buf;
  net.deregMr = dereg_mr;
  net.iflush = iflush;
  net.test = test;
  net.closeSend = close_comm;
  net.closeRecv = close_comm;
  net.closeListen = close_listen;

  // Earlier versions never mark a receive as one of LL or LL128, so they have no standing grants.
  if constexpr (Version >= 9) net.irecvConsumed = irecv_consumed;

  if constexpr (Version >= 11) {
    net.init = [](void** context, std::uint64_t communicator, abi::CommConfig*, abi::Logger logger,
                  abi::ProfilerCallback profiler) {
      return init_as<Version>(context, communicator, logger, profiler);
    };
    net.finalize = finalize;
    net.listen = listen;
    net.connect = [](void* context, int device, void* handle, void** comm, auto...) {
      return connect(context, device, handle, comm);
    };
  } else {
    net.listen = [](int device, void* handle, void** listener) {
      return listen(nullptr, device, handle, listener);
    };
    if constexpr (Version == 10) {
      net.init = [](abi::Logger logger, abi::ProfilerCallback profiler) {
        return init_as<Version>(nullptr, 0, logger, profiler);
      };
      net.connect = [](int device, abi::CommConfig*, void* handle, void** comm, auto...) {
        return connect(nullptr, device, handle, comm);
      };
    } else {
      net.init = [](abi::Logger logger) { return init_as<Version>(nullptr, 0, logger, nullptr); };
      net.connect = [](int device, void* handle, void** comm, auto...) {
        return connect(nullptr, device, handle, comm);
      };
    }
  }

  if constexpr (Version >= 10) {
    // makeVDevice stays null in version 9, because the NCCL releases that use that version cannot
    // handle a refusal to fuse.
    net.makeVDevice = [](int* device, auto* fused) {
      const std::span members(fused->devs);
      return make_vdevice(device, members.first(std::clamp<int>(fused->ndevs, 0, members.size())));
    };
    net.isend = isend;
    net.irecv = irecv;
  } else {
    net.isend = [](void* comm, void* data, auto size, int tag, void* memory, void** request) {
      return isend(comm, data, size, tag, memory, nullptr, request);
    };
    net.irecv = [](void* comm, int count, void** data, auto* sizes, int* tags, void** memories,
                   void** request) {
      return irecv(comm, count, data, sizes, tags, memories, nullptr, request);
    };
  }
  return net;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
constinit abi::NetV6 ncclNetPlugin_v6 = make_table<6, abi::NetV6>();
constinit abi::NetV7 ncclNetPlugin_v7 = make_table<7, abi::NetV7>();
constinit abi::NetV8 ncclNetPlugin_v8 = make_table<8, abi::NetV8>();
constinit abi::NetV9 ncclNetPlugin_v9 = make_table<9, abi::NetV9>();
constinit abi::NetV10 ncclNetPlugin_v10 = make_table<10, abi::NetV10>();
constinit abi::NetV11 ncclNetPlugin_v11 = make_table<11, abi::NetV11>();
constinit abi::NetV12 ncclNetPlugin_v12 = make_table<12, abi::NetV12>();
}
#pragma GCC visibility pop

// The tables get their name when the plugin is loaded, because NCCL compares it with NCCL_NET
// before making any call.
[[gnu::constructor]] static void answer_to_the_name_asked_for() {
  ncclNetPlugin_v6.name = ncclNetPlugin_v7.name = ncclNetPlugin_v8.name = ncclNetPlugin_v9.name =
      ncclNetPlugin_v10.name = ncclNetPlugin_v11.name = ncclNetPlugin_v12.name = network_name();
}

}  // namespace weft::plugin::api
