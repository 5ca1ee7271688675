// NCCL's set-up and teardown calls. The data path's calls are in transfers.cpp.
#include "plugin/api/entry_points.h"

#include <algorithm>
#include <cstdio>

#include "common/format.h"
#include "common/log.h"
#include "common/opaque.h"
#include "common/text.h"
#include "plugin/api/arguments.h"
#include "plugin/api/control_calls.h"
#include "plugin/api/failure.h"
#include "plugin/api/profiler_tables.h"
#include "plugin/api/stderr_warning.h"
#include "plugin/api/tuner_tables.h"
#include "plugin/process.h"
#include "topology/nccl_topology.h"

namespace weft::plugin::api {
namespace {

static_assert(wire::kHandleSize == abi::kHandleSize && kMaxReceives == abi::kMaxRequests);

Context& context_of(void* context) {
  return context ? *Opaque<Context>::unwrap(context) : process::shared_context();
}

abi::Result register_memory(const char* call, void* comm, void* data, std::size_t size, int type,
                            std::uint64_t offset, int descriptor, void** memory) {
  *memory = nullptr;
  return setup_call(call, [&] {
    auto& owner = required<Comm>(comm, "comm");
    const ofi::MemoryKind kind =
        memory_kind(owner.lease().device, data, size, type, offset, descriptor);
    return give<Registration>(memory, &owner.register_memory(bytes_of(data, size), kind));
  });
}

// Returns `runtime`, after restoring `device` if it is a fused device from before the last
// finalize, which NCCL may still name.
Runtime& runtime_with(Runtime& runtime, int device) {
  process::fusions().restore_if_named(runtime, device);
  return runtime;
}

Context& context_with(void* context, int device) {
  Context& owner = context_of(context);
  runtime_with(owner.runtime(), device);
  return owner;
}

// Throws SetupError if the members lack PCI addresses and cannot safely be fused. NCCL treats all
// NICs without a PCI address as ports of one card, and offers to fuse them. It then loses the fused
// device, unless Weft's topology file has given the members addresses.
void refuse_fusion_without_addresses(const Runtime& runtime, std::span<const int> members) {
  const auto lacks_address = [&](int member) {
    return runtime.numbered_device(member).facts.pci_path.empty();
  };
  if (members.size() < 2 || std::ranges::none_of(members, lacks_address)) return;
  if (!topology::fusion_is_asked_for()) {
    throw SetupError(Blame::usage, "nothing shows that they lead to the same network",
                     "group them with WEFT_RAILS if they do");
  }
  const auto has_made_up_address = [&](int member) {
    return lacks_address(member) && runtime.device(member).nic(0).over_ip;
  };
  if (topology::nccl_reads_our_topology() && std::ranges::all_of(members, has_made_up_address))
    return;
  throw SetupError(Blame::usage,
                   "NCCL can fuse a NIC that has no PCI address only with other such interfaces, "
                   "and only with Weft's topology file",
                   "group them with WEFT_RAILS in place of NCCL_NET_FORCE_MERGE");
}

constexpr const char* kFallback =
    ". NCCL will use another network if it can: probably sockets, which are several times slower "
    "than EFA";

Result<> open_context(void** context, std::uint64_t communicator) try {
  if (context) return give<Context>(context, &process::open_context(communicator));
  process::open_shared_context();
  return {};
} catch (...) {
  if (strict_is_asked_for())
    report_exception("init", ". WEFT_STRICT is on, so this process now ends", true);
  if (claim_fallback_warning())
    std::fprintf(stderr, "NET/Weft %s\n", describe_exception("init", kFallback).line.data());
  throw;
}

}  // namespace

abi::Result init(void** context, std::uint64_t communicator, abi::Logger logger,
                 abi::ProfilerCallback profiler) noexcept {
  use_logger(logger);
  context ? Profiler::use(profiler) : Profiler::use_unless_blank(profiler);
  // Clear the context first, because some NCCL releases pass it to finalize even after init has
  // failed.
  if (context) *context = nullptr;
  return setup_call("init", [&] { return open_context(context, communicator); }, kFallback);
}

abi::Result finalize(void* context) noexcept {
  return teardown_call("finalize", [&] {
    note_net_finalize();
    if (context) process::close_context(*Opaque<Context>::unwrap(context));
  });
}

abi::Result devices(int* count) noexcept {
  return at_boundary("devices", [&]() -> Result<> {
    *count = 0;
    *count = process::fusions().device_count(process::runtime());
    return {};
  });
}

abi::Result properties(int device, abi::PropertiesV12* properties) noexcept {
  return setup_call("getProperties", [&]() -> Result<> {
    const NumberedDevice& numbered =
        runtime_with(process::runtime(), device).numbered_device(device);
    const topology::DeviceFacts& facts = numbered.facts;
    *properties = {.name = facts.name.c_str(),
                   .pciPath = facts.pci_path.empty() ? nullptr : facts.pci_path.c_str(),
                   .guid = facts.guid,
                   .ptrSupport = abi::kPtrHost |
                                 (numbered.device.reaches_gpu() ? abi::kPtrCuda : 0) |
                                 (numbered.device.takes_dma_buf() ? abi::kPtrDmaBuf : 0),
                   .regIsGlobal = 1,
                   .speed = facts.speed,
                   .port = 1,
                   .latency = facts.latency,
                   .maxComms = kMaxConnections,
                   .maxRecvs = kMaxGroup,
                   .netDeviceType = abi::kNetDeviceHost,
                   .vProps = {static_cast<int>(numbered.members.size()), {}},
                   .maxP2pBytes = facts.max_message,
                   .maxCollBytes = facts.max_message,
                   .maxMultiRequestSize = 1,
                   .railId = static_cast<decltype(properties->railId)>(facts.rail_id),
                   .planeId = static_cast<decltype(properties->planeId)>(facts.plane_id)};
    std::ranges::copy(numbered.members, properties->vProps.devs);
    note_net_in_use();
    return {};
  });
}

abi::Result make_vdevice(int* device, std::span<const int> members) noexcept {
  return setup_call("makeVDevice", [&]() -> Result<> {
    Runtime& runtime = process::runtime();
    const bool forced = !environment("NCCL_NET_FORCE_MERGE").empty();
    try {
      refuse_fusion_without_addresses(runtime, members);
      *device = process::fusions().fuse(runtime, members);
      return {};
    } catch (const SetupError& error) {
      if (forced) throw;
      // The user did not force this fusion, so NCCL carries on with the unfused devices.
      log(Severity::startup, formatted("leaves devices unfused: {}", error.cause()));
      return tl::unexpected(Blame::usage);
    }
  });
}

abi::Result listen(void* context, int device, void* handle, void** listener) noexcept {
  *listener = nullptr;
  return setup_call("listen", [&] {
    return give<Listener>(listener,
                          &context_with(context, device).listen(device, handle_bytes(handle)));
  });
}

abi::Result connect(void* context, int device, void* handle, void** comm) noexcept {
  *comm = nullptr;
  return setup_call("connect", [&] {
    try {
      return give(comm, context_with(context, device).connect(device, handle_bytes(handle)));
    } catch (const SetupError& error) {
      if (error.blame() == Blame::usage && claim_refusal_warning())
        std::fprintf(stderr, "NET/Weft %s\n", describe_exception("connect", "").line.data());
      throw;
    }
  });
}

abi::Result accept(void* listener, void** comm) noexcept {
  *comm = nullptr;
  return setup_call("accept", [&] {
    auto& listening = required<Listener>(listener, "listener");
    return give<Comm>(comm, listening.lease.context.accept(listening));
  });
}

abi::Result close_listen(void* listener) noexcept {
  return teardown_call("closeListen", [&] {
    if (Listener* open = Opaque<Listener>::unwrap(listener)) open->lease.context.close(*open);
  });
}

abi::Result close_comm(void* comm) noexcept {
  return teardown_call("close", [&] {
    if (Comm* open = Opaque<Comm>::unwrap(comm)) open->lease().context.close(*open);
  });
}

abi::Result reg_mr(void* comm, void* data, std::size_t size, int type, void** memory) noexcept {
  return register_memory("regMr", comm, data, size, type, 0, -1, memory);
}

abi::Result reg_mr_dma_buf(void* comm, void* data, std::size_t size, int type, std::uint64_t offset,
                           int descriptor, void** memory) noexcept {
  return register_memory("regMrDmaBuf", comm, data, size, type, offset, descriptor, memory);
}

abi::Result dereg_mr(void* comm, void* memory) noexcept {
  return teardown_call("deregMr", [&] {
    Registration* registration = Opaque<Registration>::unwrap(memory);
    if (!registration) return;
    if (comm) return Opaque<Comm>::unwrap(comm)->deregister_memory(*registration);
    registration->device.deregister_memory(*registration);
  });
}

}  // namespace weft::plugin::api
