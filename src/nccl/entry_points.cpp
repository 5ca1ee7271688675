#include "nccl/entry_points.h"

#include "base/format.h"
#include "base/opaque.h"
#include "nccl/boundary.h"
#include "runtime/process.h"

namespace weft::nccl {
namespace {

using rdma::Request;
using runtime::Comm;
using runtime::Context;
using runtime::Listener;
using runtime::Registration;

static_assert(wire::kHandleSize == abi::kHandleSize && kMaxReceives == abi::kMaxRequests);

[[noreturn, gnu::cold]] void refuse_null(const char* what) {
  throw SetupError(Blame::caller, formatted("the {} is null", what),
                   "pass what the earlier call gave, once it has given one");
}

template <class T>
T& required(void* value, const char* what) {
  if (!value) refuse_null(what);
  return *Opaque<T>::unwrap(value);
}

Context& context_of(void* context) {
  return context ? *Opaque<Context>::unwrap(context) : runtime::process::shared_context();
}

std::span<std::byte> bytes_of(void* data, std::size_t size) {
  return {static_cast<std::byte*>(data), size};
}

std::span<std::byte, wire::kHandleSize> handle_bytes(void* handle) {
  if (!handle) refuse_null("handle");
  return bytes_of(handle, wire::kHandleSize).first<wire::kHandleSize>();
}

template <class T>
Result<> give(void** out, Result<T*> value) {
  if (!value) return tl::unexpected(value.error());
  *out = Opaque<T>::wrap(*value);
  return {};
}

}  // namespace

abi::Result init(void** context, abi::Logger logger) noexcept {
  use_logger(logger);
  return at_boundary(
      "init",
      [&]() -> Result<> {
        if (!context) {
          runtime::process::open_shared_context();
          return {};
        }
        *context = nullptr;  // Some NCCL releases pass it to finalize after a failure.
        return give<Context>(context, &runtime::process::open_context());
      },
      ". NCCL will use another network if it can, which may be slower");
}

abi::Result finalize(void* context) noexcept {
  return during_teardown("finalize", [&] {
    if (context) runtime::process::close_context(*Opaque<Context>::unwrap(context));
  });
}

abi::Result devices(int* count) noexcept {
  return at_boundary("devices", [&]() -> Result<> {
    *count = 0;
    *count = runtime::process::runtime().device_count();
    return {};
  });
}

abi::Result properties(int device, abi::PropertiesV12* properties) noexcept {
  return at_boundary("getProperties", [&]() -> Result<> {
    const runtime::DeviceFacts& facts = runtime::process::runtime().device(device).facts();
    *properties = {.name = facts.name.c_str(),
                   .pciPath = facts.pci_path.empty() ? nullptr : facts.pci_path.c_str(),
                   .guid = facts.guid,
                   .ptrSupport = abi::kPtrHost,
                   .regIsGlobal = 1,
                   .speed = facts.speed,
                   .port = 1,
                   .maxComms = kMaxConnections,
                   .maxRecvs = kMaxGroup,
                   .netDeviceType = abi::kNetDeviceHost,
                   .vProps = {1, {device}},
                   .maxP2pBytes = facts.max_message,
                   .maxCollBytes = facts.max_message,
                   .maxMultiRequestSize = 1,
                   .railId = abi::kUndefinedId,
                   .planeId = abi::kUndefinedId};
    return {};
  });
}

abi::Result listen(void* context, int device, void* handle, void** listener) noexcept {
  *listener = nullptr;
  return at_boundary("listen", [&] {
    return give<Listener>(listener, &context_of(context).listen(device, handle_bytes(handle)));
  });
}

abi::Result connect(void* context, int device, void* handle, void** comm) noexcept {
  *comm = nullptr;
  return at_boundary("connect", [&] {
    return give(comm, context_of(context).connect(device, handle_bytes(handle)));
  });
}

abi::Result accept(void* listener, void** comm) noexcept {
  *comm = nullptr;
  return at_boundary("accept", [&] {
    auto& listening = required<Listener>(listener, "listener");
    return give<Comm>(comm, listening.seat.context.accept(listening));
  });
}

abi::Result close_listen(void* listener) noexcept {
  return during_teardown("closeListen", [&] {
    if (Listener* open = Opaque<Listener>::unwrap(listener)) open->seat.context.close(*open);
  });
}

abi::Result close_comm(void* comm) noexcept {
  return during_teardown("close", [&] {
    if (Comm* open = Opaque<Comm>::unwrap(comm)) open->seat().context.close(*open);
  });
}

abi::Result reg_mr(void* comm, void* data, std::size_t size, int type, void** memory) noexcept {
  *memory = nullptr;
  return at_boundary("regMr", [&] {
    if (type != abi::kPtrHost) {
      throw SetupError(Blame::caller, formatted("memory of type {} is not host memory", type),
                       "register only what the device's ptrSupport lists");
    }
    if (!data && size > 0) refuse_null("buffer");
    if (size > PTRDIFF_MAX) {
      throw SetupError(Blame::caller, "the size is negative", "pass the buffer's size in bytes");
    }
    return give<Registration>(memory,
                              &required<Comm>(comm, "comm").register_memory(bytes_of(data, size)));
  });
}

abi::Result dereg_mr(void* comm, void* memory) noexcept {
  return during_teardown("deregMr", [&] {
    Registration* registration = Opaque<Registration>::unwrap(memory);
    if (!registration) return;
    if (comm) return Opaque<Comm>::unwrap(comm)->deregister_memory(*registration);
    registration->device.deregister_memory(*registration);
  });
}

abi::Result isend(void* comm, void* data, std::size_t size, int tag, void* memory,
                  void** request) noexcept {
  *request = nullptr;
  return at_boundary("isend", [&] {
    auto& sender = required<Comm>(comm, "comm");
    return give(request, sender.send(sender.buffer(bytes_of(data, size), tag,
                                                   Opaque<Registration>::unwrap(memory))));
  });
}

template <class Size>
abi::Result irecv(void* comm, int count, void** data, Size* sizes, int* tags, void** memories,
                  void** request) noexcept {
  *request = nullptr;  // It may hold the optional-completion marker, which we ignore.
  return at_boundary("irecv", [&] {
    auto& receiver = required<Comm>(comm, "comm");
    std::array<rdma::Buffer, kMaxGroup> buffers;
    // An empty group fails the connection, with a message that gives the limit.
    const unsigned used = static_cast<unsigned>(count) <= kMaxGroup ? count : 0;
    for (unsigned i = 0; i < used; ++i) {
      buffers[i] = receiver.buffer(bytes_of(data[i], sizes[i]), tags[i],
                                   Opaque<Registration>::unwrap(memories ? memories[i] : nullptr));
    }
    return give(request, receiver.receive(std::span(buffers).first(used)));
  });
}
template abi::Result irecv(void*, int, void**, int*, int*, void**, void**) noexcept;
template abi::Result irecv(void*, int, void**, std::size_t*, int*, void**, void**) noexcept;

// Host memory needs no flush, and a null request says that it is finished.
abi::Result iflush(void* /*comm*/, int /*count*/, void** /*data*/, int* /*sizes*/,
                   void** /*memories*/, void** request) noexcept {
  *request = nullptr;
  return abi::Result::success;
}

abi::Result test(void* request, int* done, int* sizes) noexcept {
  *done = 0;
  return at_boundary("test", [&] {
    return Comm::test(required<Request>(request, "request"), sizes).map([&](bool finished) {
      *done = finished;
    });
  });
}

}  // namespace weft::nccl
